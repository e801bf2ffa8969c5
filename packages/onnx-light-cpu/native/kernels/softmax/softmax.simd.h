// The inner loops of Softmax, which attention uses too. An output may be the same memory as an input.
#pragma once

#include <onnx_light_cpu/simd/target.h>

namespace onnx_light_cpu {

struct SoftmaxTable {
  // Computes Softmax, or with `logarithm` LogSoftmax, of each row of a dense matrix.
  void (*rows)(const float* x, float* y, int64_t rows, int64_t length, bool logarithm);
  // Does the same down `width` neighbouring columns, whose values lie `step` apart.
  void (*columns)(const float* x, float* y, int64_t length, int64_t step, int64_t width, bool logarithm);
  // Returns the largest value that is not NaN.
  float (*largest)(const float* x, int64_t count);
  // Sets y = exp(x - peak), where peak >= x, and returns the sum.
  float (*exponentials)(const float* x, float* y, int64_t count, float peak);
};

OL_SIMD_TABLE(SoftmaxTable, SoftmaxLoops)

}  // namespace onnx_light_cpu
