#include "kernels/normalization/normalization.simd.h"

#include <onnx_light_cpu/simd/loops.h>
#include <onnx_light_cpu/simd/vec_math.h>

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

void SumPixels(const CentredPixels& block, bool squares, float* sums) {
  Generate(sums, block.channels, [&](int64_t c, int64_t n) OL_LAMBDA {
    const Vec centre = LoadUpTo(block.centres + c, n);
    const auto term = [&](int64_t pixel) OL_LAMBDA {
      const Vec distance = LoadUpTo(block.x + pixel * block.channels + c, n) - centre;
      return squares ? distance * distance : distance;
    };
    Vec total = {};
    int64_t pixel = 0;
    for (; pixel + 4 <= block.pixels; pixel += 4)
      total += (term(pixel) + term(pixel + 1)) + (term(pixel + 2) + term(pixel + 3));
    for (; pixel < block.pixels; ++pixel) total += term(pixel);
    return total;
  });
}

void NormalizePixels(const CentredPixels& block, const float* deviations, const float* scale,
                     const float* bias, float* y) {
  for (int64_t at = 0; at < block.pixels * block.channels; at += block.channels) {
    Generate(y + at, block.channels, [=](int64_t c, int64_t n) OL_LAMBDA {
      const Vec centred = LoadUpTo(block.x + at + c, n) - LoadUpTo(block.centres + c, n);
      return Fma(centred / LoadUpTo(deviations + c, n), LoadUpTo(scale + c, n), LoadUpTo(bias + c, n));
    });
  }
}

void LocalResponse(const float* x, int64_t count, int64_t below, int64_t above, float factor, float bias,
                   float beta, float* y) {
  Generate(y, count, [=](int64_t i, int64_t n) OL_LAMBDA {
    Vec squares = {};
    for (int64_t plane = -below; plane <= above; ++plane) {
      const Vec value = LoadUpTo(x + plane * count + i, n);
      squares = Fma(value, value, squares);
    }
    return LoadUpTo(x + i, n) / Exp(Log(Fma(squares, factor, bias)) * beta);
  });
}

}  // namespace

extern const NormalizationTable kNormalizationLoops = {MomentsOf, Normalize,       NormalizeChannel,
                                                       SumPixels, NormalizePixels, LocalResponse};

}  // namespace onnx_light_cpu::OL_TARGET
