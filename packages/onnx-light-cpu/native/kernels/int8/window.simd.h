// The inner loops of depthwise convolutions and pools over 8-bit channels-last images.
#pragma once

#include <onnx_light_cpu/simd/target.h>

namespace onnx_light_cpu {

// Neighbouring output pixels of a channels-last image. Pixel p reads its taps at taps[t] + p * x_step.
struct Int8Window {
  int64_t pixels, channels, x_step, tap_count;
  const uint8_t* const* taps;
  uint8_t flip;
};

struct Int8WindowTable {
  // The weights are by tap and channel, with 16 bits each in the low half of a word.
  void (*depthwise)(const Int8Window& window, const uint32_t* weights, const int32_t* start, int32_t* sums);
  void (*maximum)(const Int8Window& window, uint8_t* y);
};
OL_SIMD_TABLE(Int8WindowTable, Int8WindowLoops)

}  // namespace onnx_light_cpu
