// ONNX's Attention and com.microsoft's MultiHeadAttention.
#include "kernels/attention/attention_ops.h"

#include <algorithm>
#include <limits>

#include "kernels/attention/heads.h"
#include "simd/arrays.h"

namespace onnx_light_cpu {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

struct StandardAttention : KernelBase {
  static constexpr size_t kMask = 3, kLengths = 6;
  static constexpr CachePorts kCache{4, 1};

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
    AttentionProblem problem = PoseAttention(call, q, k, v, scale, merged);
    if (call.Input(kMask)) ReadMask(call, problem);
    if (q.shape.Product(0, 3) == 0 || v.shape[3] == 0) return;
    Attend(call, problem, {Spans(call, problem, past, k.shape[2]), softcap, nullptr, true});
  }

  // Keys beyond the end of the mask are hidden.
  static void ReadMask(KernelCall& call, AttentionProblem& p) {
    const Tensor given = call.Input(kMask);
    if (given.rank() > 0) p.keys = std::min(p.keys, given.dim(-1));
    BroadcastStrides(given.shape(), {p.batch, p.heads, p.queries, p.keys});
    if (given.dtype() != kBool) {
      p.mask = HeadView::Padded(given).Compact(call, p.keys).heads();
      return;
    }
    const HeadView mask = HeadView::Scratch(call, Broadcast({1, 1, 1, 1}, given.shape()));
    const auto* seen = static_cast<const uint8_t*>(DenseData(call, given));
    call.ParallelRanges(given.size(), 32768, [&](int64_t begin, int64_t end) {
      std::transform(seen + begin, seen + end, mask.data + begin,
                     [](uint8_t x) { return x ? 0 : -kInfinity; });
    });
    p.mask = mask.Compact(call, p.keys).heads();
  }

  const Span* Spans(KernelCall& call, const AttentionProblem& p, int64_t past, int64_t keys) const {
    const Tensor given = call.Input(kLengths);
    if (!given && left < 0 && right < 0) return nullptr;
    if (given) RequireShape(given.shape(), "nonpad_kv_seqlen", {p.batch});
    const int64_t* lengths = given ? DenseInts(call, given) : nullptr;
    const int64_t far = keys + p.queries, before = left < 0 ? far : std::min(left, far),
                  after = right < 0 ? far : std::min(right, far);
    Span* spans = call.Scratch<Span>(p.batch * p.queries);
    for (int64_t b = 0; b < p.batch; ++b) {
      const int64_t length = lengths ? lengths[b] : keys, end = std::min(length, p.keys);
      Require(length >= 0 && length <= keys, "nonpad_kv_seqlen must be from 0 to ", keys, ", got ", length);
      const int64_t offset = lengths && !call.Input(kCache.past) ? length - p.queries : past;
      for (int64_t i = 0; i < p.queries; ++i) {
        spans[b * p.queries + i] = {std::clamp<int64_t>(offset + i - before, 0, end),
                                    std::clamp<int64_t>(offset + i + after + 1, 0, end)};
      }
    }
    return spans;
  }

  int64_t heads, key_heads, left, right;
  float scale, softcap;
};

// Part `index` of [batch, position, head, `parts`, feature].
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

// Any of the forms of a padding mask, as 0 for the keys that are seen and `masked` for the others.
HeadView Padding(KernelCall& call, const Tensor& mask, const AttentionProblem& p, float masked) {
  const int64_t* values = DenseInts(call, mask);
  const Shape shape = mask.shape();
  const int64_t size = mask.size(), rank = mask.rank();
  const HeadView result = HeadView::Scratch(call, {p.batch, 1, rank > 2 ? p.queries : 1, p.keys});
  if (rank == 1 && (size == p.batch || size == 2 * p.batch || size == 3 * p.batch + 2)) {
    // The end of each sequence, then either its start or offsets that add nothing to it.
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
  static constexpr CachePorts kCache{6, 1};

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
    AttentionProblem problem = PoseAttention(call, q, k, v, scale, true);
    problem.causal = causal && problem.queries > 1;
    problem.causal_offset = past;
    ReadMasks(call, problem);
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
      parts[i] = !key     ? Unstacked(query, "the packed query", heads, 3, i)
                 : !value ? Unstacked(key, "the packed key", heads, 2, i - 1)
                 : cached ? HeadView::Of(call.Input(i), name)
                          : HeadView::Split(call.Input(i), heads, name);
      Require(parts[i].shape[1] == heads, name, " must have ", heads, " heads, got shape ", parts[i].shape);
    }
    if (!bias) return;
    RequireShape(bias.shape(), "bias", {heads * (parts[0].shape[3] + parts[1].shape[3] + parts[2].shape[3])});
    const float* next = Dense<float>(call, bias);
    for (int i = 0; i < (cached ? 1 : 3); next += heads * parts[i++].shape[3])
      parts[i] = Biased(call, parts[i], next);
  }

  // This operator gives later keys the lowest float, not -infinity. That shows if a mask is as low.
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
    if (count == 1 && (!p.causal || (call.Input(kPadding) && masked > -1e30f))) return;

    const Shape shape = Broadcast(terms[0].shape, terms[count - 1].shape);
    const HeadView sum =
        HeadView::Scratch(call, {shape[0], shape[1], p.causal ? p.queries : shape[2], p.keys});
    const Heads first = p.mask, second = terms[count - 1].heads(), to = sum.heads();
    ForEachToken(call, sum, [&](int64_t b, int64_t t) {
      const int64_t seen = p.causal ? std::min(t + p.causal_offset + 1, p.keys) : p.keys;
      for (int64_t h = 0; h < shape[1]; ++h) {
        float* row = std::copy_n(first.At(b, h, t), seen, to.At(b, h, t)) - seen;
        if (count == 2) Arrays().add(row, second.At(b, h, t), row, seen);
        std::fill(row + seen, row + p.keys, std::numeric_limits<float>::lowest());
      }
    });
    p.mask = to;
    p.causal = false;
  }

  int64_t heads;
  float scale, masked;
  bool causal;
};

}  // namespace

void AddAttentionOperators(KernelList& list) {
  list.Add<StandardAttention>("Attention").Opsets(23).Dtypes({kFloat}).StridedInputs();
  list.Add<MultiHeadAttention>("MultiHeadAttention").Domain("com.microsoft").Dtypes({kFloat}).StridedInputs();
}

}  // namespace onnx_light_cpu
