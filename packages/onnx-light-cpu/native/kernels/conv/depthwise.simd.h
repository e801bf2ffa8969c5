// Convolutions whose groups fit a vector: depthwise ones, and narrow groups.
#pragma once

#include "kernels/conv/window.simd.h"

namespace onnx_light_cpu::OL_TARGET {

// Where the taps come in rows of kAcross neighbours, each input is read once for all the pixels that use it.
template <int kAcross, int kStride, int kPixels>
void Slide(const WindowRun& run, const float* weights, const int64_t* weight_offsets, const float* bias) {
  const int64_t channels = run.channels, taps = run.taps;
  for (int64_t next = 0; next < run.pixels; next += kPixels) {
    const int64_t first = Least(next, run.pixels - kPixels);
    const float* x = run.x + first * run.x_step;
    float* y = run.y + first * channels;
    ForChannels(channels, [&](int64_t c, int64_t n) OL_LAMBDA {
      PrefetchGroup<kPixels>(x + run.offsets[taps - 1], kStride * channels, y, channels, c);
      Vec totals[kPixels];
      OL_UNROLL for (int p = 0; p < kPixels; ++p) totals[p] = bias ? LoadUpTo(bias + c, n) : Vec{};
      for (int64_t t = 0; t < taps; t += kAcross) {
        const float *row = x + run.offsets[t] + c, *own = weights + weight_offsets[t] + c;
        Vec factors[kAcross];
        OL_UNROLL for (int k = 0; k < kAcross; ++k) factors[k] = LoadUpTo(own + k * channels, n);
#pragma GCC unroll 32
        for (int j = 0; j < (kPixels - 1) * kStride + kAcross; ++j, row += channels) {
          const Vec value = LoadUpTo(row, n);
          __asm__("" : "+r"(row));  // or all the addresses are kept, on the stack
          OL_UNROLL for (int p = 0; p < kPixels; ++p) {
            const int k = j - p * kStride;
            if (k >= 0 && k < kAcross) totals[p] = Fma(value, factors[k], totals[p]);
          }
        }
      }
      OL_UNROLL for (int p = 0; p < kPixels; ++p) StoreUpTo(y + p * channels + c, totals[p], n);
    });
  }
}

template <int kAcross>
bool TrySliding(const WindowRun& run, const float* weights, const int64_t* weight_offsets,
                const float* bias) {
  const int64_t channels = run.channels;
  const bool strided = run.x_step == 2 * channels;
  if (run.pixels < 5 || run.taps == 0 || run.taps % kAcross || (run.x_step != channels && !strided))
    return false;
  for (int64_t t = 1; t < run.taps; ++t) {
    const bool next = run.offsets[t] == run.offsets[t - 1] + channels &&
                      weight_offsets[t] == weight_offsets[t - 1] + channels;
    if (t % kAcross && !next) return false;
  }
  const bool six = run.pixels > 5;
  (strided ? six ? Slide<kAcross, 2, 6> : Slide<kAcross, 2, 5>
   : six   ? Slide<kAcross, 1, 6>
           : Slide<kAcross, 1, 5>)(run, weights, weight_offsets, bias);
  return true;
}

inline void Depthwise(const WindowRun& run, const float* weights, const int64_t* weight_offsets,
                      const float* bias) {
  if (TrySliding<3>(run, weights, weight_offsets, bias) ||
      TrySliding<5>(run, weights, weight_offsets, bias) ||
      TrySliding<7>(run, weights, weight_offsets, bias)) {
    return;
  }
  Window(
      run, 1, [=](int64_t c, int64_t n) OL_LAMBDA { return bias ? LoadUpTo(bias + c, n) : Vec{}; },
      [=](int64_t t, int64_t c, int64_t n) OL_LAMBDA { return LoadUpTo(weights + weight_offsets[t] + c, n); },
      [](Vec total, Vec x, Vec weight) OL_LAMBDA { return Fma(x, weight, total); });
}

// Lane c of sums[d] belongs to lane c ^ d.
template <int kCount>
OL_INLINE Vec Gathered(const Vec* sums) {
  if constexpr (kCount == 1) {
    return sums[0];
  } else {
    return Gathered<kCount / 2>(sums) + Swapped<kCount / 2>(Gathered<kCount / 2>(sums + kCount / 2));
  }
}

// Each channel stays in its lane for all taps, with one sum for each filter of its group. Only the sums move.
template <int kWidth, int kPixels>
OL_INLINE void GroupPixels(const WindowRun& run, const float* x, const float* weights,
                           const int64_t* positions, Vec bias, float* y, int64_t count) {
  Vec sums[kPixels][kWidth] = {};
  for (int64_t t = 0; t < run.taps; ++t) {
    const float* tap = weights + positions[t] * (kWidth * kLanes);
    Vec values[kPixels];
    OL_UNROLL for (int p = 0; p < kPixels; ++p) values[p] =
        LoadUpTo(x + run.offsets[t] + p * run.x_step, count);
    OL_UNROLL for (int d = 0; d < kWidth; ++d) {
      const Vec weight = Load(tap + d * kLanes);
      OL_UNROLL for (int p = 0; p < kPixels; ++p) sums[p][d] = Fma(values[p], weight, sums[p][d]);
    }
  }
  OL_UNROLL for (int p = 0; p < kPixels; ++p)
      StoreUpTo(y + p * run.channels, Gathered<kWidth>(sums[p]) + bias, count);
}

template <int kWidth = kLanes>
void NarrowGroups(const WindowRun& run, int width, const float* weights, int64_t kernel_taps,
                  const int64_t* positions, const float* bias) {
  if constexpr (kWidth > 2) {
    if (width < kWidth) return NarrowGroups<kWidth / 2>(run, width, weights, kernel_taps, positions, bias);
  }
  constexpr int kPixels = (kRegisters - 1) / (kWidth + 1);
  // A stretch of pixels stays in the first-level cache while the vectors of channels take their turns.
  const int64_t stretch = (1024 / run.x_step + 4) / kPixels * kPixels + kPixels;
  for (int64_t first = 0; first < run.pixels; first += stretch) {
    const int64_t last = Least(run.pixels, first + stretch);
    ForChannels(run.channels, [&](int64_t c, int64_t n) OL_LAMBDA {
      const float* own = weights + c * kernel_taps * kWidth;
      const Vec offset = bias ? LoadUpTo(bias + c, n) : Vec{};
      const float* x = run.x + first * run.x_step + c;
      float* y = run.y + first * run.channels + c;
      int64_t left = last - first;
      for (; left >= kPixels; left -= kPixels, x += kPixels * run.x_step, y += kPixels * run.channels)
        GroupPixels<kWidth, kPixels>(run, x, own, positions, offset, y, n);
      for (; left > 0; --left, x += run.x_step, y += run.channels)
        GroupPixels<kWidth, 1>(run, x, own, positions, offset, y, n);
    });
  }
}

}  // namespace onnx_light_cpu::OL_TARGET
