// The loops that take a function of vectors along arrays of any length. An array's tail goes through the same
// arithmetic as the rest, so a result does not depend on its position.
#pragma once

#include <onnx_light_cpu/simd/vec.h>

namespace onnx_light_cpu::OL_TARGET {

// Computes y[i] = function(x[i]). It takes kUnroll vectors at a time, so that long chains of dependent
// instructions overlap.
template <int kUnroll = 2, class Function>
OL_INLINE void Map(const float* x, float* y, int64_t count, const Function& function) {
  int64_t i = 0;
  for (; i + kUnroll * kLanes <= count; i += kUnroll * kLanes) {
    Vec values[kUnroll];
    OL_UNROLL for (int w = 0; w < kUnroll; ++w) values[w] = function(Load(x + i + w * kLanes));
    OL_UNROLL for (int w = 0; w < kUnroll; ++w) Store(y + i + w * kLanes, values[w]);
  }
  for (; i < count; i += kLanes) StoreUpTo(y + i, function(LoadUpTo(x + i, count - i)), count - i);
}

// Stores term(i, n), which gives the vector at position i. `n` is kLanes, or what is left at the end.
template <class Term>
OL_INLINE void Generate(float* y, int64_t count, const Term& term) {
  int64_t i = 0;
#pragma GCC unroll 2
  for (; i + kLanes <= count; i += kLanes) Store(y + i, term(i, kLanes));
  if (i < count) StoreFirst(y + i, term(i, count - i), count - i);
}

// Computes y[i] = function(a[i], b[i]).
template <class Function>
OL_INLINE void Zip(const float* a, const float* b, float* y, int64_t count, const Function& function) {
  Generate(y, count,
           [&](int64_t i, int64_t n) OL_LAMBDA { return function(LoadUpTo(a + i, n), LoadUpTo(b + i, n)); });
}

// Returns the sum of term(i, n), which is as for Generate.
template <int kUnroll, class Term>
OL_INLINE double BlockedSum(int64_t count, const Term& term) {
  constexpr int64_t kBlock = 2048;  // A float sum of this many keeps its digits. Blocks are added in double.
  double total = 0;
  for (int64_t i = 0; i < count;) {
    const int64_t end = Least(count, i + kBlock);
    Vec sums[kUnroll] = {};
    for (; i + kUnroll * kLanes <= end; i += kUnroll * kLanes) {
      OL_UNROLL for (int w = 0; w < kUnroll; ++w) sums[w] += term(i + w * kLanes, kLanes);
    }
    for (; i < end; i += kLanes) sums[0] += FirstLanes(end - i) ? term(i, end - i) : Vec{};
    OL_UNROLL for (int w = 1; w < kUnroll; ++w) sums[0] += sums[w];
    total += Sum(sums[0]);
  }
  return total;
}

}  // namespace onnx_light_cpu::OL_TARGET
