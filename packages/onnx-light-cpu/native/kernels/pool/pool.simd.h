// The inner loops of pools over channels-last images.
#pragma once

#include "kernels/conv/window_run.h"

namespace onnx_light_cpu {

// A pool sums up to this many taps in float. Longer sums go on in double, so that they do not drift.
constexpr int64_t kMostPoolFloatTaps = 64;

struct PoolTable {
  void (*maximum)(const WindowRun& run);
  // Divides each sum by `count`. Multiplying by the reciprocal would spoil averages that are exact.
  void (*average)(const WindowRun& run, int64_t count);
};

OL_SIMD_TABLE(PoolTable, PoolLoops)

}  // namespace onnx_light_cpu
