#include "kernels/ml/distances.simd.h"

#include "simd/vec.h"

namespace onnx_light_cpu::OL_TARGET {
namespace {

typedef double Doubles __attribute__((vector_size(sizeof(Vec))));

constexpr int kPanelVectors = kDistancePanelBytes / sizeof(Vec);
constexpr int kTileRows = 8 / kPanelVectors;  // Eight sums keep the adders busy, and fit the registers.
constexpr int64_t kBlockDepth = 256;          // A longer sum is made in blocks, so that it does not drift.

OL_INLINE Vec AddSquare(Vec sum, Vec difference) { return Fma(difference, difference, sum); }
OL_INLINE Doubles AddSquare(Doubles sum, Doubles difference) { return difference * difference + sum; }

OL_INLINE Vec Root(Vec value) { return Sqrt(value); }
OL_INLINE Doubles Root(Doubles value) {
  for (int i = 0; i < kLanes / 2; ++i) value[i] = __builtin_sqrt(value[i]);
  return value;
}

template <class Vector, int kRows, class T>
OL_INLINE void Tile(const PanelDistances<T>& job, int64_t first) {
  constexpr int kWidth = kDistancePanelBytes / sizeof(T), kEach = sizeof(Vector) / sizeof(T);
  const T* a = job.a + first * job.depth;
  Vector totals[kRows][kPanelVectors] = {};
  for (int64_t start = 0; start < job.depth; start += kBlockDepth) {
    Vector sums[kRows][kPanelVectors] = {};
    for (int64_t k = start, end = Least(start + kBlockDepth, job.depth); k < end; ++k) {
      OL_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
        Vector points;
        __builtin_memcpy(&points, job.panel + k * kWidth + v * kEach, sizeof points);
        OL_UNROLL for (int r = 0; r < kRows; ++r) sums[r][v] =
            AddSquare(sums[r][v], points - a[r * job.depth + k]);
      }
    }
    OL_UNROLL for (int r = 0; r < kRows; ++r) {
      OL_UNROLL for (int v = 0; v < kPanelVectors; ++v) totals[r][v] += sums[r][v];
    }
  }
  for (int r = 0; r < kRows; ++r) {
    for (int v = 0; v < kPanelVectors && !job.squared; ++v) totals[r][v] = Root(totals[r][v]);
    T* y = job.y + (first + r) * job.y_step;
    if (job.columns == kWidth) {
      __builtin_memcpy(y, totals[r], kDistancePanelBytes);
    } else {
      __builtin_memcpy(y, totals[r], job.columns * sizeof(T));
    }
  }
}

template <class Vector, class T>
void Measure(const PanelDistances<T>& job) {
  int64_t row = 0;
  for (; row + kTileRows <= job.rows; row += kTileRows) Tile<Vector, kTileRows>(job, row);
  for (; row < job.rows; ++row) Tile<Vector, 1>(job, row);
}

}  // namespace

extern const DistancesTable kDistances = {Measure<Vec, float>, Measure<Doubles, double>};

}  // namespace onnx_light_cpu::OL_TARGET
