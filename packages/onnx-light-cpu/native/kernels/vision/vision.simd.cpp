#include "kernels/vision/vision.simd.h"

#include <onnx_light_cpu/simd/loops.h>

namespace onnx_light_cpu::OL_TARGET {
namespace {

bool Overlaps(const float* box, const float* others, int64_t step, int64_t count, float threshold) {
  for (int64_t i = 0; i < count; i += kLanes) {
    const auto shared = [&](int low, int high) OL_LAMBDA {
      return Greater(Vec{}, Lesser(Load(others + high * step + i), Splat(box[high])) -
                                Greater(Load(others + low * step + i), Splat(box[low])));
    };
    const Vec common = shared(kLowY, kHighY) * shared(kLowX, kHighX);
    const Vec ratio = common / (Load(others + kArea * step + i) + box[kArea] - common);
    if (Sum((ratio > threshold) & FirstLanes(Least(count - i, kLanes)) ? Splat(1) : Vec{}) > 0) return true;
  }
  return false;
}

void Blend(const float* a, float a_weight, const float* b, float b_weight, float* y, int64_t count) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) Store(y + i, Load(a + i) * a_weight + Load(b + i) * b_weight);
  for (; i < count; ++i) y[i] = a[i] * a_weight + b[i] * b_weight;
}

void Mix(const float* const* pixels, const float* weights, int64_t taps, float* y, int64_t channels) {
  Generate(y, channels, [=](int64_t c, int64_t n) OL_LAMBDA {
    Vec total = LoadUpTo(pixels[0] + c, n) * weights[0];
    for (int64_t t = 1; t < taps; ++t) total = Fma(LoadUpTo(pixels[t] + c, n), weights[t], total);
    return total;
  });
}

}  // namespace

extern const VisionTable kVision = {Overlaps, Blend, Mix};

}  // namespace onnx_light_cpu::OL_TARGET
