// The inner loops of NonMaxSuppression, Resize, GridSample and RoiAlign.
#pragma once

#include <onnx_light_cpu/simd/target.h>

namespace onnx_light_cpu {

enum BoxField { kLowY, kLowX, kHighY, kHighX, kArea, kBoxFields };

struct VisionTable {
  // Returns whether the intersection over union of `box` with any of `count` others is above the threshold.
  // Each field of the others is an array; they lie `step` apart and are readable up to a multiple of
  // kMaxLanes.
  bool (*overlaps)(const float* box, const float* others, int64_t step, int64_t count, float threshold);
  // Sets y = a * a_weight + b * b_weight.
  void (*blend)(const float* a, float a_weight, const float* b, float b_weight, float* y, int64_t count);
  // Sets y to the sum of `taps` pixels, each times its weight. There is at least one.
  void (*mix)(const float* const* pixels, const float* weights, int64_t taps, float* y, int64_t channels);
};

OL_SIMD_TABLE(VisionTable, Vision)

}  // namespace onnx_light_cpu
