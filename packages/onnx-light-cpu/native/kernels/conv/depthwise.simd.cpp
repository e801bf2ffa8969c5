#include "kernels/conv/depthwise.simd.h"

#include "kernels/conv/window.simd.h"
#include "simd/keep_in_register.h"

namespace onnx_light_cpu::OL_TARGET {
namespace {

// Longer sums are blocked. This is the depth that a matrix product also sums in one go.
constexpr int64_t kMostFloatTaps = 768;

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
          KeepInRegister(row);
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

// Runs Slide and returns true, if the taps come in such rows and the stride is 1 or 2.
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
  auto slide = strided ? Slide<kAcross, 2, 6> : Slide<kAcross, 1, 6>;
  if (run.pixels == 5) slide = strided ? Slide<kAcross, 2, 5> : Slide<kAcross, 1, 5>;
  slide(run, weights, weight_offsets, bias);
  return true;
}

struct WeightedSum {
  const float* weights;
  const int64_t* offsets;
  const float* bias;

  OL_INLINE Vec Start(int64_t c, int64_t n) const { return bias ? LoadUpTo(bias + c, n) : Vec{}; }
  OL_INLINE Vec Take(Vec total, Vec x, int64_t tap, int64_t c, int64_t n) const {
    return Fma(x, LoadUpTo(weights + offsets[tap] + c, n), total);
  }
  OL_INLINE Vec Finish(Vec total) const { return total; }
};

void Depthwise(const WindowRun& run, const float* weights, const int64_t* weight_offsets, const float* bias) {
  const WeightedSum sum{weights, weight_offsets, bias};
  if (run.taps > kMostFloatTaps) return SumLongWindows(run, sum, 1);
  if (TrySliding<3>(run, weights, weight_offsets, bias) ||
      TrySliding<5>(run, weights, weight_offsets, bias) ||
      TrySliding<7>(run, weights, weight_offsets, bias)) {
    return;
  }
  ReduceWindows(run, sum);
}

// Adds up kCount vectors, moving lane c of sums[d] to lane c ^ d.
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
  // A block of pixels stays in the first-level cache while the vectors of channels take their turns.
  constexpr int64_t kBlockFloats = 1024, kLeastBlockPixels = 4;
  const int64_t block = (kBlockFloats / run.x_step + kLeastBlockPixels) / kPixels * kPixels + kPixels;
  for (int64_t first = 0; first < run.pixels; first += block) {
    const int64_t last = Least(run.pixels, first + block);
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

}  // namespace

extern const DepthwiseTable kDepthwiseLoops = {Depthwise, NarrowGroups<>};

}  // namespace onnx_light_cpu::OL_TARGET
