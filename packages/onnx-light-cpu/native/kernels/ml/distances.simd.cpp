#include "kernels/ml/distances.simd.h"

#include <onnx_light_cpu/simd/vec.h>

namespace onnx_light_cpu::OL_TARGET {
namespace {

typedef double Doubles __attribute__((vector_size(sizeof(Vec))));

constexpr int kPanelVectors = kDistancePanelBytes / sizeof(Vec);
// Eight sums keep the adders busy, and fit the registers.
constexpr int kTileRows = 4, kTileVectors = 2;
constexpr int64_t kBlockDepth = 256;  // A longer sum is made in blocks, so that it does not drift.

OL_INLINE Vec AddSquare(Vec sum, Vec difference) { return Fma(difference, difference, sum); }
OL_INLINE Doubles AddSquare(Doubles sum, Doubles difference) {
#if defined(OL_AVX512)
  return _mm512_fmadd_pd(difference, difference, sum);
#elif defined(OL_AVX2)
  return _mm256_fmadd_pd(difference, difference, sum);
#else
  return difference * difference + sum;
#endif
}

OL_INLINE Vec Root(Vec value) { return Sqrt(value); }
OL_INLINE Doubles Root(Doubles value) {
#if defined(OL_AVX512)
  return _mm512_maskz_sqrt_pd(0xFF, value);
#elif defined(OL_AVX2)
  return _mm256_sqrt_pd(value);
#else
  for (int i = 0; i < kLanes / 2; ++i) value[i] = __builtin_sqrt(value[i]);
  return value;
#endif
}

// Measures kRows rows from `row` on against the points in kVectors vectors from `column` on.
template <class Vector, int kRows, int kVectors, class T>
OL_INLINE void Tile(const PanelDistances<T>& job, int64_t row, int64_t column) {
  constexpr int kWidth = kDistancePanelBytes / sizeof(T), kEach = sizeof(Vector) / sizeof(T);
  const T *a = job.a + row * job.depth, *panel = job.panel + column;
  Vector totals[kRows][kVectors] = {};
  for (int64_t start = 0; start < job.depth; start += kBlockDepth) {
    Vector sums[kRows][kVectors] = {};
    for (int64_t k = start, end = Least(start + kBlockDepth, job.depth); k < end; ++k) {
      OL_UNROLL for (int v = 0; v < kVectors; ++v) {
        Vector points;
        __builtin_memcpy(&points, panel + k * kWidth + v * kEach, sizeof points);
        OL_UNROLL for (int r = 0; r < kRows; ++r) sums[r][v] =
            AddSquare(sums[r][v], points - a[r * job.depth + k]);
      }
    }
    OL_UNROLL for (int r = 0; r < kRows; ++r) {
      OL_UNROLL for (int v = 0; v < kVectors; ++v) totals[r][v] += sums[r][v];
    }
  }
  for (int r = 0; r < kRows; ++r) {
    for (int v = 0; v < kVectors && !job.squared; ++v) totals[r][v] = Root(totals[r][v]);
    T* y = job.y + (row + r) * job.y_step + column;
    if (job.columns - column >= kVectors * kEach) {
      __builtin_memcpy(y, totals[r], sizeof totals[r]);
    } else {
      __builtin_memcpy(y, totals[r], (job.columns - column) * sizeof(T));
    }
  }
}

template <class Vector, class T>
void Measure(const PanelDistances<T>& job) {
  constexpr int kTileColumns = kTileVectors * sizeof(Vector) / sizeof(T);
  int64_t row = 0;
  for (; row + kTileRows <= job.rows; row += kTileRows) {
    for (int64_t column = 0; column < job.columns; column += kTileColumns)
      Tile<Vector, kTileRows, kTileVectors>(job, row, column);
  }
  for (; row < job.rows; ++row) Tile<Vector, 1, kPanelVectors>(job, row, 0);
}

}  // namespace

extern const DistancesTable kDistances = {Measure<Vec, float>, Measure<Doubles, double>};

}  // namespace onnx_light_cpu::OL_TARGET
