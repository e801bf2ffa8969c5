// Convolutions whose groups fit a vector, on channels-last images: depthwise ones, and narrow groups.
#pragma once

#include "kernels/conv/window_run.h"

namespace onnx_light_cpu {

struct DepthwiseTable {
  // Sets y to the bias, which may be null, plus the sum of x * (weights + weight_offsets[t]) over the taps.
  void (*depthwise)(const WindowRun& run, const float* weights, const int64_t* weight_offsets,
                    const float* bias);
  // Does the same for groups of `width` channels and as many filters, where `width` is a power of two from 2
  // up to the lanes. The weights are [vector of channels, kernel_taps, d < width, lane], and the one in the
  // lane of channel c belongs to filter c ^ d. Tap t of the run is tap positions[t] of the kernel.
  void (*narrow_groups)(const WindowRun& run, int width, const float* weights, int64_t kernel_taps,
                        const int64_t* positions, const float* bias);
};

OL_SIMD_TABLE(DepthwiseTable, DepthwiseLoops)

}  // namespace onnx_light_cpu
