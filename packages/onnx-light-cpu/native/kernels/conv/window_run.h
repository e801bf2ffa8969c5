// The unit of work of depthwise convolutions and pools, whose vectors run along the channels.
#pragma once

#include <onnx_light_cpu/simd/target.h>

namespace onnx_light_cpu {

// Neighbouring output pixels of a channels-last image that combine the same taps of a window.
struct WindowRun {
  int64_t pixels, channels;
  const float* x;  // the first pixel's taps are at x + offsets[t]
  int64_t x_step;  // from one pixel's taps to the next one's
  int64_t taps;
  const int64_t* offsets;
  float* y;  // dense
};

}  // namespace onnx_light_cpu
