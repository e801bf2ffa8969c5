// Folds the taps of a WindowRun, channel by channel.
#pragma once

#include "kernels/conv/conv.simd.h"
#include "simd/vec.h"

namespace onnx_light_cpu::OL_TARGET {

// Calls body(channel, count) for whole vectors with a constant count, then for the rest.
template <class Body>
OL_INLINE void ForChannels(int64_t channels, const Body& body) {
  int64_t c = 0;
  for (; c + kLanes <= channels; c += kLanes) body(c, kLanes);
  if (c < channels) body(c, channels - c);
}

// For the group of pixels after this one: its new row and its outputs. The processor's own prefetcher loses
// track among the taps.
template <int kPixels>
OL_INLINE void PrefetchGroup(const float* newest, int64_t step, const float* y, int64_t channels, int64_t c) {
  if (c % 16 != 0) return;
  OL_UNROLL for (int p = kPixels; p < 2 * kPixels; ++p) {
    __builtin_prefetch(newest + p * step + c);
    if (step > channels) __builtin_prefetch(newest + p * step - channels + c);
    __builtin_prefetch(y + p * channels + c);
  }
}

// fold(total, x, operand) takes in one tap; operand(t, channel, count) is shared by the pixels of a group.
template <int kPixels, class Start, class Operand, class Fold>
OL_INLINE void Pixels(const WindowRun& run, int64_t first, float scale, const Start& start,
                      const Operand& operand, const Fold& fold) {
  const int64_t channels = run.channels, step = run.x_step, taps = run.taps;
  const float* x = run.x + first * step;
  const float* newest = x + (taps > 0 ? run.offsets[taps - 1] : 0);
  float* y = run.y + first * channels;
  // A lone pixel takes several vectors at a time, or it would wait for each step.
  const auto take = [&](auto& totals, int64_t c, int64_t n) OL_LAMBDA {
    constexpr int kCount = sizeof totals / sizeof(Vec), kApart = kPixels == 1 ? kLanes : 0;
    const int64_t x_step = kPixels == 1 ? kLanes : step, y_step = kPixels == 1 ? kLanes : channels;
    OL_UNROLL for (int i = 0; i < kCount; ++i) totals[i] = start(c + i * kApart, n);
    for (int64_t t = 0; t < taps; ++t) {
      const float* tap = x + run.offsets[t] + c;
      OL_UNROLL for (int i = 0; i < kCount; ++i) totals[i] =
          fold(totals[i], LoadUpTo(tap + i * x_step, n), operand(t, c + i * kApart, n));
    }
    OL_UNROLL for (int i = 0; i < kCount; ++i) StoreUpTo(y + i * y_step + c, totals[i] * scale, n);
  };
  int64_t done = 0;
  for (Vec totals[6]; kPixels == 1 && done + 6 * kLanes <= channels; done += 6 * kLanes)
    take(totals, done, kLanes);
  ForChannels(channels - done, [&](int64_t c, int64_t n) OL_LAMBDA {
    if (kPixels > 1) PrefetchGroup<kPixels>(newest, step, y, channels, c);
    Vec totals[kPixels];
    take(totals, done + c, n);
  });
}

template <class... Functions>
OL_INLINE void Window(const WindowRun& run, float scale, const Functions&... functions) {
  constexpr int kGroup = 5;
  if (run.pixels < kGroup) {
    for (int64_t first = 0; first < run.pixels; ++first) Pixels<1>(run, first, scale, functions...);
    return;
  }
  // The last group may overlap the one before it.
  for (int64_t first = 0; first < run.pixels; first += kGroup) {
    Pixels<kGroup>(run, Least(first, run.pixels - kGroup), scale, functions...);
  }
}

}  // namespace onnx_light_cpu::OL_TARGET
