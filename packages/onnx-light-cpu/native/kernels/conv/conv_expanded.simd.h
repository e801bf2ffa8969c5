// The depthwise half of an expanded convolution, for one row of outputs and one slice of channels.
#pragma once

#include <onnx_light_cpu/simd/target.h>
#include "simd/activation.h"

namespace onnx_light_cpu {

// The loop computes this many neighbouring pixels at a time, even where a row has fewer. Most networks'
// images are a multiple of it wide.
constexpr int kExpandedGroupPixels = 7;

// A slice is a panel of channels, or a part of one that is this wide. With more channels, the rows under a
// window would not stay in the first-level cache.
constexpr int kWidestSlice = 32;

struct ExpandedRow {
  // The input rows under the kernel's rows. They include their padding, and a pixel takes a whole slice.
  const float* const* inputs;
  int64_t kernel_rows, kernel_columns, stride, dilation;
  const float* weights;  // [kernel row, kernel column, panel]
  const float* bias;     // a whole slice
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
