// ONNX's Attention.
#include <onnx_light/strided.h>

#include <algorithm>

#include "kernels/attention/heads.h"

namespace onnx_light_cpu {
namespace {

struct StandardAttention : KernelBase {
  static constexpr size_t kMask = 3, kLengths = 6;
  static constexpr CachePorts kCache{/*past=*/4, /*present=*/1};

  explicit StandardAttention(const KernelContext& context)
      : KernelBase(context),
        heads(context.Int("q_num_heads", 0)),
        key_heads(context.Int("kv_num_heads", 0)),
        left(context.Int("left_window_size", -1)),
        right(context.Int("right_window_size", -1)),
        scale(context.Float("scale", 0)),
        softcap(context.Float("softcap", 0)) {
    if (context.Int("is_causal", 0)) right = 0;
    context.Has("qk_matmul_output_mode");
    NeedFloatsAt(context, {1, 2, kCache.past, kCache.past + 1});
    if (context.input_dtype(kMask) != kBool) NeedFloatsAt(context, {kMask});
    DeclineUnless(scale != 0 || !context.Has("scale"), "the scale is 0");
    DeclineUnless(context.Int("softmax_precision", 0) != kDouble, "its softmax is float");
    DeclineUnless(!context.has_output(3), "it does not give the scores");
  }

  void Run(KernelCall& call) const override {
    const bool merged = call.Input(0).rank() == 3;
    const auto read = [&](size_t input, int64_t count, const char* name) {
      return merged ? HeadView::Split(call.Input(input), count, name) : HeadView::Of(call.Input(input), name);
    };
    const HeadView q = read(0, heads, "Q");
    HeadView k = read(1, key_heads, "K"), v = read(2, key_heads, "V");
    const int64_t past = PastLength(call, kCache);
    ExtendCache(call, kCache, k, v, past + k.shape[2]);
    AttentionProblem problem = DescribeAttention(call, q, k, v, scale, merged);
    const int64_t covered = call.Input(kMask) ? ReadMask(call, problem) : problem.keys;
    if (q.shape.Product(0, 3) == 0 || v.shape[3] == 0) return;
    problem.softcap = softcap;
    problem.visible = VisibleKeys(call, problem, past, covered);
    problem.hidden_score = HiddenScore::kPlusMinusInfinity;
    problem.zero_weights = ZeroWeights::kIfFullyMasked;
    Attend(call, problem);
  }

  static HeadView AdditiveMask(KernelCall& call, const Tensor& given) {
    if (given.dtype() != kBool) return HeadView::Padded(given);
    const HeadView mask = HeadView::Scratch(call, Broadcast({1, 1, 1, 1}, given.shape()));
    const auto* seen = static_cast<const uint8_t*>(DenseData(call, given));
    call.ParallelRanges(given.size(), 2 * kElementsPerTask, [&](int64_t begin, int64_t end) {
      std::transform(seen + begin, seen + end, mask.data + begin,
                     [](uint8_t x) { return x ? 0 : kMinusInfinity; });
    });
    return mask;
  }

  // Returns how many keys the mask covers. Those beyond its end are hidden.
  static int64_t ReadMask(KernelCall& call, AttentionProblem& p) {
    const Tensor given = call.Input(kMask);
    const int64_t covered = given.rank() > 0 ? std::min(p.keys, given.dim(-1)) : p.keys;
    BroadcastStrides(given.shape(), {p.batch, p.heads, p.queries, covered});
    const HeadView mask = AdditiveMask(call, given).Compact(call, covered);
    p.mask = mask.heads();
    if (covered == p.keys) return covered;
    const HeadView whole = HeadView::Scratch(call, {mask.shape[0], mask.shape[1], mask.shape[2], p.keys});
    for (int64_t row = 0; row < mask.shape.Product(0, 3); ++row) {
      float* to = whole.data + row * p.keys;
      std::copy_n(mask.data + OffsetOf(row, mask.shape, mask.strides, 3), covered, to);
      std::fill(to + covered, to + p.keys, kMinusInfinity);
    }
    p.mask = whole.heads();
    return covered;
  }

  const Span* VisibleKeys(KernelCall& call, const AttentionProblem& p, int64_t past, int64_t covered) const {
    const int64_t keys = p.keys;
    const Tensor given = call.Input(kLengths);
    if (!given && left < 0 && right < 0 && covered == keys) return nullptr;
    if (given) RequireShape(given.shape(), "nonpad_kv_seqlen", {p.batch});
    const int64_t* lengths = given ? DenseInts(call, given) : nullptr;
    const int64_t far = keys + p.queries, before = left < 0 ? far : std::min(left, far),
                  after = right < 0 ? far : std::min(right, far);
    Span* spans = call.Scratch<Span>(p.batch * p.queries);
    for (int64_t b = 0; b < p.batch; ++b) {
      const int64_t length = lengths ? lengths[b] : keys, end = std::min(length, covered);
      Require(length >= 0 && length <= keys, "nonpad_kv_seqlen must be from 0 to ", keys, ", got ", length);
      const int64_t offset = lengths && !call.Input(kCache.past) ? length - p.queries : past;
      for (int64_t i = 0; i < p.queries; ++i) {
        spans[b * p.queries + i] = {std::clamp<int64_t>(offset + i - before, 0, end),
                                    std::clamp<int64_t>(offset + i + after + 1, 0, end)};
      }
    }
    return spans;
  }

  int64_t heads, key_heads;
  int64_t left, right;  // how far a query sees to each side; negative for no limit
  float scale, softcap;
};

}  // namespace

void AddStandardAttention(KernelList& list) {
  list.Add<StandardAttention>("Attention").Opsets(23).Dtypes({kFloat}).StridedInputs();
}

}  // namespace onnx_light_cpu
