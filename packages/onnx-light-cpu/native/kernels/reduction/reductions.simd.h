// One pass over a block of values, in float. kernels/reductions.cpp keeps blocks short and joins them in
// double.
#pragma once

#include "simd/target.h"

namespace onnx_light_cpu {

enum class Pass {
  kSum,
  kAbsoluteSum,
  kSquareSum,
  kProduct,  // NaN if a partial product is zero or subnormal, and so may have lost digits
  kMax,      // both propagate NaN
  kMin,
  // These take each set's extreme from an earlier pass.
  kExponentialSum,  // of x - extreme
  kFirstPosition,   // of the extreme or of a NaN
  kLastPosition,
  kNone,
};

// Value i of set s is x[s * spacing + i * step]. One of the two distances is 1, and `count` is 1 to 2^24.
struct ReductionBlock {
  const float* x;
  int64_t sets, spacing, count, step;
};

struct ReductionsTable {
  // `extremes` and `results` have one entry a set, and room for a whole number of vectors.
  void (*passes[static_cast<int>(Pass::kNone)])(const ReductionBlock& block, const float* extremes,
                                                float* results);
};

OL_SIMD_TABLE(ReductionsTable, Reductions)

}  // namespace onnx_light_cpu
