// Softmax and normalisation, a row at a time. An output may be the same memory as an input.
#pragma once

#include "simd/target.h"

namespace onnx_light_cpu {

struct Moments {
  float mean, inverse_deviation;
};

struct RowsTable {
  void (*softmax)(const float* x, float* y, int64_t rows, int64_t length, bool logarithm);
  // The same along an outer axis: `width` neighbouring columns, whose values lie `step` apart.
  void (*softmax_columns)(const float* x, float* y, int64_t length, int64_t step, int64_t width,
                          bool logarithm);
  double (*sum)(const float* x, int64_t count);
  // NaN is passed over.
  float (*largest)(const float* x, int64_t count);
  // y = exp(x - peak), with peak >= x; returns the sum.
  float (*exponentials)(const float* x, float* y, int64_t count, float peak);
  // Without `centre` the mean counts as 0, as in RMS normalisation.
  Moments (*moments)(const float* x, int64_t count, float epsilon, bool centre);
  // y = (x - mean) * inverse_deviation * scale + bias; the bias may be null.
  void (*normalize)(const float* x, float* y, int64_t count, Moments moments, const float* scale,
                    const float* bias);
};

OL_SIMD_TABLE(RowsTable, Rows)

}  // namespace onnx_light_cpu
