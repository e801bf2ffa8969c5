// The registers and the steps of an 8-bit product's tile, whatever instruction multiplies.
#pragma once

#include "gemm/int8/int8.simd.h"
#include "gemm/prefetch.simd.h"
#include "simd/int8_vec.h"
#include "simd/keep_in_register.h"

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
      KeepInRegister(row);  // One index then serves all rows.
      a[r] = row;
    }
  }

  // A place in the depth: the bytes of A from `k` on, and their weights.
  struct Place {
    int64_t k;
    const int8_t* weights;

    OL_INLINE Place After(int64_t steps) const {
      return {k + steps * kStepDepth, weights + steps * kStepBytes};
    }
  };
  OL_INLINE Place At(int64_t k) const { return {k, b + k * (kStepBytes / kStepDepth)}; }

  // Calls add(sums, bytes, weights) for each row, with the bytes of one step, or the parts that are picked.
  template <auto kPickA, auto kPickB, class Add>
  OL_INLINE void ForEachRow(Place place, const Add& add) {
    UVec weights[kVectors];
    OL_UNROLL for (int v = 0; v < kVectors; ++v) {
      weights[v] = kPickB(Read<UVec>(place.weights + v * kVectorBytes));
    }
    OL_UNROLL for (int r = 0; r < kRows; ++r)
        add(sums[r], kPickA(Read<uint32_t>(a[r] + place.k) + UVec{}), weights);
  }

  // One step, where one operation multiplies and adds.
  template <auto kAdd>
  OL_INLINE void Step(Place place) {
    ForEachRow<All, All>(place, [](UVec* row, UVec bytes, const UVec* weights) OL_LAMBDA {
      OL_UNROLL for (int v = 0; v < kVectors; ++v) kAdd(row[v], bytes, weights[v]);
    });
  }

  // One step in two operations. A row's multiplications come before its additions, which the processor's
  // schedulers then share out better.
  template <auto kMultiply, auto kAdd, auto kPickA = All, auto kPickB = All>
  OL_INLINE void StagedStep(Place place) {
    ForEachRow<kPickA, kPickB>(place, [](UVec* row, UVec bytes, const UVec* weights) OL_LAMBDA {
      UVec products[kVectors];
      OL_UNROLL for (int v = 0; v < kVectors; ++v) products[v] = kMultiply(bytes, weights[v]);
      OL_UNROLL for (int v = 0; v < kVectors; ++v) kAdd(row[v], products[v]);
    });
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
