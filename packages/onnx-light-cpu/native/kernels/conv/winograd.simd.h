// The transforms of Winograd's F(4x4, 3x3), for channels-last images.
#pragma once

#include <onnx_light_cpu/simd/target.h>

namespace onnx_light_cpu {

// A tile of 6x6 inputs gives 4x4 outputs, through a product at each of 36 points.
constexpr int kWinogradIn = 6, kWinogradOut = 4, kWinogradPoints = kWinogradIn * kWinogradIn;
constexpr int kWinogradKernel = 3, kWinogradTaps = kWinogradKernel * kWinogradKernel;

struct WinogradTable {
  // Transforms `count` values of each of the 9 taps to those of the 36 points.
  void (*weights)(const float* taps, int64_t tap_step, int64_t count, float* points, int64_t point_step);
  // Transforms the channels of 36 pixels, which are listed row by row.
  void (*input)(const float* const* pixels, int64_t channels, float* points, int64_t point_step);
  // Transforms to the channels of 16 pixels, leaving out null ones. It adds the bias and the addend (either
  // may be null) and applies Relu if asked. The addend of pixel i is at addend + (pixels[i] - y).
  void (*output)(const float* points, int64_t point_step, int64_t channels, float* const* pixels,
                 const float* bias, const float* addend, const float* y, bool relu);
  // For each of `count` dense pixels, sets norms[i] to the sum of its squares, each times its channel's
  // share. inexact_norms[i] is the same, or 0 if the bits `low_bits` are clear in all its values.
  void (*squared_norms)(const float* x, int64_t count, int64_t channels, const float* shares,
                        int32_t low_bits, float* norms, float* inexact_norms);
};

OL_SIMD_TABLE(WinogradTable, WinogradLoops)

}  // namespace onnx_light_cpu
