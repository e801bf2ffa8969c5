// Products of little depth, such as the stem and the expansions of a mobile network. Starting and finishing a
// general tile would cost them half as much as its sums, so this loop settles those choices once for all
// tiles. Its results have the same bits as a general tile's.
#pragma once

#include "gemm/gemm_tile.simd.h"

namespace onnx_light_cpu::OL_TARGET {

OL_INLINE bool IsShallow(const PanelProduct& p) {
  constexpr int64_t kMostDepth = 128;
  const bool has_simple_epilogue =
      p.alpha == 1 && !p.scale && !p.accumulate && p.activation.kind != Activation::kPRelu;
  // Bare sums, as inside Winograd's convolution, gain nothing here.
  if (!p.bias && p.activation.kind == Activation::kIdentity) return false;
  return p.segments * p.depth <= kMostDepth && p.rows >= 2 * kTileRows && p.columns % kLanes == 0 &&
         p.storage == Storage::kFloat32 && has_simple_epilogue;
}

constexpr int kPointwiseSteps = 8;  // Networks round their numbers of channels to a multiple of this.

// Says whether SumPointwiseTile can take the product, as it can that of most 1 x 1 convolutions.
OL_INLINE bool IsPointwise(const PanelProduct& p) {
  const bool is_a_matrix = p.segments == 1 && !p.row_starts;
  return is_a_matrix && p.b_step == kPanelWidth && p.depth > 0 && p.depth % kPointwiseSteps == 0;
}

// Does what SumTile does, without its loops over segments and over the last few steps.
template <int kVectors>
OL_INLINE void SumPointwiseTile(const PanelProduct& p, int64_t first, Vec (&sums)[kTileRows][kVectors]) {
  static_assert(ChainsFor(kTileRows * kVectors) == 1, "The terms must be added in SumTile's order.");
  const float* a[kTileRows];
  RowStarts(p, first, p.segment_offsets[0], a);
  Clear(sums);
  const float* b = p.b;
  int64_t k = 0;
  do {
    OL_UNROLL for (int i = 0; i < kPointwiseSteps; ++i, b += kPanelWidth)
        Step<Storage::kFloat32>(a, k + i, b, sums);
    k += kPointwiseSteps;
  } while (k < p.depth);
}

template <Activation::Kind kKind, int kVectors>
OL_INLINE void Activate(const Activation& activation, Vec (&sums)[kTileRows][kVectors]) {
  if constexpr (kKind == Activation::kOther) ActivateInMemory(activation, sums);
  OL_UNROLL for (int r = 0; r < kTileRows; ++r) {
    OL_UNROLL for (int v = 0; v < kVectors; ++v) {
      if constexpr (kKind == Activation::kRelu) sums[r][v] = Greater(Vec{}, sums[r][v]);
      if constexpr (kKind == Activation::kClip)
        sums[r][v] = Clamp(sums[r][v], activation.alpha, activation.beta);
    }
  }
}

template <Activation::Kind kKind, int kVectors, bool kIsPointwise>
__attribute__((noinline)) void ShallowTiles(const PanelProduct& p) {
  const int64_t tiles = (p.rows + kTileRows - 1) / kTileRows;
  const int64_t fetches =
      p.upcoming ? Least(p.upcoming_bytes / kCacheLine / tiles + 1, p.segments * p.depth / 2) : 0;
  PrefetchCursor cursor{reinterpret_cast<uintptr_t>(p.upcoming), kCacheLine};

  for (int64_t next = 0; next < p.rows; next += kTileRows) {
    const int64_t first = Least(next, p.rows - kTileRows);  // The last tile may overlap the one before it.
#pragma GCC unroll 1
    for (int64_t i = 0; i < fetches; ++i) cursor.Fetch();
    Vec sums[kTileRows][kVectors];
    if constexpr (kIsPointwise) {
      SumPointwiseTile(p, first, sums);
    } else {
      SumTile<Storage::kFloat32>(p, first, sums, []() OL_LAMBDA {});
    }

    OL_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Vec bias = p.bias ? Load(p.bias + v * kLanes) : Splat(-0.0f);
      OL_UNROLL for (int r = 0; r < kTileRows; ++r) sums[r][v] += bias;
    }
    if (p.addend) {
      const float* row = p.addend + first * p.addend_step;
      OL_UNROLL for (int r = 0; r < kTileRows; ++r, row += p.addend_step) {
        OL_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] += Load(row + v * kLanes);
      }
    }
    Activate<kKind>(p.activation, sums);
    const int64_t c_step = p.c_step;
    float* row = p.c + first * c_step;
    OL_UNROLL for (int r = 0; r < kTileRows; ++r, row += c_step) {
      if (first + r < next) continue;  // That row is done, and its addend may have been overwritten.
      PrefetchForWriting<kVectors * kLanes>(row, kTileRows * c_step);  // for the next tile
      OL_UNROLL for (int v = 0; v < kVectors; ++v) Store(row + v * kLanes, sums[r][v]);
    }
  }
}

template <int kVectors, bool kIsPointwise>
OL_INLINE void ShallowTilesByActivation(const PanelProduct& p) {
  switch (p.activation.kind) {
    case Activation::kIdentity:
      return ShallowTiles<Activation::kIdentity, kVectors, kIsPointwise>(p);
    case Activation::kRelu:
      return ShallowTiles<Activation::kRelu, kVectors, kIsPointwise>(p);
    case Activation::kClip:
      return ShallowTiles<Activation::kClip, kVectors, kIsPointwise>(p);
    default:
      return ShallowTiles<Activation::kOther, kVectors, kIsPointwise>(p);
  }
}

template <int kVectors = kPanelVectors>
OL_INLINE void MultiplyShallow(const PanelProduct& p) {
  if constexpr (kVectors > 1) {
    if (p.columns < kVectors * kLanes) return MultiplyShallow<kVectors - 1>(p);
    if (IsPointwise(p)) return ShallowTilesByActivation<kVectors, /*kIsPointwise=*/true>(p);
  }
  ShallowTilesByActivation<kVectors, /*kIsPointwise=*/false>(p);
}

}  // namespace onnx_light_cpu::OL_TARGET
