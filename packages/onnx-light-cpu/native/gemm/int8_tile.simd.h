// The registers and the steps of an 8-bit product's tile, whatever instruction multiplies.
#pragma once

#include "gemm/int8.simd.h"
#include "gemm/prefetch.simd.h"
#include "simd/int8_vec.h"

namespace onnx_light_cpu::OL_TARGET {

// Twelve sums, 2 vectors of B, 1 of A and 1 product fill 16 registers. Wider panels than 32 columns would be
// mostly padding in the narrow layers of a convolutional network.
constexpr int kTileRows = kInt8TileRows, kVectors = kLanes == 4 && kRegisters == 32 ? 4 : 2;
constexpr int kVectorBytes = 4 * kLanes, kStepBytes = kVectors * kVectorBytes;

OL_INLINE Shorts EvenUnsigned(UVec x) { return (Shorts)x & 0xFF; }
OL_INLINE Shorts OddUnsigned(UVec x) { return (Shorts)((UShorts)x >> 8); }
OL_INLINE Shorts EvenSigned(UVec x) { return (Shorts)((UShorts)x << 8) >> 8; }
OL_INLINE Shorts OddSigned(UVec x) { return (Shorts)x >> 8; }

#define OL_EACH_SUM OL_UNROLL for (int r = 0; r < kRows; ++r) OL_UNROLL for (int v = 0; v < kVectors; ++v)

OL_INLINE UVec All(UVec bytes) { return bytes; }
template <auto kWiden>
OL_INLINE UVec As(UVec bytes) {
  return (UVec)kWiden(bytes);
}

// The sums of some rows of A and one panel.
template <int kRows>
struct Int8Tile {
  OL_INLINE Int8Tile(const Int8PanelProduct& p, int64_t first)
      : b(p.b.weights), totals(p.sums + first * kStripColumns) {
    OL_UNROLL for (int r = 0; r < kRows; ++r) {
      const uint8_t* row = p.a.data + (first + r) * p.a.step;
      __asm__("" : "+r"(row));  // one index then serves all rows
      a[r] = row;
    }
  }

  // Multiplies the bytes from `k` on by their weights, or the parts of both that are picked.
  template <auto kAdd, auto kPickA = All, auto kPickB = All>
  OL_INLINE void Step(int64_t k) {
    UVec weights[kVectors];
    OL_UNROLL for (int v = 0; v < kVectors; ++v) {
      weights[v] = kPickB(Read<UVec>(b + k * (kStepBytes / kStepDepth) + v * kVectorBytes));
    }
    OL_UNROLL for (int r = 0; r < kRows; ++r) {
      const UVec bytes = kPickA(Read<uint32_t>(a[r] + k) + UVec{});
      OL_UNROLL for (int v = 0; v < kVectors; ++v) kAdd(sums[r][v], bytes, weights[v]);
    }
  }

  OL_INLINE void Load(const int32_t* from, int64_t step) {
    OL_EACH_SUM sums[r][v] = Read<UVec>(from + r * step + v * kLanes);
  }
  OL_INLINE void Store() { OL_EACH_SUM Write(totals + r * kStripColumns + v * kLanes, sums[r][v]); }

  const uint8_t* a[kRows];
  const int8_t* b;
  int32_t* totals;
  UVec sums[kRows][kVectors];
};

}  // namespace onnx_light_cpu::OL_TARGET
