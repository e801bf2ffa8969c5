// Products whose result has so few columns that a tile would leave most lanes empty, such as a convolution to
// one channel. Here the vectors run along the depth instead, and each result is a dot product.
#pragma once

#include "gemm/gemm_tile.simd.h"
#include "simd/sizes.h"

namespace onnx_light_cpu::OL_TARGET {

// Each lane of the result is the sum of one vector.
template <int kCount = kLanes>
OL_INLINE Vec SumEach(Vec* vectors) {
  constexpr int kDistance = kCount / 2;
  OL_UNROLL for (int i = 0; i < kDistance; ++i) {
    const Vec a = vectors[i], b = vectors[i + kDistance];
    vectors[i] = __builtin_shufflevector(a, b, OL_EACH_LANE(OL_UPPER)) +
                 __builtin_shufflevector(a, b, OL_EACH_LANE(OL_LOWER));
  }
  if constexpr (kDistance == 1) {
    return vectors[0];
  } else {
    return SumEach<kDistance>(vectors);
  }
}

constexpr int kFewColumns = kLanes / 2;
constexpr int64_t kFewColumnFloats = 4096;  // The transposed copy of B is on the stack.

// Says whether dot products beat the tiles. The costs are in instructions for each row.
OL_INLINE bool HasFewColumns(const PanelProduct& p) {
  constexpr int64_t kLeastRows = 16;  // Fewer do not repay the copy of B.
  constexpr int64_t kDotOverhead = 4, kTileOverhead = 16;
  if (p.columns > kFewColumns || p.rows < kLeastRows || p.storage != Storage::kFloat32) return false;
  const int64_t vectors = p.segments * CeilDiv(p.depth, kLanes);
  return p.columns * vectors * kLanes <= kFewColumnFloats &&
         p.columns * (vectors + p.segments + kDotOverhead) < p.segments * p.depth + kTileOverhead;
}

// Returns the dot products of kLanes rows with one column, in which each segment is filled up to whole
// vectors.
OL_INLINE Vec DotRows(const PanelProduct& p, const float* const* rows, const float* column) {
  Vec sums[kLanes] = {};
  for (int64_t segment = 0; segment < p.segments; ++segment) {
    int64_t at = p.segment_offsets[segment];
    const int64_t end = at + p.depth;
    for (; at + kLanes <= end; at += kLanes, column += kLanes) {
      const Vec weights = Load(column);
      OL_UNROLL for (int r = 0; r < kLanes; ++r) sums[r] = Fma(Load(rows[r] + at), weights, sums[r]);
    }
    if (at == end) continue;
    const Vec weights = Load(column);
    column += kLanes;
    OL_UNROLL for (int r = 0; r < kLanes; ++r) sums[r] =
        Fma(LoadFirst(rows[r] + at, end - at), weights, sums[r]);
  }
  return SumEach(sums);
}

inline __attribute__((noinline)) void MultiplyFewColumns(const PanelProduct& p) {
  const int64_t segment_floats = RoundUp(p.depth, kLanes), column_floats = p.segments * segment_floats;
  alignas(64) float transposed[kFewColumnFloats];
  float* to = transposed;
  for (int j = 0; j < p.columns; ++j) {
    for (int64_t segment = 0; segment < p.segments; ++segment) {
      const float* from = p.b + segment * p.depth * p.b_step + j;
      for (int64_t k = 0; k < segment_floats; ++k) *to++ = k < p.depth ? from[k * p.b_step] : 0;
    }
  }

  constexpr int kBlockRows = 64;  // The activation gets this many rows in one call.
  for (int64_t first = 0; first < p.rows; first += kBlockRows) {
    const int64_t count = Least(kBlockRows, p.rows - first);
    float sums[kFewColumns][kBlockRows], results[kBlockRows * kFewColumns];
    for (int64_t done = 0; done < count; done += kLanes) {
      const float* rows[kLanes];
      OL_UNROLL for (int r = 0; r < kLanes; ++r) {
        const int64_t row = first + Least(done + r, count - 1);
        rows[r] = p.row_starts ? p.row_starts[row] : p.a + row * p.a_step;
      }
      for (int j = 0; j < p.columns; ++j) {
        const Vec dots = DotRows(p, rows, transposed + j * column_floats);
        Store(sums[j] + done, Fma(p.scale ? dots * p.scale[j] : dots, p.alpha, p.bias ? p.bias[j] : 0));
      }
    }
    for (int j = 0; j < p.columns; ++j) {
      for (int64_t r = 0; r < count; ++r) {
        float value = sums[j][r];
        if (p.accumulate) value += p.c[(first + r) * p.c_step + j];
        if (p.addend) value += p.addend[(first + r) * p.addend_step + j];
        results[r * p.columns + j] = value;
      }
    }
    p.activation.ApplyToRows(results, count, p.columns, p.columns);
    for (int j = 0; j < p.columns; ++j) {
      for (int64_t r = 0; r < count; ++r) p.c[(first + r) * p.c_step + j] = results[r * p.columns + j];
    }
  }
}

}  // namespace onnx_light_cpu::OL_TARGET
