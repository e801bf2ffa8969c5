// One pass over a block of values, in float. reductions.cpp keeps blocks short and joins them in double.
#pragma once

#include <onnx_light_cpu/simd/target.h>

namespace onnx_light_cpu {

enum class Pass {
  kSum,
  kAbsoluteSum,
  kSquareSum,
  // This gives NaN if a partial product is zero or subnormal, and so may have lost digits.
  kProduct,
  // These two propagate NaN.
  kMax,
  kMin,
  // These take each result's extreme from an earlier pass.
  kExponentialSum,  // It sums exp(x - extreme).
  kFirstPosition,   // It finds the extreme, or a NaN.
  kLastPosition,
  kNone,
};

// Value i of result r is x[r * spacing + i * step]. One of the two distances is 1, and `count` is 1 to 2^24.
struct ReductionBlock {
  const float* x;
  int64_t results, spacing, count, step;
};

struct ReductionsTable {
  // `extremes` and `results` have one entry a result, and room for a whole number of vectors.
  void (*passes[static_cast<int>(Pass::kNone)])(const ReductionBlock& block, const float* extremes,
                                                float* results);
};

OL_SIMD_TABLE(ReductionsTable, Reductions)

}  // namespace onnx_light_cpu
