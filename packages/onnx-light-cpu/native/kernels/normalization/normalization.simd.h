// The inner loops of the normalizations, for one row. An output may be the same memory as an input.
#pragma once

#include "simd/target.h"

namespace onnx_light_cpu {

struct Moments {
  float mean, deviation;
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
};

OL_SIMD_TABLE(NormalizationTable, NormalizationLoops)

}  // namespace onnx_light_cpu
