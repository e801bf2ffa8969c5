// LinearAttention and CausalConvWithState, which carry a state of fixed size from call to call.
#include <algorithm>
#include <cmath>

#include "gemm/threading.h"
#include "kernels/elementwise/activation.h"
#include "kernels/recurrent/linear_attention.simd.h"
#include "kernels/recurrent/recurrent.h"

namespace onnx_light_cpu {
namespace {

// Each head goes through all the tokens on one thread, so that its state stays in the cache.
class LinearAttention : public KernelBase {
 public:
  explicit LinearAttention(const KernelContext& context)
      : KernelBase(context),
        query_heads_(context.Int("q_num_heads", 0)),
        key_heads_(context.Int("kv_num_heads", 0)),
        heads_(context.Int("v_num_heads", 0)),
        scale_(context.Float("scale", 0)) {
    NeedFloats(context);
    context.Has("chunk_size");
    enum Rule { kLinear, kGated, kDelta, kGatedDelta };
    const int rule =
        PositionOf(context.String("update_rule", "gated_delta"), {"linear", "gated", "delta", "gated_delta"});
    DeclineUnless(context.has_input(kDecay) == (rule == kGated || rule == kGatedDelta) &&
                      context.has_input(kBeta) == (rule == kDelta || rule == kGatedDelta),
                  "the inputs do not suit the update rule");
    DeclineUnless(key_heads_ > 0 && query_heads_ > 0 && query_heads_ % key_heads_ == 0 && heads_ >= 0 &&
                      heads_ % key_heads_ == 0 && (heads_ == 0 || query_heads_ == key_heads_),
                  "the numbers of heads do not match up");
    DeclineUnless(context.num_outputs() <= 2, "it does not give the state after each token");
    if (heads_ == 0) heads_ = key_heads_;
  }

  void Run(KernelCall& call) const override {
    const Sizes n = ReadSizes(call);
    const int64_t readers = query_heads_ / key_heads_, state_size = CheckedProduct(n.key, n.value);
    const Shape state_shape{n.batch, heads_, n.key, n.value};
    if (call.Input(kPast)) NeedShape(call.Input(kPast).shape(), "past_state", state_shape);
    float* y = call.Output(0, kFloat, {n.batch, n.time, CheckedProduct(heads_ * n.value, readers)}).AsFloat();
    float* states = call.num_outputs() > 1 ? call.Output(1, kFloat, state_shape).AsFloat()
                                           : call.Scratch<float>(state_shape.Product());
    if (state_shape.Product() == 0) return;

    const float *query = call.Input(kQuery).AsFloat(), *key = call.Input(kKey).AsFloat(),
                *value = call.Input(kValue).AsFloat(), *past = FloatsOrNull(call.Input(kPast)),
                *decay = FloatsOrNull(call.Input(kDecay)), *beta = FloatsOrNull(call.Input(kBeta));
    const int64_t room = RoundUp(n.key, kLineFloats);
    float* all_factors = call.Scratch<float>(call.threads() * room);
    const auto run_head = [&](int64_t item, int thread) {
      const int64_t head = item % heads_, key_head = head / (heads_ / key_heads_);
      float *factors = all_factors + thread * room, *state = states + item * state_size;
      StateUpdate update{};
      update.from = past ? past + item * state_size : state;
      update.to = state;
      update.key_size = n.key;
      update.value_size = n.value;
      update.decays = factors;
      update.query_count = readers;
      update.scale = scale_ != 0 ? scale_ : 1 / std::sqrt(static_cast<float>(n.key));
      if (!past) std::fill_n(state, state_size, 0.0f);
      if (past && n.time == 0) std::copy_n(update.from, state_size, state);
      std::fill_n(factors, n.key, 1.0f);
      for (int64_t token = item / heads_ * n.time, end = token + n.time; token < end; ++token) {
        const int64_t own = token * heads_ + head, shared = token * key_heads_ + key_head;
        if (decay && n.decays_by_key) exp_.Apply(decay + own * n.key, factors, n.key);
        if (decay && !n.decays_by_key) std::fill_n(factors, n.key, std::exp(decay[own]));
        update.key = key + shared * n.key;
        update.value = value + own * n.value;
        update.rate = beta ? beta + (n.rates_by_head ? own : token) : nullptr;
        update.queries = query + shared * readers * n.key;
        update.y = y + own * readers * n.value;
        LinearAttentionLoops().update(update);
        update.from = state;
      }
    };
    if (CheckedProduct(state_shape.Product(), n.time) >= kOperationsWorthThreads)
      return call.ParallelFor(n.batch * heads_, run_head);
    for (int64_t item = 0; item < n.batch * heads_; ++item) run_head(item, 0);
  }

 private:
  enum Input { kQuery, kKey, kValue, kPast, kDecay, kBeta };

  struct Sizes {
    int64_t batch, time, key, value;  // The last two are those of one head.
    bool decays_by_key, rates_by_head;
  };

  Sizes ReadSizes(const KernelCall& call) const {
    const Tensor query = call.Input(kQuery), value = call.Input(kValue), decay = call.Input(kDecay),
                 beta = call.Input(kBeta);
    Require(query.rank() == 3 && query.dim(2) > 0 && query.dim(2) % query_heads_ == 0, "query of shape ",
            query.shape(), " does not divide into ", query_heads_, " heads");
    Require(value.rank() == 3, "value must have rank 3, got shape ", value.shape());
    Sizes n{query.dim(0), query.dim(1), query.dim(2) / query_heads_, value.dim(2) / heads_, false, false};
    NeedShape(call.Input(kKey).shape(), "key", {n.batch, n.time, key_heads_ * n.key});
    NeedShape(value.shape(), "value", {n.batch, n.time, heads_ * n.value});
    const Shape by_head{n.batch, n.time, heads_};
    n.decays_by_key = decay && !(decay.shape() == by_head);
    n.rates_by_head = beta && beta.shape() == by_head;
    if (n.decays_by_key) NeedShape(decay.shape(), "decay", {n.batch, n.time, CheckedProduct(heads_, n.key)});
    if (beta && !n.rates_by_head) NeedShape(beta.shape(), "beta", {n.batch, n.time, 1});
    return n;
  }

  int64_t query_heads_, key_heads_, heads_;  // The last are those of the values and the states.
  float scale_;
  Activation exp_ = ActivationNamed("Exp");
};

class CausalConvWithState : public KernelBase {
 public:
  explicit CausalConvWithState(const KernelContext& context)
      : KernelBase(context), dilation_(context.Int("dilation", 1)) {
    NeedFloats(context);
    DeclineUnless(dilation_ > 0, "dilation is not positive");
    if (PositionOf(context.String("activation", "none"), {"none", "silu", "swish"}) != 0)
      activation_ = ActivationNamed("Swish", 1);
  }

  void Run(KernelCall& call) const override {
    const Tensor x = call.Input(0), weights = call.Input(1), bias = call.Input(2), past = call.Input(3);
    Require(x.rank() == 3 && weights.rank() == 3 && weights.dim(2) > 0,
            "expected an input and weights of rank 3, got shapes ", x.shape(), " and ", weights.shape());
    const int64_t channels = x.dim(1), length = x.dim(2), taps = weights.dim(2);
    const int64_t history = CheckedProduct(taps - 1, dilation_);
    const Shape state_shape{x.dim(0), channels, history};
    NeedShape(weights.shape(), "weight", {channels, 1, taps});
    if (bias) NeedShape(bias.shape(), "bias", {channels});
    if (past) NeedShape(past.shape(), "past_state", state_shape);
    float* y = call.Output(0, kFloat, x.shape()).AsFloat();
    float* states = call.num_outputs() > 1 ? call.Output(1, kFloat, state_shape).AsFloat()
                                           : call.Scratch<float>(state_shape.Product());
    if (x.size() == 0 && state_shape.Product() == 0) return;

    const float *samples = x.AsFloat(), *filters = weights.AsFloat(), *biases = FloatsOrNull(bias),
                *pasts = FloatsOrNull(past);
    // The first results reach into the past. The others read the input where it lies.
    const int64_t early = std::min(history, length);
    call.ParallelRanges(x.dim(0) * channels, GrainFor(taps * length + history),
                        [&](int64_t begin, int64_t end) {
                          for (int64_t row = begin, channel = begin % channels; row < end; ++row) {
                            const float *own = samples + row * length, *filter = filters + channel * taps;
                            const float shift = biases ? biases[channel] : 0;
                            const auto joined = [&](int64_t i) {
                              if (i >= history) return own[i - history];
                              return pasts ? pasts[row * history + i] : 0.0f;
                            };
                            for (int64_t i = 0; i < early; ++i) {
                              float sum = 0;
                              for (int64_t tap = 0; tap < taps; ++tap)
                                sum += filter[tap] * joined(i + tap * dilation_);
                              y[row * length + i] = sum + shift;
                            }
                            if (length > early)
                              LinearAttentionLoops().convolve(own, filter, taps, dilation_, shift,
                                                              y + row * length + early, length - early);
                            for (int64_t i = 0; i < history; ++i)
                              states[row * history + i] = joined(length + i);
                            if (++channel == channels) channel = 0;
                          }
                          activation_.Apply(y + begin * length, y + begin * length, (end - begin) * length);
                        });
  }

 private:
  int64_t dilation_;
  Activation activation_;
};

}  // namespace

void AddLinearAttentionKernels(KernelList& list) {
  list.Add<LinearAttention>("LinearAttention").Opsets(27).Dtypes({kFloat});
  list.Add<CausalConvWithState>("CausalConvWithState").Opsets(27).Dtypes({kFloat});
}

}  // namespace onnx_light_cpu
