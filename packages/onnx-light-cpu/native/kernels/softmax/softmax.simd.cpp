#include "kernels/softmax/softmax.simd.h"

#include <onnx_light_cpu/simd/loops.h>
#include <onnx_light_cpu/simd/vec_math.h>

namespace onnx_light_cpu::OL_TARGET {
namespace {

float Largest(const float* x, int64_t count) {
  Vec peaks[4] = {Splat(-kInfinity), Splat(-kInfinity), Splat(-kInfinity), Splat(-kInfinity)};
  int64_t i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    OL_UNROLL for (int w = 0; w < 4; ++w) peaks[w] = Greater(Load(x + i + w * kLanes), peaks[w]);
  }
  for (; i < count; i += kLanes) {
    peaks[0] = FirstLanes(count - i) ? Greater(LoadUpTo(x + i, count - i), peaks[0]) : peaks[0];
  }
  const Vec peak = Greater(Greater(peaks[0], peaks[1]), Greater(peaks[2], peaks[3]));
  return Across(peak, [](Vec a, Vec b) OL_LAMBDA { return Greater(a, b); });
}

float Exponentials(const float* x, float* y, int64_t count, float peak) {
  return static_cast<float>(BlockedSum<2>(count, [=](int64_t i, int64_t n) OL_LAMBDA {
    const Vec value = ExpOfNegative(LoadUpTo(x + i, n) - peak);
    StoreUpTo(y + i, value, n);
    return value;
  }));
}

// A largest value's exponential is exactly 1. Those are counted apart from the other terms, or a
// log-probability near 0 would lose its digits.
OL_INLINE Vec BelowPeak(Vec shifted) { return shifted == 0.0f ? Vec{} : ExpOfNegative(shifted); }
OL_INLINE Vec AtPeak(Vec shifted) { return shifted == 0.0f ? Splat(1) : Vec{}; }

void SoftmaxRows(const float* x, float* y, int64_t rows, int64_t length, bool logarithm) {
  for (; rows > 0; --rows, x += length, y += length) {
    const float peak = Largest(x, length);
    if (logarithm) {
      const auto shifted = [=](int64_t i, int64_t n) OL_LAMBDA { return LoadUpTo(x + i, n) - peak; };
      const double rest =
          BlockedSum<1>(length, [&](int64_t i, int64_t n) OL_LAMBDA { return BelowPeak(shifted(i, n)); });
      const double ties =
          BlockedSum<1>(length, [&](int64_t i, int64_t n) OL_LAMBDA { return AtPeak(shifted(i, n)); });
      const auto total = static_cast<float>(__builtin_log1p(rest + (ties - 1)));
      Generate(y, length, [&](int64_t i, int64_t n) OL_LAMBDA { return shifted(i, n) - total; });
    } else if (length <= 2 * kLanes) {
      // A short row stays in registers, because a partial store is slow to read back.
      const int64_t first = Least(length, kLanes), second = length - first;
      const Vec low = FirstLanes(first) ? ExpOfNegative(LoadUpTo(x, first) - peak) : Vec{};
      const Vec high = FirstLanes(second) ? ExpOfNegative(LoadUpTo(x + first, second) - peak) : Vec{};
      const float scale = 1 / Sum(low + high);
      StoreUpTo(y, low * scale, first);
      if (second) StoreUpTo(y + first, high * scale, second);
    } else {
      const float scale = 1 / Exponentials(x, y, length, peak);
      Generate(y, length, [=](int64_t i, int64_t n) OL_LAMBDA { return LoadUpTo(y + i, n) * scale; });
    }
  }
}

void SoftmaxColumns(const float* x, float* y, int64_t length, int64_t step, int64_t width, bool logarithm) {
  for (int64_t j = 0; j < width; j += kLanes) {
    const auto at = [&](int64_t i) OL_LAMBDA { return LoadUpTo(x + i * step + j, width - j); };
    Vec peak = Splat(-kInfinity), rest{}, compensation{}, ties = Splat(-1);
    for (int64_t i = 0; i < length; ++i) peak = Greater(at(i), peak);
    // Kahan's summation keeps a long column from drifting.
    for (int64_t i = 0; i < length; ++i) {
      const Vec term = BelowPeak(at(i) - peak) - compensation, sum = rest + term;
      compensation = sum - rest - term;
      rest = sum;
      ties += AtPeak(at(i) - peak);
    }
    const Vec total = logarithm ? LogOnePlus(rest + ties) : 1.0f / (rest + ties + 1.0f);
    for (int64_t i = 0; i < length; ++i) {
      const Vec shifted = at(i) - peak;
      StoreUpTo(y + i * step + j, logarithm ? shifted - total : ExpOfNegative(shifted) * total, width - j);
    }
  }
}

}  // namespace

extern const SoftmaxTable kSoftmaxLoops = {SoftmaxRows, SoftmaxColumns, Largest, Exponentials};

}  // namespace onnx_light_cpu::OL_TARGET
