// Work on channels-last images that is not a matrix product: vectors run along the channels.
#pragma once

#include "simd/activation.h"
#include "simd/target.h"

namespace onnx_light_cpu {

// Neighbouring output pixels that combine the same taps of a window.
struct WindowRun {
  int64_t pixels, channels;
  const float* x;  // the first pixel's taps are at x + offsets[t]
  int64_t x_step;
  int64_t taps;
  const int64_t* offsets;
  float* y;  // dense
};

// Winograd's F(4x4, 3x3) works on tiles of 6x6 inputs that give 4x4 outputs.
constexpr int kWinogradIn = 6, kWinogradOut = 4, kWinogradPoints = kWinogradIn * kWinogradIn;

struct ImageTable {
  // y = bias + the sum of x * (weights + weight_offsets[t]); the bias may be null.
  void (*depthwise)(const WindowRun& run, const float* weights, const int64_t* weight_offsets,
                    const float* bias);
  // The same for groups of `width` channels and as many filters, where that is a power of two from 2 up to
  // the lanes. The weights are by vector of channels, by each of `kernel_taps`, by d below `width`, and by
  // lane: that of channel c for filter c ^ d. Tap t of the run is tap positions[t] of the kernel.
  void (*narrow_groups)(const WindowRun& run, int width, const float* weights, int64_t kernel_taps,
                        const int64_t* positions, const float* bias);
  void (*maximum)(const WindowRun& run);
  void (*scaled_sum)(const WindowRun& run, float scale);

  // `count` values of each of the 9 taps, to those of the 36 points.
  void (*winograd_weights)(const float* taps, int64_t tap_step, int64_t count, float* points,
                           int64_t point_step);
  // From the channels of 36 pixels, row by row.
  void (*winograd_input)(const float* const* pixels, int64_t channels, float* points, int64_t point_step);
  // To the channels of 16 pixels, of which null ones are left out, with bias and addend (either may be null)
  // and then Relu if asked. The addend of pixel i is at addend + (pixels[i] - y). Says whether all the
  // products were finite.
  bool (*winograd_output)(const float* points, int64_t point_step, int64_t channels, float* const* pixels,
                          const float* bias, const float* addend, const float* y, bool relu);
};

OL_SIMD_TABLE(ImageTable, Image)

}  // namespace onnx_light_cpu
