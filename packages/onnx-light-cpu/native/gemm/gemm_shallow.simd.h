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

template <Activation::Kind kKind, int kVectors>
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
    SumTile<Storage::kFloat32>(p, first, sums, []() OL_LAMBDA {});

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

template <int kVectors = kPanelVectors>
OL_INLINE void MultiplyShallow(const PanelProduct& p) {
  if constexpr (kVectors > 1) {
    if (p.columns < kVectors * kLanes) return MultiplyShallow<kVectors - 1>(p);
  }
  if (p.activation.kind == Activation::kIdentity) return ShallowTiles<Activation::kIdentity, kVectors>(p);
  if (p.activation.kind == Activation::kRelu) return ShallowTiles<Activation::kRelu, kVectors>(p);
  if (p.activation.kind == Activation::kClip) return ShallowTiles<Activation::kClip, kVectors>(p);
  ShallowTiles<Activation::kOther, kVectors>(p);
}

}  // namespace onnx_light_cpu::OL_TARGET
