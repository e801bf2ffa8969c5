// The operator that spelled-out attention is fused into. Its inputs are query, key, value and an optional
// additive mask. `*_perm` are the Transposes it has absorbed: those that bring an input to
// [batch, head, position, feature], or to the same without batch, and the one that follows the result.
#include <onnx_light/strided.h>

#include "attend.h"

namespace onnx_light_cpu {
namespace {

// Always of rank 4.
struct View {
  float* data;
  Shape shape, strides;

  Heads heads() const {
    const auto step = [&](int axis) { return shape[axis] == 1 ? 0 : strides[axis]; };
    return {data, step(0), step(1), step(2), shape[3] == 1 ? 1 : strides[3]};
  }
};

View Permuted(const Tensor& tensor, const Shape& order) {
  Require(tensor.rank() == order.size(), "expected an input of rank ", order.size(), ", got ",
          tensor.shape());
  View view{tensor.AsFloat(), Shape::Filled(4 - order.size(), 1), Shape::Filled(4 - order.size(), 0)};
  const Shape strides = tensor.strides();
  for (const int64_t axis : order)
    view.shape.push_back(tensor.dim(axis)), view.strides.push_back(strides[static_cast<int>(axis)]);
  return view;
}

// With `width` features side by side, which takes a copy if they are apart or one stands for all.
View Compact(KernelCall& call, View view, int64_t width) {
  if (view.shape[3] == width && (width == 1 || view.strides[3] == 1)) return view;
  const int64_t step = view.shape[3] == 1 ? 0 : view.strides[3];
  view.shape[3] = width;
  float* copy = call.Scratch<float>(view.shape.Product());
  for (int64_t row = 0; row < view.shape.Product(0, 3); ++row) {
    const float* from = view.data + OffsetOf(row, view.shape, view.strides, 3);
    for (int64_t i = 0; i < width; ++i) copy[row * width + i] = from[i * step];
  }
  return {copy, view.shape, view.shape.Strides()};
}

struct Attention : KernelBase {
  explicit Attention(const KernelContext& context)
      : KernelBase(context),
        scale(context.Float("scale", 1)),
        group(context.Int("group", 1)),
        zero_undefined(context.Int("zero_undefined", 0) != 0) {
    NeedFloats(context);
    DeclineUnless(group >= 1 && group <= 65536, "the group is out of range");
    int i = 0;
    for (const char* name : {"query_perm", "key_perm", "value_perm", "output_perm"}) {
      const Shape& order = orders[i++] = context.Ints(name);
      unsigned seen = 0;
      for (const int64_t axis : order) seen |= axis >= 0 && axis < 4 ? 1u << axis : 16;
      DeclineUnless(order.size() >= 2 && order.size() == orders[0].size() && seen == (1u << order.size()) - 1,
                    "a perm is not valid");
    }
    DeclineUnless(orders[3].back() == orders[3].size() - 1, "the output's features must stay last");
  }

  void Run(KernelCall& call) const override {
    View q = Permuted(call.Input(0), orders[0]), mask{nullptr, {1, 1, 1, 1}, {0, 0, 0, 0}};
    const View k = Permuted(call.Input(1), orders[1]), v = Permuted(call.Input(2), orders[2]);
    if (const Tensor given = call.Input(3)) {
      Require(given.rank() <= orders[0].size(), "the mask ", given.shape(), " has too many dimensions");
      Shape order;
      for (int axis = 0; axis < given.rank(); ++axis) order.push_back(axis);
      mask = Permuted(given, order);
    }
    const int64_t queries = q.shape[2], keys = k.shape[2];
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
    const Tensor y = call.Output(0, kFloat, stored);
    if (y.size() == 0) return;
    q = Compact(call, q, q.shape[3]);
    if (mask.data) mask = Compact(call, mask, keys);
    AttentionProblem problem{shape[0],
                             shape[1],
                             shape[2],
                             keys,
                             q.shape[3],
                             shape[3],
                             shared[1] == 1 ? shape[1] : group,
                             q.heads(),
                             k.heads(),
                             v.heads(),
                             mask.heads(),
                             Permuted(y, inverse).heads(),
                             scale};
    problem.zero_undefined = zero_undefined;
    Attend(call, problem);
  }

  float scale;
  int64_t group;  // each head of keys and values stands for this many
  bool zero_undefined;
  Shape orders[4];
};

}  // namespace

void AddAttentionKernels(KernelList& list) {
  list.Add<Attention>("FusedAttention").Domain(kDomain).Dtypes({kFloat}).StridedInputs();
}

}  // namespace onnx_light_cpu
