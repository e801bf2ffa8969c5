#include "kernels/recurrent/linear_attention.simd.h"

#include <onnx_light_cpu/simd/loops.h>

namespace onnx_light_cpu::OL_TARGET {
namespace {

// The columns of a state do not depend on each other, so a few at a time go through a whole update. They are
// kVectors whole vectors from `first` on, or else the last `count` columns.
template <int kVectors, bool kWhole>
OL_INLINE void UpdateColumns(const StateUpdate& given, int64_t first, int64_t count) {
  const StateUpdate u = given;
  const auto load = [&](const float* row, int v) OL_LAMBDA {
    return kWhole ? Load(row + first + v * kLanes) : LoadFirst(row + first, count);
  };
  const auto store = [&](float* row, int v, Vec value) OL_LAMBDA {
    kWhole ? Store(row + first + v * kLanes, value) : StoreFirst(row + first, value, count);
  };

  Vec changes[kVectors];
  OL_UNROLL for (int v = 0; v < kVectors; ++v) changes[v] = load(u.value, v);
  if (u.rate) {
    Vec recalled[kVectors] = {};
    for (int64_t i = 0; i < u.key_size; ++i) {
      const float factor = u.key[i] * u.decays[i];
      OL_UNROLL for (int v = 0; v < kVectors; ++v) recalled[v] =
          Fma(load(u.from + i * u.value_size, v), factor, recalled[v]);
    }
    OL_UNROLL for (int v = 0; v < kVectors; ++v) changes[v] = (changes[v] - recalled[v]) * *u.rate;
  }

  // The first query reads the state while it is written.
  for (int64_t q = 0; q < u.query_count; ++q) {
    const float* query = u.queries + q * u.key_size;
    Vec sums[kVectors] = {};
    for (int64_t i = 0; i < u.key_size; ++i) {
      const float decay = u.decays[i], key = u.key[i], weight = query[i];
      OL_UNROLL for (int v = 0; v < kVectors; ++v) {
        Vec state = load((q == 0 ? u.from : u.to) + i * u.value_size, v);
        if (q == 0) {
          state = Fma(changes[v], key, state * decay);
          store(u.to + i * u.value_size, v, state);
        }
        sums[v] = Fma(state, weight, sums[v]);
      }
    }
    OL_UNROLL for (int v = 0; v < kVectors; ++v) store(u.y + q * u.value_size, v, sums[v] * u.scale);
  }
}

void Update(const StateUpdate& u) {
  constexpr int kVectors = 4;
  int64_t first = 0;
  for (; first + kVectors * kLanes <= u.value_size; first += kVectors * kLanes)
    UpdateColumns<kVectors, true>(u, first, kLanes);
  for (; first + kLanes <= u.value_size; first += kLanes) UpdateColumns<1, true>(u, first, kLanes);
  if (first < u.value_size) UpdateColumns<1, false>(u, first, u.value_size - first);
}

void Convolve(const float* x, const float* weights, int64_t taps, int64_t dilation, float bias, float* y,
              int64_t count) {
  Generate(y, count, [&](int64_t i, int64_t n) OL_LAMBDA {
    Vec sum{};
    for (int64_t tap = 0; tap < taps; ++tap)
      sum = Fma(LoadUpTo(x + i + tap * dilation, n), weights[tap], sum);
    return sum + bias;
  });
}

}  // namespace

extern const LinearAttentionTable kLinearAttentionLoops = {Update, Convolve};

}  // namespace onnx_light_cpu::OL_TARGET
