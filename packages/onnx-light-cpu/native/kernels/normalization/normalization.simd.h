// The inner loops of the normalizations. An output may be the same memory as an input.
#pragma once

#include <onnx_light_cpu/simd/target.h>

namespace onnx_light_cpu {

struct Moments {
  float mean, deviation;
};

// Pixels of a channels-last image, and the value that is subtracted from each channel.
struct CentredPixels {
  const float* x;
  int64_t pixels, channels;
  const float* centres;
};

struct NormalizationTable {
  // Without `centre` the mean counts as 0, as in RMS normalization.
  Moments (*moments)(const float* x, int64_t count, float epsilon, bool centre);
  // Sets y = (x - mean) / deviation * scale + bias. The bias may be null.
  void (*normalize)(const float* x, float* y, int64_t count, Moments moments, const float* scale,
                    const float* bias);
  // Does the same with one scale and one bias for the whole row.
  void (*normalize_channel)(const float* x, float* y, int64_t count, Moments moments, float scale,
                            float bias);
  // Sums the centred values of each channel, or their squares.
  void (*sum_pixels)(const CentredPixels& block, bool squares, float* sums);
  // Normalizes with a deviation, a scale and a bias for each channel.
  void (*normalize_pixels)(const CentredPixels& block, const float* deviations, const float* scale,
                           const float* bias, float* y);
  // Sets y = x / (bias + factor * s) ^ beta for one plane of `count` values. s sums the squares of that
  // plane, of `below` planes before it and of `above` after it. Here `y` must be other memory.
  void (*local_response)(const float* x, int64_t count, int64_t below, int64_t above, float factor,
                         float bias, float beta, float* y);
};

OL_SIMD_TABLE(NormalizationTable, NormalizationLoops)

}  // namespace onnx_light_cpu
