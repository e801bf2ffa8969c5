// Loops over arrays of floats that many kernels need.
#pragma once

#include <onnx_light_cpu/simd/target.h>

namespace onnx_light_cpu {

struct ArraysTable {
  // In these three, `y` may be one of the inputs.
  void (*add)(const float* a, const float* b, float* y, int64_t count);
  void (*multiply)(const float* a, const float* b, float* y, int64_t count);
  void (*scale)(const float* x, float factor, float* y, int64_t count);
  // Sums in blocks, so that a long sum does not drift.
  double (*sum)(const float* x, int64_t count);
  // These convert from and to IEEE half precision, rounding to nearest even.
  void (*widen)(const uint16_t* x, float* y, int64_t count);
  void (*narrow)(const float* x, uint16_t* y, int64_t count);
  // Copies past the caches. `fence` must follow before another thread reads the copy.
  void (*stream)(const float* from, float* to, int64_t count);
  void (*fence)();
  // Sets to[j * to_step + i] = from[i * from_step + j]. It only moves bits, so any 4-byte type will do.
  void (*transpose)(const float* from, int64_t from_step, int64_t rows, int64_t columns, float* to,
                    int64_t to_step);
};

OL_SIMD_TABLE(ArraysTable, Arrays)

}  // namespace onnx_light_cpu
