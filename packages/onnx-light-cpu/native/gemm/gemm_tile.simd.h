// What the tiles of a PanelProduct share, whatever the type of the weights: sizes, prefetching, the epilogue.
#pragma once

#include "gemm/gemm.simd.h"
#include "gemm/prefetch.simd.h"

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

template <int kRows, int kVectors>
OL_INLINE void Clear(Vec (&sums)[kRows][kVectors]) {
  OL_UNROLL for (int r = 0; r < kRows; ++r) {
    OL_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = Vec{};
  }
}

template <int kRows, int kVectors>
OL_INLINE void PrefetchResult(const PanelProduct& p, int64_t first) {
  const auto fetch = [first](const float* start, int64_t step) OL_LAMBDA {
    const float* row = start + first * step;
    OL_UNROLL for (int r = 0; r < kRows; ++r, row += step) {
      OL_UNROLL for (int j = 0; j < kVectors * kLanes; j += 16) __builtin_prefetch(row + j);
      __asm__("" : "+r"(row));  // or the addresses are all kept, on the stack, for the epilogue
    }
  };
  fetch(p.c, p.c_step);
  if (p.addend) fetch(p.addend, p.addend_step);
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

// The epilogue: it scales the sums, adds the bias and the addend, applies the activation and stores the
// result.
template <int kRows, int kVectors>
OL_INLINE void Finish(const PanelProduct& p, int64_t first, Vec (&sums)[kRows][kVectors]) {
  const auto each = [&](const auto& action) OL_LAMBDA {
    OL_UNROLL for (int r = 0; r < kRows; ++r) {
      OL_UNROLL for (int v = 0; v < kVectors; ++v) action(sums[r][v], r, v * kLanes);
    }
  };
  Vec spilled[kRows][kPanelVectors];
  const auto spill = [&]() OL_LAMBDA {
    if constexpr (kVectors < kPanelVectors) Clear(spilled);
    each([&](Vec& sum, int r, int j) OL_LAMBDA { spilled[r][j / kLanes] = sum; });
    return reinterpret_cast<float*>(spilled);
  };
  if (p.columns != kVectors * kLanes) return FinishPartial(p, first, kRows, spill());

  const int64_t c_step = p.c_step, addend_step = p.addend_step;
  float* c = p.c + first * c_step;
  const Vec alpha = Splat(p.alpha);
  if (const float* scale = p.scale) each([&](Vec& sum, int, int j) OL_LAMBDA { sum *= Load(scale + j); });
  if (const float* bias = p.bias) {
    each([&](Vec& sum, int, int j) OL_LAMBDA { sum = Fma(sum, alpha, Load(bias + j)); });
  } else if (p.alpha != 1) {
    each([&](Vec& sum, int, int) OL_LAMBDA { sum *= alpha; });
  }
  if (p.accumulate) each([&](Vec& sum, int r, int j) OL_LAMBDA { sum += Load(c + r * c_step + j); });
  if (p.addend) {
    const float* addend = p.addend + first * addend_step;
    each([&](Vec& sum, int r, int j) OL_LAMBDA { sum += Load(addend + r * addend_step + j); });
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
    float* values = spill();
    p.activation.Apply(values, values, kRows * kPanelVectors * kLanes);
    each([&](Vec& sum, int r, int j) OL_LAMBDA { sum = spilled[r][j / kLanes]; });
  }
  each([&](Vec& sum, int r, int j) OL_LAMBDA { Store(c + r * c_step + j, sum); });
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
  const int64_t count = (p.rows + kTileRows - 1) / kTileRows, all = count * prefetches;
  PrefetchCursor cursor{reinterpret_cast<uintptr_t>(p.b), 0};
  if (p.upcoming && all > 0) {
    const auto step = static_cast<float>(p.upcoming_bytes) / static_cast<float>(all);
    cursor = {reinterpret_cast<uintptr_t>(p.upcoming),
              step < kCacheLine ? static_cast<int64_t>(step + 0.99f) : kCacheLine};
  }
  for (int64_t first = 0, left = count; left > 0; --left) {
    const int64_t height = TileHeight(p.rows - first, left);
    tiles[height - 1](p, first, cursor);
    first += height;
  }
}

}  // namespace onnx_light_cpu::OL_TARGET
