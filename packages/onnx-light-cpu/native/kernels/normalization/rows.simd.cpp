#include "kernels/normalization/rows.simd.h"

#include "simd/vec_math.h"

namespace onnx_light_cpu::OL_TARGET {
namespace {

constexpr int64_t kSumBlock = 2048;  // values summed in float before the total takes them, in double

// The sum of term(i, count), which gives the vector at i; `count` is kLanes, or what is left at the end.
template <int kWays, class Term>
OL_INLINE double BlockedSum(int64_t count, const Term& term) {
  double total = 0;
  for (int64_t i = 0; i < count;) {
    const int64_t end = Least(count, i + kSumBlock);
    Vec sums[kWays] = {};
    for (; i + kWays * kLanes <= end; i += kWays * kLanes) {
      OL_UNROLL for (int w = 0; w < kWays; ++w) sums[w] += term(i + w * kLanes, kLanes);
    }
    for (; i < end; i += kLanes) sums[0] += FirstLanes(end - i) ? term(i, end - i) : Vec{};
    OL_UNROLL for (int w = 1; w < kWays; ++w) sums[0] += sums[w];
    total += Sum(sums[0]);
  }
  return total;
}

template <class Function>
OL_INLINE void Fill(float* y, int64_t count, const Function& function) {
  int64_t i = 0;
#pragma GCC unroll 2
  for (; i + kLanes <= count; i += kLanes) Store(y + i, function(i, kLanes));
  if (i < count) StoreFirst(y + i, function(i, count - i), count - i);
}

double Total(const float* x, int64_t count) {
  return BlockedSum<4>(count, [=](int64_t i, int64_t n) OL_LAMBDA { return LoadUpTo(x + i, n); });
}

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

// The peaks' own 1s are counted apart from the other terms, or a log-probability near 0 would lose its
// digits.
OL_INLINE Vec BelowPeak(Vec shifted) { return shifted == 0.0f ? Vec{} : ExpOfNegative(shifted); }
OL_INLINE Vec AtPeak(Vec shifted) { return shifted == 0.0f ? Splat(1) : Vec{}; }

void Softmax(const float* x, float* y, int64_t rows, int64_t length, bool logarithm) {
  for (; rows > 0; --rows, x += length, y += length) {
    const float peak = Largest(x, length);
    if (logarithm) {
      const auto shifted = [=](int64_t i, int64_t n) OL_LAMBDA { return LoadUpTo(x + i, n) - peak; };
      const double rest =
          BlockedSum<1>(length, [&](int64_t i, int64_t n) OL_LAMBDA { return BelowPeak(shifted(i, n)); });
      const double ties =
          BlockedSum<1>(length, [&](int64_t i, int64_t n) OL_LAMBDA { return AtPeak(shifted(i, n)); });
      const auto total = static_cast<float>(__builtin_log1p(rest + (ties - 1)));
      Fill(y, length, [&](int64_t i, int64_t n) OL_LAMBDA { return shifted(i, n) - total; });
    } else if (length <= 2 * kLanes) {  // in registers: a partial store is slow to read back
      const int64_t first = Least(length, kLanes), second = length - first;
      const Vec low = FirstLanes(first) ? ExpOfNegative(LoadUpTo(x, first) - peak) : Vec{};
      const Vec high = FirstLanes(second) ? ExpOfNegative(LoadUpTo(x + first, second) - peak) : Vec{};
      const float scale = 1 / Sum(low + high);
      StoreUpTo(y, low * scale, first);
      if (second) StoreUpTo(y + first, high * scale, second);
    } else {
      const float scale = 1 / Exponentials(x, y, length, peak);
      Fill(y, length, [=](int64_t i, int64_t n) OL_LAMBDA { return LoadUpTo(y + i, n) * scale; });
    }
  }
}

void SoftmaxColumns(const float* x, float* y, int64_t length, int64_t step, int64_t width, bool logarithm) {
  for (int64_t j = 0; j < width; j += kLanes) {
    const auto at = [&](int64_t i) OL_LAMBDA { return LoadUpTo(x + i * step + j, width - j); };
    Vec peak = Splat(-kInfinity), rest{}, lost{}, ties = Splat(-1);
    for (int64_t i = 0; i < length; ++i) peak = Greater(at(i), peak);
    for (int64_t i = 0; i < length; ++i) {  // Kahan's summation
      const Vec term = BelowPeak(at(i) - peak) - lost, sum = rest + term;
      lost = sum - rest - term;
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

Moments MomentsOf(const float* x, int64_t count, float epsilon, bool centre) {
  const double share = 1.0 / static_cast<double>(count);
  float mean = 0;
  if (centre) {
    // Summed as distances from the first value, so that a large common part costs no digits.
    const float origin = x[0];
    const double shift =
        BlockedSum<4>(count, [=](int64_t i, int64_t n) OL_LAMBDA { return LoadUpTo(x + i, n) - origin; });
    mean = static_cast<float>(origin + shift * share);
  }
  const double squares = BlockedSum<4>(count, [=](int64_t i, int64_t n) OL_LAMBDA {
    const Vec distance = LoadUpTo(x + i, n) - mean;
    return distance * distance;
  });
  return {mean, 1 / __builtin_sqrtf(static_cast<float>(squares * share) + epsilon)};
}

void Normalize(const float* x, float* y, int64_t count, Moments moments, const float* scale,
               const float* bias) {
  Fill(y, count, [=](int64_t i, int64_t n) OL_LAMBDA {
    const Vec standard = (LoadUpTo(x + i, n) - moments.mean) * moments.inverse_deviation;
    return bias ? Fma(standard, LoadUpTo(scale + i, n), LoadUpTo(bias + i, n))
                : standard * LoadUpTo(scale + i, n);
  });
}

}  // namespace

extern const RowsTable kRows = {Softmax, SoftmaxColumns, Total, Largest, Exponentials, MomentsOf, Normalize};

}  // namespace onnx_light_cpu::OL_TARGET
