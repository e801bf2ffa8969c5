// GroupQueryAttention (GQA): attention over a key-value cache in which each sequence has its own length.
#include <algorithm>

#include "kernels/attention/rotary.h"
#include "kernels/normalization/normalization.simd.h"

namespace onnx_light_cpu {
namespace {

enum Input : size_t {
  kQuery,
  kKey,
  kValue,
  kPastKey,
  kPastValue,
  kLengths,
  kTotalLength,
  kCos,
  kSin,
  kPositions,
  kBias,
  kSinks,
  kKeyScale,
  kValueScale,
  kQueryNorm,
  kKeyNorm,
  kQueryLengths
};
constexpr CachePorts kCache{kPastKey, /*present=*/1};
constexpr int64_t kMostHeads = 65536;

HeadView Normalized(KernelCall& call, const HeadView& x, const Tensor& weight, float epsilon) {
  if (!weight) return x;
  RequireShape(weight.shape(), "the weight of a norm", {x.shape[3]});
  const float* scale = Dense<float>(call, weight);
  const HeadView y = HeadView::Scratch(call, x.shape);
  const Heads from = x.Compact(call).heads(), to = y.heads();
  ForEachToken(call, x, [&](int64_t b, int64_t t) {
    for (int64_t h = 0; h < x.shape[1]; ++h) {
      const Moments moments = NormalizationLoops().moments(from.At(b, h, t), x.shape[3], epsilon, false);
      NormalizationLoops().normalize(from.At(b, h, t), to.At(b, h, t), x.shape[3], moments, scale, nullptr);
    }
  });
  return y;
}

// Returns the position in row 0 of a windowed cache that has seen `end` tokens. When the cache is full, it
// drops all rows beyond the window at once.
int64_t FirstCachedPosition(int64_t end, int64_t capacity, int64_t window) {
  return RoundUp(std::max<int64_t>(end - capacity, 0), capacity - window + 1);
}

// Where the sequences of the batch stand.
struct SequenceLengths {
  int64_t* starts;         // the position of the first query
  int64_t* ends;           // after the last token that is not padding
  int64_t* bases;          // the position in row 0 of the past
  int64_t* held;           // past rows that stay
  int64_t longest;         // total_sequence_length
  int64_t capacity;        // the rows of the past
  int64_t rows;            // of the cache during attention
  int64_t used = 0;        // the most rows that a sequence attends to
  bool overflows = false;  // whether a windowed cache lacks room for the new rows

  // `window` is 0 unless the cache is windowed.
  SequenceLengths(KernelCall& call, const HeadView& q, const HeadView& k, int64_t window) {
    const int64_t batch = q.shape[0];
    capacity = PastLength(call, kCache);
    Require(capacity >= window, "a cache of ", capacity, " rows cannot hold a window of ", window);
    RequireShape({call.Input(kTotalLength).size()}, "total_sequence_length", {1});
    longest = *DenseInts(call, call.Input(kTotalLength));
    Require(longest > 0 && longest <= INT32_MAX, "total_sequence_length must be a positive int32, got ",
            longest);
    const int64_t most = window ? longest : std::max(capacity, longest);
    RequireShape({call.Input(kLengths).size()}, "seqlens_k", {batch});
    const int64_t* last = DenseInts(call, call.Input(kLengths));
    starts = call.Scratch<int64_t>(4 * batch);
    ends = starts + batch;
    bases = ends + batch;
    held = bases + batch;
    for (int64_t b = 0; b < batch; ++b) {
      Require(last[b] >= 0 && last[b] < most, "seqlens_k must be from 0 to ", most - 1, ", got ", last[b]);
      ends[b] = last[b] + 1;
      starts[b] = std::max<int64_t>(ends[b] - q.shape[2], 0);
      bases[b] = window ? FirstCachedPosition(starts[b], capacity, window) : 0;
      held[b] = (k.shape[2] ? starts[b] : ends[b]) - bases[b];
      used = std::max(used, ends[b] - bases[b]);
      overflows |= window && held[b] + k.shape[2] > capacity;
      Require(window || starts[b] + k.shape[2] <= most,
              "the length of a sequence, with its padding, must be at most ", most, ", got ",
              starts[b] + k.shape[2]);
      Require(held[b] <= capacity, "the number of past tokens that seqlens_k implies must be at most ",
              capacity, ", got ", held[b]);
    }
    rows = window ? capacity + (overflows ? q.shape[2] : 0) : most;
  }
};

// Sets a present output to the rows of the extended cache that the window still needs.
void KeepWindow(KernelCall& call, size_t output, const HeadView& extended, const SequenceLengths& lengths,
                int64_t window) {
  if (output >= call.num_outputs()) return;
  Shape shape = extended.shape;
  shape[2] = lengths.capacity;
  const HeadView present = HeadView::Of(call.Output(output, kFloat, shape), "the present");
  const Heads from = extended.heads(), to = present.heads();
  ForEachToken(call, present, [&](int64_t b, int64_t row) {
    const int64_t dropped = FirstCachedPosition(lengths.ends[b], lengths.capacity, window) - lengths.bases[b];
    for (int64_t h = 0; h < shape[1]; ++h)
      std::copy_n(from.At(b, h, std::min(dropped + row, lengths.rows - 1)), shape[3], to.At(b, h, row));
  });
}

struct GroupQueryAttention : KernelBase {
  explicit GroupQueryAttention(const KernelContext& context)
      : KernelBase(context),
        heads(context.Int("num_heads", 0)),
        key_heads(context.Int("kv_num_heads", 0)),
        window(context.Int("local_window_size", -1)),
        causal(context.Int("causal", 1) != 0),
        windowed_cache(context.Int("sliding_window_cache", 0) != 0),
        rotary(context.Int("do_rotary", 0) != 0),
        interleaved(context.Int("rotary_interleaved", 0) != 0),
        smooth(context.Int("smooth_softmax", 0) == 1),
        scale(context.Float("scale", 0)),
        softcap(std::max(context.Float("softcap", 0), 0.0f)),
        query_epsilon(context.Float("q_norm_epsilon", 0)),
        key_epsilon(context.Float("k_norm_epsilon", 0)) {
    const float epsilon = context.Float("qk_norm_epsilon", 1e-6f);
    if (query_epsilon == 0) query_epsilon = epsilon;
    if (key_epsilon == 0) key_epsilon = epsilon;
    DeclineUnless(key_heads > 0 && heads >= key_heads && heads <= kMostHeads && heads % key_heads == 0,
                  "the numbers of heads are not valid");
    DeclineUnless(window == -1 || (window > 0 && context.Int("causal", 1) == 1), "the window is not valid");
    DeclineUnless(context.Int("qk_output", 0) == 0 && !context.has_output(3), "it does not give the scores");
    DeclineUnless(!context.has_input(kQueryLengths), "it takes no query lengths");
    DeclineUnless(!windowed_cache || (window > 0 && !context.has_input(kBias)),
                  "it takes a windowed cache only with a window and without a bias");
    DeclineUnless(context.String("k_quant_type", "NONE") == "NONE" &&
                      context.String("v_quant_type", "NONE") == "NONE" &&
                      context.Int("kv_cache_bit_width", 0) == 0 && !context.has_input(kKeyScale) &&
                      !context.has_input(kValueScale),
                  "it takes no quantised cache");
    NeedFloatsAt(context, {kKey, kValue, kCos, kSin, kBias, kSinks, kQueryNorm, kKeyNorm});
    NeedCacheAt(context, kPastKey);
    if (windowed_cache) NeedFloatsAt(context, {kPastKey});
  }

  void Run(KernelCall& call) const override {
    HeadView q, k, v;
    ReadHeads(call, q, k, v);
    const SequenceLengths lengths(call, q, k, windowed_cache ? window : 0);
    q = Normalized(call, q, call.Input(kQueryNorm), query_epsilon);
    k = Normalized(call, k, call.Input(kKeyNorm), key_epsilon);
    if (rotary) {
      const Rotation rotation = RotationOf(call, q, lengths);
      for (HeadView* x : {&q, &k}) {
        const HeadView turned = HeadView::Scratch(call, x->shape);
        rotation.Apply(call, *x, turned);
        *x = turned;
      }
    }
    if (lengths.overflows) {
      ExtendCache(call, {kCache.past, /*present=*/call.num_outputs()}, k, v, lengths.rows, lengths.held);
      KeepWindow(call, kCache.present, k, lengths, window);
      KeepWindow(call, kCache.present + 1, v, lengths, window);
    } else {
      ExtendCache(call, kCache, k, v, lengths.rows, lengths.held);
    }

    AttentionProblem problem = DescribeAttention(call, q, k, v, scale, true);
    problem.keys = lengths.used;
    if (const Tensor given = call.Input(kBias)) {
      const HeadView bias = HeadView::Of(given, "attention_bias");
      BroadcastStrides(bias.shape.Slice(0, 3), q.shape.Slice(0, 3));
      Require(bias.shape[3] >= lengths.used, "attention_bias of shape ", bias.shape, " is too short for ",
              lengths.used, " keys");
      problem.mask = bias.Compact(call).heads();
    }
    problem.visible = VisibleKeys(call, q, lengths);
    problem.softcap = softcap;
    problem.sinks = Sinks(call);
    Attend(call, problem);
  }

  void ReadHeads(KernelCall& call, HeadView& q, HeadView& k, HeadView& v) const {
    const Tensor key = call.Input(kKey), value = call.Input(kValue);
    Require(!key == !value, "key and value must be given together");
    if (key) {
      q = HeadView::Split(call.Input(kQuery), heads, "query");
      k = HeadView::Split(key, key_heads, "key");
      // A layer that shares the cache of another brings no keys of its own.
      RequireShape(key.shape(), "key", {q.shape[0], key.dim(1) ? q.shape[2] : 0, key_heads * q.shape[3]});
      RequireShape(value.shape(), "value", key.shape());
      v = HeadView::Split(value, key_heads, "value");
    } else {
      const HeadView all = HeadView::Split(call.Input(kQuery), heads + 2 * key_heads, "the packed query");
      q = all.SomeHeads(0, heads);
      k = all.SomeHeads(heads, key_heads);
      v = all.SomeHeads(heads + key_heads, key_heads);
    }
    Require(q.shape[3] > 0, "the size of a head must be positive");
  }

  Rotation RotationOf(KernelCall& call, const HeadView& q, const SequenceLengths& lengths) const {
    Require(call.Input(kCos) && call.Input(kSin), "do_rotary needs cos_cache and sin_cache");
    Rotation rotation = Rotation::From(call, call.Input(kCos), call.Input(kSin), 2, interleaved);
    Require(rotation.columns > 0, "the width of the caches must be positive");
    const int64_t batch = q.shape[0], length = q.shape[2];
    const Tensor given = call.Input(kPositions);
    if (!given) {
      int64_t* ids = call.Scratch<int64_t>(batch * length);
      for (int64_t i = 0; i < batch * length; ++i) {
        const int64_t position = lengths.starts[i / length] + i % length;
        ids[i] = position < lengths.ends[i / length] ? position : 0;  // nobody reads the result for padding
      }
      rotation.Index(ids, {batch, length}, q);
    } else if (lengths.longest == length && given.rank() == 2 && given.size() > 0) {
      rotation.IndexFrom(call, *DenseInts(call, given), q);  // the operator's rule for a first prompt
    } else {
      RequireShape(given.shape(), "position_ids", {batch, length});
      rotation.Index(DenseInts(call, given), given.shape(), q);
    }
    return rotation;
  }

  const Span* VisibleKeys(KernelCall& call, const HeadView& q, const SequenceLengths& lengths) const {
    const int64_t length = q.shape[2];
    Span* spans = call.Scratch<Span>(q.shape[0] * length);
    for (int64_t i = 0; i < q.shape[0] * length; ++i) {
      const int64_t b = i / length, end = lengths.ends[b];
      const int64_t last =
          (causal ? std::min(lengths.starts[b] + i % length + 1, end) : end) - lengths.bases[b];
      spans[i] = {window > 0 ? std::max<int64_t>(last - window, 0) : 0, last};
    }
    return spans;
  }

  const float* Sinks(KernelCall& call) const {
    if (const Tensor given = call.Input(kSinks)) {
      RequireShape(given.shape(), "head_sink", {heads});
      return Dense<float>(call, given);
    }
    if (!smooth) return nullptr;
    float* zeros = call.Scratch<float>(heads);
    std::fill_n(zeros, heads, 0.0f);
    return zeros;
  }

  int64_t heads, key_heads, window;
  bool causal, windowed_cache, rotary, interleaved, smooth;
  float scale, softcap, query_epsilon, key_epsilon;
};

}  // namespace

void AddGroupQueryAttention(KernelList& list) {
  list.Add<GroupQueryAttention>("GroupQueryAttention")
      .Domain("com.microsoft")
      .Dtypes({kFloat})
      .StridedInputs();
}

}  // namespace onnx_light_cpu
