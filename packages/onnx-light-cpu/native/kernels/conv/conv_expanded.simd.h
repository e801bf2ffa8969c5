// The depthwise half of an expanded convolution, for one row of outputs and one panel of channels.
#pragma once

#include <onnx_light_cpu/simd/target.h>
#include "simd/activation.h"

namespace onnx_light_cpu {

// The loop computes this many neighbouring pixels at a time, even where a row has fewer. Most networks'
// images are a multiple of it wide.
constexpr int kExpandedGroupPixels = 7;

struct ExpandedRow {
  // The input rows under the kernel's rows. They include their padding, and a pixel takes a whole panel.
  const float* const* inputs;
  int64_t kernel_rows, kernel_columns, stride, dilation;
  const float* weights;  // [kernel row, kernel column, panel]
  const float* bias;     // a whole panel
  Activation activation;

  float* y;
  int64_t pixels, channels, y_step;
  int64_t upcoming;  // where the next call's `y` is, counted from this one
};

struct ExpandedConvTable {
  void (*depthwise_row)(const ExpandedRow& row);
};

OL_SIMD_TABLE(ExpandedConvTable, ExpandedConvLoops)

}  // namespace onnx_light_cpu
