// The loop nest of every 8-bit matrix product and convolution.
#pragma once

#include "gemm/int8/int8_weights.h"

namespace onnx_light_cpu {

// The correction for zero points. To each sum of products of stored bytes it adds
// start[column] - weight_zero_points[column] * (the sum of A's row).
struct ZeroPointTerms {
  const int32_t* start;               // readable for a panel past its end
  const int32_t* weight_zero_points;  // null if all are 0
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
  int64_t a_step;  // between rows, or between pixels
  // If set, this writes `count` rows of A from `first` on as unsigned bytes, as a convolution's im2col does.
  void (*gather)(const Int8Products& self, const uint8_t* a, int64_t first, int64_t count, uint8_t* to,
                 int64_t to_step);
  const void* context;
  Int8Weights b;
  ZeroPointTerms terms;
  Int8Result result;
};

// Bytes are multiplied about four times as fast as floats, so it takes that much more work to repay a thread.
constexpr Threading kInt8Threading{4 * Threading().minimum_work};

void Multiply(KernelCall& call, const Int8Products& products, const Threading& threading);

// The memory that one thread needs for products of up to this many rows.
struct Int8Scratch {
  uint8_t* rows;
  SquaredNorm* norms;

  static Int8Scratch For(KernelCall& call, int64_t rows, int64_t depth);
};

// Computes some panels of the first product, on this thread.
void MultiplyHere(const Int8Products& products, int64_t first_panel, int64_t last_panel,
                  const Int8Scratch& scratch);

}  // namespace onnx_light_cpu
