// The operator that spelled-out attention is fused into. Its inputs are query, key, value, an optional
// additive mask, and optionally the past keys and values, which outputs 1 and 2 then extend.
//
// `*_perm` are the Transposes that were fused into it: those that bring an input to [batch, head, position,
// feature], or to the same without batch, and the one that follows the result. Where `*_heads` is set, a
// Reshape was fused as well, and the tensor is [batch, position, head * feature].
#include <algorithm>

#include "kernels/attention/heads.h"
#include "kernels/attention/padding.h"

namespace onnx_light_cpu {
namespace {

constexpr CachePorts kCache{/*past=*/4, /*present=*/1};
constexpr int64_t kMostGroup = 65536;

struct FusedAttention : KernelBase {
  explicit FusedAttention(const KernelContext& context)
      : KernelBase(context),
        scale(context.Float("scale", 1)),
        group(context.Int("group", 1)),
        zero_undefined(context.Int("zero_undefined", 0) != 0),
        heads{context.Int("query_heads", 0), context.Int("key_heads", 0), context.Int("value_heads", 0),
              context.Int("output_heads", 0)} {
    NeedFloatsAt(context, {0, 1, 2, 3});
    NeedCacheAt(context, kCache.past);
    DeclineUnless(group >= 1 && group <= kMostGroup, "the group is out of range");
    int i = 0;
    for (const char* name : {"query_perm", "key_perm", "value_perm", "output_perm"}) {
      const Shape& order = orders[i++] = context.Ints(name);
      const Shape axes{0, 1, 2, 3};
      DeclineUnless(order.size() >= 2 && order.size() <= 4 && order.size() == orders[0].size() &&
                        std::is_permutation(order.begin(), order.end(), axes.begin()),
                    "a perm is not valid");
    }
    DeclineUnless(orders[3].back() == orders[3].size() - 1, "the output's features must stay last");
  }

  void Run(KernelCall& call) const override {
    const auto read = [&](size_t i) {
      return heads[i] ? HeadView::Split(call.Input(i), heads[i], "an input")
                      : HeadView::Permuted(call.Input(i), orders[i]);
    };
    HeadView q = read(0), k = read(1), v = read(2), mask{nullptr, {1, 1, 1, 1}, {0, 0, 0, 0}};
    if (const Tensor given = call.Input(3)) {
      Require(given.rank() <= orders[0].size(), "the mask ", given.shape(), " has too many dimensions");
      mask = HeadView::Padded(given);
    }
    ExtendCache(call, kCache, k, v, PastLength(call, kCache) + k.shape[2]);
    // A mask may stretch a single key to many.
    const int64_t queries = q.shape[2], keys = k.shape[2] == 1 ? mask.shape[3] : k.shape[2];
    Require(q.shape[3] == k.shape[3] && keys == v.shape[2], "queries ", q.shape, ", keys ", k.shape,
            " and values ", v.shape, " do not match");
    Shape shape = Broadcast({q.shape[0], q.shape[1], queries, keys}, mask.shape);
    Require(shape[3] == keys, "the mask ", mask.shape, " does not suit ", keys, " keys");
    const Shape shared = Broadcast(k.shape.Slice(0, 2), v.shape.Slice(0, 2));
    shape = Broadcast(shape, {shared[0], CheckedProduct(shared[1], group), 1, 1});
    shape[3] = v.shape[3];

    // The output's axis i is the result's axis orders[3][i].
    const int rank = orders[3].size();
    Shape stored, inverse = orders[3];
    for (int i = 0; i < rank; ++i) {
      stored.push_back(shape[4 - rank + static_cast<int>(orders[3][i])]);
      inverse[static_cast<int>(orders[3][i])] = i;
    }
    if (heads[3]) stored = {shape[0], shape[2], CheckedProduct(shape[1], shape[3])};
    const Tensor y = call.Output(0, kFloat, stored);
    if (y.size() == 0) return;
    q = q.Compact(call);
    if (mask.data) mask = mask.Compact(call, keys);
    AttentionProblem problem;
    problem.batch = shape[0];
    problem.heads = shape[1];
    problem.queries = shape[2];
    problem.keys = keys;
    problem.depth = q.shape[3];
    problem.value_depth = shape[3];
    problem.group = shared[1] == 1 ? shape[1] : group;
    problem.query = q.heads();
    problem.key = k.heads();
    problem.value = v.heads();
    problem.mask = mask.heads();
    problem.output =
        (heads[3] ? HeadView::Split(y, shape[1], "the output") : HeadView::Permuted(y, inverse)).heads();
    problem.scale = scale;
    if (zero_undefined) problem.zero_weights = ZeroWeights::kIfNaN;
    Attend(call, problem);
  }

  float scale;
  int64_t group;  // each head of keys and values stands for this many
  bool zero_undefined;
  // Both are for the query, the key, the value and the output.
  int64_t heads[4];
  Shape orders[4];
};

}  // namespace

void AddAttentionKernels(KernelList& list) {
  list.Add<FusedAttention>("FusedAttention").Domain(kDomain).Dtypes({kFloat}).StridedInputs();
  AddStandardAttention(list);
  AddMultiHeadAttention(list);
  AddGroupQueryAttention(list);
  AddRotaryEmbeddings(list);
  AddPaddingKernels(list);
}

}  // namespace onnx_light_cpu
