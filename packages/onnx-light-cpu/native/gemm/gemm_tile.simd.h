// What the tiles of a PanelProduct share, whatever the type of the weights: sizes, prefetching, the epilogue.
#pragma once

#include "gemm/gemm.simd.h"
#include "gemm/prefetch.simd.h"
#include "simd/bfloat16.h"
#include "simd/half.h"
#include "simd/keep_in_register.h"

namespace onnx_light_cpu::OL_TARGET {

// A tile of 6 x 2 vectors of sums, with 2 vectors of B and 1 of A, fits 16 registers; 6 x 4 fits 32. Six rows
// are also as many pointers into A as x86 has registers for.
constexpr int kTileRows = 6, kPanelVectors = kRegisters / 8;
constexpr int kPanelWidth = kPanelVectors * kLanes;
static_assert(kPanelWidth <= kWidestPanel);
constexpr int kStepsPerPrefetch = kLanes == 16 ? 1 : 2;

template <int kRows>
OL_INLINE void RowStarts(const PanelProduct& p, int64_t first, int64_t offset, const float* (&rows)[kRows]) {
  __asm__ volatile("" : "+r"(first));  // cheaper to work out for each segment than to keep on the stack
  if (p.row_starts) {
    OL_UNROLL for (int r = 0; r < kRows; ++r) rows[r] = p.row_starts[first + r] + offset;
  } else {
    OL_UNROLL for (int r = 0; r < kRows; ++r) rows[r] =
        r ? rows[r - 1] + p.a_step : p.a + first * p.a_step + offset;
  }
}

// Computes sum += a * b in the sum's own register. Left to itself, GCC reorders a tile's steps until it
// spills.
OL_INLINE void Accumulate(Vec& sum, Vec a, Vec b) {
#if defined(OL_AVX2) || defined(OL_AVX512)
  __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
  sum = Fma(a, b, sum);
#endif
}

// One step of a tile: A is read where it lies, a value at a time, so it is never packed.
template <Storage kStorage, int kRows, int kVectors>
OL_INLINE void Step(const float* const* a, int64_t k, const float* b, Vec (&sums)[kRows][kVectors]) {
  Vec row[kVectors];
  OL_UNROLL for (int v = 0; v < kVectors; ++v) row[v] =
      kStorage == Storage::kFloat16 ? LoadHalves(reinterpret_cast<const uint16_t*>(b) + v * kLanes)
                                    : Load(b + v * kLanes);
  OL_UNROLL for (int r = 0; r < kRows; ++r) {
    if constexpr (kStorage == Storage::kBfloat16) {
      uint32_t pair;
      __builtin_memcpy(&pair, a[r] + k, 4);
      OL_UNROLL for (int v = 0; v < kVectors; ++v) AccumulatePairs(sums[r][v], UVec{} + pair, (UVec)row[v]);
    } else {
      const Vec factor = Splat(a[r][k]);
      OL_UNROLL for (int v = 0; v < kVectors; ++v) Accumulate(sums[r][v], factor, row[v]);
    }
  }
}

template <int kRows, int kVectors>
OL_INLINE void Clear(Vec (&sums)[kRows][kVectors]) {
  OL_UNROLL for (int r = 0; r < kRows; ++r) {
    OL_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = Vec{};
  }
}

// Eight sums must be in flight to hide the latency of an FMA, so a small tile sums several steps side by
// side.
constexpr int ChainsFor(int sums) { return sums <= 2 ? 4 : sums <= 6 ? 2 : 1; }

// Computes a tile's sums, and calls `fetch` after every kStepsPerPrefetch steps.
template <Storage kStorage, int kRows, int kVectors, class Fetch>
OL_INLINE void SumTile(const PanelProduct& p, int64_t first, Vec (&sums)[kRows][kVectors],
                       const Fetch& fetch) {
  constexpr int kChains = ChainsFor(kRows * kVectors);
  Vec chains[kChains][kRows][kVectors];
  OL_UNROLL for (int c = 0; c < kChains; ++c) Clear(chains[c]);
  const float* b = p.b;
  const int64_t b_step = p.b_step, depth = p.depth;
  for (int64_t segment = 0; segment < p.segments; ++segment) {
    const float* a[kRows];
    RowStarts(p, first, p.segment_offsets[segment], a);
    int64_t k = 0;
    for (; k + 4 <= depth; k += 4) {
      OL_UNROLL for (int i = 0; i < 4; ++i, b += b_step) {
        Step<kStorage>(a, k + i, b, chains[i % kChains]);
        if (i % kStepsPerPrefetch == 0) fetch();
      }
    }
#pragma GCC unroll 1
    for (; k < depth; ++k, b += b_step) Step<kStorage>(a, k, b, chains[0]);
  }
  OL_UNROLL for (int r = 0; r < kRows; ++r) {
    OL_UNROLL for (int v = 0; v < kVectors; ++v) {
      sums[r][v] = chains[0][r][v];
      OL_UNROLL for (int c = 1; c < kChains; ++c) sums[r][v] += chains[c][r][v];
    }
  }
}

template <int kRows, int kVectors>
OL_INLINE void PrefetchResult(const PanelProduct& p, int64_t first) {
  const float* row = p.c + first * p.c_step;
  OL_UNROLL for (int r = 0; r < kRows; ++r, row += p.c_step) {
    PrefetchForWriting<kVectors * kLanes>(row, 0);
    KeepInRegister(row);
  }
  if (!p.addend || p.addend == p.c) return;
  row = p.addend + first * p.addend_step;
  OL_UNROLL for (int r = 0; r < kRows; ++r, row += p.addend_step) {
    OL_UNROLL for (int j = 0; j < kVectors * kLanes; j += kCacheLine / sizeof(float))
        __builtin_prefetch(row + j);
    KeepInRegister(row);
  }
}

// The epilogue of a partial panel. Its sums are in memory, kPanelWidth to a row.
inline __attribute__((noinline)) void FinishPartial(const PanelProduct& p, int64_t first, int rows,
                                                    float* sums) {
  for (int r = 0; r < rows; ++r) {
    for (int j = 0; j < p.columns; j += kLanes) {
      const int64_t row = first + r, count = p.columns - j;
      Vec value = Load(sums + r * kPanelWidth + j);
      if (p.scale) value *= LoadUpTo(p.scale + j, count);
      value = Fma(value, p.alpha, p.bias ? LoadUpTo(p.bias + j, count) : Vec{});
      if (p.accumulate) value += LoadUpTo(p.c + row * p.c_step + j, count);
      if (p.addend) value += LoadUpTo(p.addend + row * p.addend_step + j, count);
      Store(sums + r * kPanelWidth + j, value);
    }
  }
  p.activation.ApplyToRows(sums, rows, p.columns, kPanelWidth);
  for (int r = 0; r < rows; ++r) {
    for (int j = 0; j < p.columns; j += kLanes) {
      StoreUpTo(p.c + (first + r) * p.c_step + j, Load(sums + r * kPanelWidth + j), p.columns - j);
    }
  }
}

// The rows of a tile that lie one after another.
struct ConsecutiveRows {
  int64_t first;
  OL_INLINE int64_t operator[](int r) const { return first + r; }
};

// Writes the sums to memory, kPanelWidth to a row.
template <int kRows, int kVectors>
OL_INLINE float* Spill(const Vec (&sums)[kRows][kVectors], Vec (&spilled)[kRows][kPanelVectors]) {
  if constexpr (kVectors < kPanelVectors) Clear(spilled);
  OL_UNROLL for (int r = 0; r < kRows; ++r) {
    OL_UNROLL for (int v = 0; v < kVectors; ++v) spilled[r][v] = sums[r][v];
  }
  return reinterpret_cast<float*>(spilled);
}

// Applies an activation that only a loop over memory can compute.
template <int kRows, int kVectors>
OL_INLINE void ActivateInMemory(const Activation& activation, Vec (&sums)[kRows][kVectors]) {
  alignas(Vec) float values[kRows * kVectors * kLanes];
  OL_UNROLL for (int r = 0; r < kRows; ++r) {
    OL_UNROLL for (int v = 0; v < kVectors; ++v) Store(values + (r * kVectors + v) * kLanes, sums[r][v]);
  }
  activation.Apply(values, values, kRows * kVectors * kLanes);
  OL_UNROLL for (int r = 0; r < kRows; ++r) {
    OL_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = Load(values + (r * kVectors + v) * kLanes);
  }
}

// The epilogue of whole vectors: it scales the sums, adds the bias and the addend, applies the activation and
// stores the result. Row r of the sums is row rows[r] of the product.
template <int kRows, int kVectors, class Rows>
OL_INLINE void FinishWhole(const PanelProduct& p, const Rows rows, Vec (&sums)[kRows][kVectors]) {
  const auto each = [&](const auto& action) OL_LAMBDA {
    OL_UNROLL for (int r = 0; r < kRows; ++r) {
      OL_UNROLL for (int v = 0; v < kVectors; ++v) action(sums[r][v], r, v * kLanes);
    }
  };
  const int64_t c_step = p.c_step, addend_step = p.addend_step;
  float* c = p.c;
  const Vec alpha = Splat(p.alpha);
  if (const float* scale = p.scale) each([&](Vec& sum, int, int j) OL_LAMBDA { sum *= Load(scale + j); });
  if (const float* bias = p.bias) {
    each([&](Vec& sum, int, int j) OL_LAMBDA { sum = Fma(sum, alpha, Load(bias + j)); });
  } else if (p.alpha != 1) {
    each([&](Vec& sum, int, int) OL_LAMBDA { sum *= alpha; });
  }
  if (p.accumulate) each([&](Vec& sum, int r, int j) OL_LAMBDA { sum += Load(c + rows[r] * c_step + j); });
  if (const float* addend = p.addend) {
    each([&](Vec& sum, int r, int j) OL_LAMBDA { sum += Load(addend + rows[r] * addend_step + j); });
  }
  if (p.activation.kind == Activation::kRelu) {
    each([&](Vec& sum, int, int) OL_LAMBDA { sum = Greater(Vec{}, sum); });
  } else if (p.activation.kind == Activation::kClip) {
    const float low = p.activation.alpha, high = p.activation.beta;
    each([&](Vec& sum, int, int) OL_LAMBDA { sum = Clamp(sum, low, high); });
  } else if (p.activation.kind == Activation::kPRelu) {
    const float* slopes = p.activation.slopes;
    each([&](Vec& sum, int, int j) OL_LAMBDA { sum = sum < 0.0f ? sum * Load(slopes + j) : sum; });
  } else if (p.activation.kind != Activation::kIdentity) {
    ActivateInMemory(p.activation, sums);
  }
  each([&](Vec& sum, int r, int j) OL_LAMBDA { Store(c + rows[r] * c_step + j, sum); });
}

template <int kRows, int kVectors>
OL_INLINE void Finish(const PanelProduct& p, int64_t first, Vec (&sums)[kRows][kVectors]) {
  if (p.columns == kVectors * kLanes) return FinishWhole(p, ConsecutiveRows{first}, sums);
  Vec spilled[kRows][kPanelVectors];
  FinishPartial(p, first, kRows, Spill(sums, spilled));
}

// Returns a cursor that covers what the next call will read in this many prefetches.
OL_INLINE PrefetchCursor CursorFor(const PanelProduct& p, int64_t prefetches) {
  if (!p.upcoming || prefetches == 0) return {reinterpret_cast<uintptr_t>(p.b), 0};
  const auto step = static_cast<float>(p.upcoming_bytes) / static_cast<float>(prefetches);
  return {reinterpret_cast<uintptr_t>(p.upcoming),
          step < kCacheLine ? static_cast<int64_t>(step + 0.99f) : kCacheLine};
}

using TileFunction = void (*)(const PanelProduct& p, int64_t first, PrefetchCursor& cursor);

// A low tile is slow, so the last three share their rows evenly.
OL_INLINE int64_t TileHeight(int64_t rows_left, int64_t tiles_left) {
  if (tiles_left > 3) return kTileRows;
  if (tiles_left == 3) return (rows_left + 2) / 3;
  return tiles_left == 2 ? (rows_left + 1) / 2 : rows_left;
}

// tiles[h - 1] computes a tile of h rows, and makes this many prefetches.
OL_INLINE void ForEachTile(const PanelProduct& p, const TileFunction* tiles, int64_t prefetches) {
  const int64_t count = (p.rows + kTileRows - 1) / kTileRows;
  PrefetchCursor cursor = CursorFor(p, count * prefetches);
  for (int64_t first = 0, left = count; left > 0; --left) {
    const int64_t height = TileHeight(p.rows - first, left);
    tiles[height - 1](p, first, cursor);
    first += height;
  }
}

}  // namespace onnx_light_cpu::OL_TARGET
