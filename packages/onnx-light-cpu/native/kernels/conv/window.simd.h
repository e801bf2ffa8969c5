// Reduces the taps of a WindowRun, channel by channel. A Reduction has three functions on the vector of the
// `n` channels from `c` on: Start(c, n), Take(total, x, tap, c, n) and Finish(total).
#pragma once

#include <onnx_light_cpu/simd/vec.h>
#include "kernels/conv/window_run.h"

namespace onnx_light_cpu::OL_TARGET {

// Calls body(channel, count) for whole vectors with a constant count, then for the rest.
template <class Body>
OL_INLINE void ForChannels(int64_t channels, const Body& body) {
  int64_t c = 0;
  for (; c + kLanes <= channels; c += kLanes) body(c, kLanes);
  if (c < channels) body(c, channels - c);
}

// Prefetches the newest input row and the outputs of the next group of pixels. The processor's own prefetcher
// loses track among the taps.
template <int kPixels>
OL_INLINE void PrefetchGroup(const float* newest, int64_t step, const float* y, int64_t channels, int64_t c) {
  if (c % 16 != 0) return;  // once for each cache line
  OL_UNROLL for (int p = kPixels; p < 2 * kPixels; ++p) {
    __builtin_prefetch(newest + p * step + c);
    if (step > channels) __builtin_prefetch(newest + p * step - channels + c);
    __builtin_prefetch(y + p * channels + c);
  }
}

template <int kPixels, class Reduction>
OL_INLINE void ReducePixels(const WindowRun& run, int64_t first, const Reduction& reduction) {
  const int64_t channels = run.channels, step = run.x_step, taps = run.taps;
  const float* x = run.x + first * step;
  const float* newest = x + (taps > 0 ? run.offsets[taps - 1] : 0);
  float* y = run.y + first * channels;
  // A lone pixel takes several vectors at a time, or it would wait for each step.
  const auto take = [&](auto& totals, int64_t c, int64_t n) OL_LAMBDA {
    constexpr int kCount = sizeof totals / sizeof(Vec), kApart = kPixels == 1 ? kLanes : 0;
    const int64_t x_step = kPixels == 1 ? kLanes : step, y_step = kPixels == 1 ? kLanes : channels;
    OL_UNROLL for (int i = 0; i < kCount; ++i) totals[i] = reduction.Start(c + i * kApart, n);
    for (int64_t t = 0; t < taps; ++t) {
      const float* tap = x + run.offsets[t] + c;
      OL_UNROLL for (int i = 0; i < kCount; ++i) totals[i] =
          reduction.Take(totals[i], LoadUpTo(tap + i * x_step, n), t, c + i * kApart, n);
    }
    OL_UNROLL for (int i = 0; i < kCount; ++i) StoreUpTo(y + i * y_step + c, reduction.Finish(totals[i]), n);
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

template <class Reduction>
OL_INLINE void ReduceWindows(const WindowRun& run, const Reduction reduction) {
  constexpr int kGroup = 5;
  if (run.pixels < kGroup) {
    for (int64_t first = 0; first < run.pixels; ++first) ReducePixels<1>(run, first, reduction);
    return;
  }
  // The last group may overlap the one before it.
  for (int64_t first = 0; first < run.pixels; first += kGroup) {
    ReducePixels<kGroup>(run, Least(first, run.pixels - kGroup), reduction);
  }
}

// Does the same for a reduction that adds many taps: it sums short blocks in float and their totals in
// double, and divides by `divisor` in place of calling Finish.
template <class Reduction>
OL_INLINE void SumLongWindows(const WindowRun& run, const Reduction sum, double divisor) {
  constexpr int kChains = 4, kBlockTaps = 64;  // several chains hide the latency of an addition
  for (int64_t pixel = 0; pixel < run.pixels; ++pixel) {
    ForChannels(run.channels, [&](int64_t c, int64_t n) OL_LAMBDA {
      const float* x = run.x + pixel * run.x_step + c;
      const auto take = [&](Vec& total, int64_t t)
                            OL_LAMBDA { total = sum.Take(total, LoadUpTo(x + run.offsets[t], n), t, c, n); };
      double totals[kLanes] = {};
      for (int64_t t = 0; t < run.taps;) {
        Vec chains[kChains] = {t == 0 ? sum.Start(c, n) : Vec{}};
        const int64_t end = Least(run.taps, t + kBlockTaps);
        for (; t + kChains <= end; t += kChains) {
          OL_UNROLL for (int i = 0; i < kChains; ++i) take(chains[i], t + i);
        }
        for (; t < end; ++t) take(chains[0], t);
        const Vec block = (chains[0] + chains[1]) + (chains[2] + chains[3]);
        for (int i = 0; i < kLanes; ++i) totals[i] += block[i];
      }
      float* y = run.y + pixel * run.channels + c;
      for (int64_t i = 0; i < n; ++i) y[i] = static_cast<float>(totals[i] / divisor);
    });
  }
}

}  // namespace onnx_light_cpu::OL_TARGET
