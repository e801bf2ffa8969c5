// The loop nest of every 8-bit matrix product and convolution, and its sharing between threads.
#pragma once

#include "gemm/int8_weights.h"
#include "kernels/conv/window.h"

namespace onnx_light_cpu {

// How many outputs from this one on have the same taps inside the input.
inline int64_t SameTaps(const Axis& axis, int64_t at) {
  const int64_t slack = axis.input - axis.span() - axis.origin(at);
  if (axis.origin(at) < 0 || slack < 0) return 1;
  return slack / axis.stride < axis.output - at ? slack / axis.stride + 1 : axis.output - at;
}

// What is added to the products of stored bytes to make them those of values less their zero points:
// start[column] - weight_zeros[column] * (the sum of A's row).
struct ZeroPointTerms {
  const int32_t* start;         // readable for a panel past its end
  const int32_t* weight_zeros;  // null if all are 0
};

struct Int8Product {
  const uint8_t* a;
  int64_t matrix;       // which of the weights
  int64_t first_term;   // where its columns start in the ZeroPointTerms
  int64_t row, column;  // where it starts in the result
};

// Products of one shape.
struct Int8Products {
  const Int8Product* items;
  int64_t count, rows;
  Quantization a;
  int64_t a_step;          // between rows, or between pixels
  const Geometry* window;  // if set, a row of A is made of the taps of an output pixel
  Int8Weights b;
  ZeroPointTerms terms;
  Int8Result result;
};

void Multiply(KernelCall& call, const Int8Products& products);

}  // namespace onnx_light_cpu
