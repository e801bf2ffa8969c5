// com.microsoft's MultiHeadAttention.
#include <algorithm>

#include "kernels/attention/heads.h"
#include "simd/arrays.h"

namespace onnx_light_cpu {
namespace {

// Returns part `index` of [batch, position, head, `parts`, feature].
HeadView Unstacked(const Tensor& x, const char* name, int64_t heads, int64_t parts, int64_t index) {
  Require(x.rank() == 5, name, " must have rank 5, got shape ", x.shape());
  RequireShape(x.shape(), name, {x.dim(0), x.dim(1), heads, parts, x.dim(4)});
  const Shape steps = x.strides();
  return {x.AsFloat() + index * steps[3],
          {x.dim(0), heads, x.dim(1), x.dim(4)},
          {steps[0], steps[2], steps[1], steps[4]}};
}

HeadView Biased(KernelCall& call, const HeadView& x, const float* bias) {
  const HeadView y = HeadView::Scratch(call, x.shape);
  const Heads from = x.Compact(call).heads(), to = y.heads();
  ForEachToken(call, x, [&](int64_t b, int64_t t) {
    for (int64_t h = 0; h < x.shape[1]; ++h)
      Arrays().add(from.At(b, h, t), bias + h * x.shape[3], to.At(b, h, t), x.shape[3]);
  });
  return y;
}

// Turns any of the forms of a padding mask into 0 for the keys that are seen and `masked` for the others.
HeadView Padding(KernelCall& call, const Tensor& mask, const AttentionProblem& p, float masked) {
  const int64_t* values = DenseInts(call, mask);
  const Shape shape = mask.shape();
  const int64_t size = mask.size(), rank = mask.rank();
  const HeadView result = HeadView::Scratch(call, {p.batch, 1, rank > 2 ? p.queries : 1, p.keys});
  if (rank == 1 && (size == p.batch || size == 2 * p.batch || size == 3 * p.batch + 2)) {
    // The mask holds the end of each sequence, then either its start or offsets that add nothing to that.
    for (int64_t b = 0; b < p.batch; ++b) {
      const int64_t start = size == 2 * p.batch ? values[p.batch + b] : 0, end = values[b];
      Require(std::min(start, end) >= 0 && std::max(start, end) <= p.keys,
              "the positions in the mask must be from 0 to ", p.keys);
      for (int64_t j = 0; j < p.keys; ++j) result.data[b * p.keys + j] = j >= start && j < end ? 0 : masked;
    }
    return result;
  }
  Shape steps;
  if (rank == 2) {
    steps = BroadcastStrides(shape, {p.batch, p.keys});
    steps = {steps[0], 0, steps[1]};
  } else if (shape == Shape{p.batch, p.queries, p.keys}) {
    steps = shape.Strides();
  } else {
    Require(rank == 4 && shape[0] == p.batch && shape[1] == 1 && std::min(shape[2], shape[3]) >= p.keys &&
                p.keys >= p.queries,
            "a mask of shape ", shape, " does not suit ", p.batch, " sequences of ", p.keys, " keys");
    steps = {shape[2] * shape[3], shape[3], 1};
    values += (p.keys - p.queries) * shape[3];
  }
  for (int64_t row = 0, rows = result.shape[2]; row < p.batch * rows; ++row) {
    const int64_t* from = values + row / rows * steps[0] + row % rows * steps[1];
    for (int64_t j = 0; j < p.keys; ++j) result.data[row * p.keys + j] = from[j * steps[2]] > 0 ? 0 : masked;
  }
  return result;
}

struct MultiHeadAttention : KernelBase {
  static constexpr size_t kBias = 3, kPadding = 4, kAttentionBias = 5;
  static constexpr CachePorts kCache{/*past=*/6, /*present=*/1};

  explicit MultiHeadAttention(const KernelContext& context)
      : KernelBase(context),
        heads(context.Int("num_heads", 0)),
        scale(context.Float("scale", 0)),
        masked(context.Float("mask_filter_value", -10000)),
        causal(context.Int("unidirectional", 0) != 0) {
    NeedFloatsAt(context, {1, 2, kBias, kAttentionBias, kCache.past, kCache.past + 1});
    const DataType padding = context.input_dtype(kPadding);
    DeclineUnless(!context.has_input(kPadding) || padding == kInt32 || padding == kInt64,
                  "the mask must hold integers");
    DeclineUnless(heads > 0, "num_heads is not valid");
    DeclineUnless(!context.has_input(8) && !context.has_input(9), "it takes no shared cache");
    DeclineUnless(!context.has_output(3), "it does not give the scores");
  }

  void Run(KernelCall& call) const override {
    HeadView parts[3];
    ReadHeads(call, parts);
    auto& [q, k, v] = parts;
    Require(q.shape[3] > 0, "the size of a head must be positive");
    const int64_t past = PastLength(call, kCache);
    ExtendCache(call, kCache, k, v, past + k.shape[2]);
    AttentionProblem problem = DescribeAttention(call, q, k, v, scale, true);
    ReadMasks(call, problem);
    if (causal && problem.queries > 1) HideLaterKeys(call, problem, past);
    Attend(call, problem);
  }

  void ReadHeads(KernelCall& call, HeadView (&parts)[3]) const {
    const Tensor query = call.Input(0), key = call.Input(1), value = call.Input(2), bias = call.Input(kBias);
    // Keys and values by heads come from a cache, and have had their bias.
    const bool cached = key && value && key.rank() == 4;
    Require(key || !value, "a value without a key is not supported");
    parts[0] =
        key ? HeadView::Split(query, heads, "query") : Unstacked(query, "the packed query", heads, 3, 0);
    for (int i = 1; i < 3; ++i) {
      const char* name = i == 1 ? "key" : "value";
      if (!key) {
        parts[i] = Unstacked(query, "the packed query", heads, 3, i);
      } else if (!value) {
        parts[i] = Unstacked(key, "the packed key", heads, 2, i - 1);
      } else {
        parts[i] = cached ? HeadView::Of(call.Input(i), name) : HeadView::Split(call.Input(i), heads, name);
      }
      Require(parts[i].shape[1] == heads, name, " must have ", heads, " heads, got shape ", parts[i].shape);
    }
    if (!bias) return;
    RequireShape(bias.shape(), "bias", {heads * (parts[0].shape[3] + parts[1].shape[3] + parts[2].shape[3])});
    const float* next = Dense<float>(call, bias);
    for (int i = 0; i < (cached ? 1 : 3); ++i) {
      parts[i] = Biased(call, parts[i], next);
      next += heads * parts[i].shape[3];
    }
  }

  // This operator gives later keys the lowest float, not -infinity. They get a weight above 0 if a mask puts
  // all the earlier keys as low.
  void HideLaterKeys(KernelCall& call, AttentionProblem& p, int64_t past) const {
    constexpr float kFarAboveLowest = -1e30f;
    Span* spans = call.Scratch<Span>(p.batch * p.queries);
    for (int64_t i = 0; i < p.batch * p.queries; ++i)
      spans[i] = {0, std::min(past + i % p.queries + 1, p.keys)};
    p.visible = spans;
    p.hidden_score = HiddenScore::kLowestFloat;
    p.skips_hidden = !call.Input(kAttentionBias) && (!call.Input(kPadding) || masked > kFarAboveLowest);
  }

  // Sets the problem's mask to the sum of the attention bias and the padding mask.
  void ReadMasks(KernelCall& call, AttentionProblem& p) const {
    HeadView terms[2];
    int count = 0;
    if (const Tensor bias = call.Input(kAttentionBias)) {
      BroadcastStrides(bias.shape(), {p.batch, p.heads, p.queries, p.keys});
      terms[count++] = HeadView::Padded(bias).Compact(call, p.keys);
    }
    if (const Tensor mask = call.Input(kPadding)) terms[count++] = Padding(call, mask, p, masked);
    if (count == 0) return;
    p.mask = terms[0].heads();
    if (count == 1) return;

    const HeadView sum = HeadView::Scratch(call, Broadcast(terms[0].shape, terms[1].shape));
    const Heads first = terms[0].heads(), second = terms[1].heads();
    p.mask = sum.heads();
    ForEachToken(call, sum, [&](int64_t b, int64_t t) {
      for (int64_t h = 0; h < sum.shape[1]; ++h)
        Arrays().add(first.At(b, h, t), second.At(b, h, t), p.mask.At(b, h, t), p.keys);
    });
  }

  int64_t heads;
  float scale, masked;
  bool causal;
};

}  // namespace

void AddMultiHeadAttention(KernelList& list) {
  list.Add<MultiHeadAttention>("MultiHeadAttention").Domain("com.microsoft").Dtypes({kFloat}).StridedInputs();
}

}  // namespace onnx_light_cpu
