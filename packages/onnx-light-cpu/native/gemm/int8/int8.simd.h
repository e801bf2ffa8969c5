// Arithmetic on 8-bit tensors. Activations count as unsigned: the top bit of a signed one is flipped as it is
// read or written, and its zero point moves by 128. Sums are exact, modulo 2^32.
#pragma once

#include <onnx_light_cpu/simd/target.h>
#include "simd/activation.h"

namespace onnx_light_cpu {

// real = ((byte ^ sign_flip) - zero_point) * scale
struct Quantization {
  float scale;
  int32_t zero_point;
  uint8_t sign_flip;  // 0x80 for int8, and 0 for uint8
  float low, high;    // where quantizing saturates, in steps from the zero point
};

// The epilogue of a product's 32-bit sums. `scales` and `bias` are by column, and readable for a vector past
// their end.
struct Int8Result {
  enum Kind {
    kSums,
    kFloats,  // activation(sum * scale + bias + addend)
    kBytes,   // sum * scale + bias is in steps of `to`; with a residual, the two are added to give `total`
  } kind;
  void* y;
  int64_t step;  // between the rows of y, and of the addend or the residual
  const float *scales, *bias;
  const float* addend;  // or null
  Activation activation;
  const uint8_t* residual;  // or null
  Quantization to, residual_from, total;
  // With kBytes, this says that `scales` and `bias` give real values, which are yet to be divided by
  // to.scale.
  bool divides;
};

struct Int8ConvertTable {
  // Writes `rows` x `columns` results from y[row][column] on. It may read a vector past the end of the sums.
  void (*finish)(const Int8Result& result, const int32_t* sums, int64_t sums_step, int64_t row, int64_t rows,
                 int64_t column, int64_t columns);
  // Ties go to even, and NaN to the lowest value.
  void (*quantize)(const float* x, uint8_t* y, int64_t count, const Quantization& to);
  void (*dequantize)(const uint8_t* x, float* y, int64_t count, const Quantization& from);
  // Widens range[0] to range[1] until it holds all values. A NaN makes both NaN.
  void (*extend_range)(const float* x, int64_t count, float* range);
  // Copies `count` runs of `length` bytes, each xor `flip`.
  void (*copy)(const uint8_t* from, int64_t from_step, uint8_t* to, int64_t to_step, int64_t count,
               int64_t length, uint8_t flip);
};
OL_SIMD_TABLE(Int8ConvertTable, Int8Convert)

// A step multiplies four neighbouring bytes of each row of A by four weights for each column of a panel.
constexpr int kStepDepth = 4;

// Without a dot product of bytes, the fastest sums have 16 bits ("short sums"): one for each half of a step,
// over a chunk of steps. By the Cauchy-Schwarz inequality such a sum is at most the norm of its bytes times
// the norm of its weights. A chunk for which that bound might overflow is summed in 32 bits, so nothing
// saturates.
constexpr int kChunkSteps = 8, kChunkDepth = kChunkSteps * kStepDepth;

// An upper bound on a quarter of the largest squared norm in a chunk of A, less A's offset, over a tile's
// rows and both halves of a step. The largest value stands for anything larger.
using SquaredNorm = uint16_t;

struct Int8Chunk {
  SquaredNorm limit[2];  // the sums fit below this: [0] if A has no offset, [1] if it has
  uint8_t wide;          // a bit for each step in which two products alone may overflow
};

struct Int8Panel {
  const int8_t* weights;  // by step, column and depth; aligned to a vector
  // Only short sums use these. They lie before and after the weights, so that one stream of prefetches brings
  // all.
  const Int8Chunk* chunks;
  const int16_t* half_sums;  // of the weights, by chunk, column and half
};

// Rows of A, whose length is a whole number of steps.
struct Int8Rows {
  const uint8_t* data;
  int64_t count, step, length;
  int32_t offset;  // what is taken off every byte: see Int8Method
};

// sums = start + (a - a.offset) * b, for whole panels.
struct Int8PanelProduct {
  Int8Rows a;
  const SquaredNorm* norms;  // by tile and chunk
  Int8Panel b;
  const void* upcoming;  // the next panel, which is fetched meanwhile
  const int32_t* start;  // by column
  int32_t* sums;         // aligned to a vector, with kStripColumns to a row
};
// A strip is the panels whose sums go through the epilogue together.
constexpr int kStripColumns = 64, kInt8TileRows = 6;

struct Int8Method {
  int panel_columns;
  // Returns what the method takes off every byte of A. The caller corrects for the rest of the zero point.
  int32_t (*offset)(int32_t zero_point);
  void (*squared_norms)(const Int8Rows& a, SquaredNorm* norms);  // null without short sums
  void (*multiply)(const Int8PanelProduct& product);
};

struct Int8GemmTable {
  Int8Method (*method)();
};
OL_SIMD_TABLE(Int8GemmTable, Int8Gemm)

}  // namespace onnx_light_cpu
