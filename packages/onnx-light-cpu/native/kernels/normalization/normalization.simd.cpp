#include "kernels/normalization/normalization.simd.h"

#include "simd/loops.h"

namespace onnx_light_cpu::OL_TARGET {
namespace {

Moments MomentsOf(const float* x, int64_t count, float epsilon, bool centre) {
  const double length = static_cast<double>(count), share = 1 / length;
  float mean = 0;
  if (centre) {
    // The sum is of the distances from the first value, so that a large common part costs no digits.
    const float origin = count > 0 && __builtin_isfinite(x[0]) ? x[0] : 0;
    const double shift =
        BlockedSum<4>(count, [=](int64_t i, int64_t n) OL_LAMBDA { return LoadUpTo(x + i, n) - origin; });
    // The whole sum is formed first. Adding the origin last would leave a rounding error where the mean is 0.
    mean = static_cast<float>((origin * length + shift) * share);
  }
  const double squares = BlockedSum<4>(count, [=](int64_t i, int64_t n) OL_LAMBDA {
    const Vec distance = LoadUpTo(x + i, n) - mean;
    return distance * distance;
  });
  return {mean, __builtin_sqrtf(static_cast<float>(squares * share) + epsilon)};
}

// Calls action(standardize), where that function turns x into (x - mean) / deviation. Multiplying by the
// reciprocal is quicker, but 41 * (1 / 41.0f) is not 1. So it divides whenever the deviation may be an exact
// square root, which fills at most the upper half of the mantissa.
template <class Action>
OL_INLINE void WithStandardizer(Moments moments, const Action& action) {
  constexpr uint32_t kLowerHalf = 0xFFF;
  uint32_t bits;
  __builtin_memcpy(&bits, &moments.deviation, sizeof bits);
  if ((bits & kLowerHalf) == 0) {
    action([=](Vec x) OL_LAMBDA { return (x - moments.mean) / moments.deviation; });
  } else {
    action([=, inverse = 1 / moments.deviation](Vec x) OL_LAMBDA { return (x - moments.mean) * inverse; });
  }
}

void Normalize(const float* x, float* y, int64_t count, Moments moments, const float* scale,
               const float* bias) {
  WithStandardizer(moments, [=](const auto& standardize) OL_LAMBDA {
    Generate(y, count, [=](int64_t i, int64_t n) OL_LAMBDA {
      const Vec standard = standardize(LoadUpTo(x + i, n));
      return bias ? Fma(standard, LoadUpTo(scale + i, n), LoadUpTo(bias + i, n))
                  : standard * LoadUpTo(scale + i, n);
    });
  });
}

void NormalizeChannel(const float* x, float* y, int64_t count, Moments moments, float scale, float bias) {
  WithStandardizer(moments, [=](const auto& standardize) OL_LAMBDA {
    Map(x, y, count, [=](Vec value) OL_LAMBDA { return Fma(standardize(value), scale, bias); });
  });
}

}  // namespace

extern const NormalizationTable kNormalizationLoops = {MomentsOf, Normalize, NormalizeChannel};

}  // namespace onnx_light_cpu::OL_TARGET
