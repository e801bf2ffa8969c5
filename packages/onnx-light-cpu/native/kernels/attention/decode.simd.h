// The inner loops of decoding. They read a cache where it lies, since each row is used only a few times.
#pragma once

#include <onnx_light_cpu/simd/target.h>

namespace onnx_light_cpu {

// The factors that rotate each pair (a, b) of features: a becomes a * cos[0][i] - b * sin[0][i], and b
// becomes b * cos[1][i] + a * sin[1][i].
struct RotaryAngles {
  const float *cos[2], *sin[2];
};

// The rows of a float16 cache are read as they are if they have whole vectors of features, and at most so
// many.
constexpr int64_t kMostHalfFeatures = 256;

struct DecodeTable {
  // A pair is features i and i + pairs, or if interleaved 2i and 2i + 1. `y` may be `x`.
  void (*rotate)(const float* x, float* y, int64_t pairs, const RotaryAngles& angles, bool interleaved);
  // Sets the dense y to weights * values, of [rows, count] and [count, width]. Meanwhile it prefetches as
  // many rows from `upcoming`, which need not be readable.
  void (*weighted_sum)(const float* weights, int64_t weight_step, int64_t rows, const float* values,
                       int64_t value_step, int64_t count, int64_t width, float* y, const float* upcoming);
  void (*weighted_sum_of_halves)(const float* weights, int64_t weight_step, int64_t rows,
                                 const uint16_t* values, int64_t value_step, int64_t count, int64_t width,
                                 float* y, const uint16_t* upcoming);
  // This is GemmTable::dots for float16 keys.
  void (*dots_with_halves)(const float* const* queries, int64_t rows, const uint16_t* keys, int64_t key_step,
                           int64_t count, int64_t depth, float alpha, float* y, int64_t y_step);
};

OL_SIMD_TABLE(DecodeTable, DecodeLoops)

}  // namespace onnx_light_cpu
