// Arithmetic on 8-bit tensors. Activations count as unsigned: the top bit of a signed one is flipped as it is
// read or written, and its zero point moves by 128. Sums are exact, modulo 2^32.
#pragma once

#include "simd/activation.h"
#include "simd/target.h"

namespace onnx_light_cpu {

// real = ((byte ^ flip) - zero) * scale
struct Quantization {
  float scale;
  int32_t zero;
  uint8_t flip;
  float low, high;  // where quantizing saturates, in steps from the zero point
};

// What becomes of 32-bit sums. `scales` and `bias` are by column, and readable for a vector past their end.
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
};

struct Int8ConvertTable {
  // For `rows` x `columns` results from y[row][column] on. The sums are readable for a vector past their end.
  void (*finish)(const Int8Result& result, const int32_t* sums, int64_t sums_step, int64_t row, int64_t rows,
                 int64_t column, int64_t columns);
  // Ties go to even, and NaN to the lowest value.
  void (*quantize)(const float* x, uint8_t* y, int64_t count, const Quantization& to);
  void (*dequantize)(const uint8_t* x, float* y, int64_t count, const Quantization& from);
  // Widens range[0] to range[1] until it holds all values. A NaN makes both NaN.
  void (*extend_range)(const float* x, int64_t count, float* range);
};
OL_SIMD_TABLE(Int8ConvertTable, Int8Convert)

// A step multiplies four neighbouring bytes of each row of A by four weights for each column of a panel.
constexpr int kStepDepth = 4;

// With short sums, the steps of a chunk are added up in 16 bits, with one sum for each half of a step, where
// that cannot overflow. Such a sum is at most the norm of its bytes times the norm of its weights.
constexpr int kChunkSteps = 8, kChunkDepth = kChunkSteps * kStepDepth;

// At least a quarter of the largest squared norm, over a tile's rows and both halves, of a chunk of A less
// the centre. It saturates.
using Int8Energy = uint16_t;

struct Int8Chunk {
  Int8Energy limit[2];  // below which the sums fit, for a centre of 0 and for any other
  uint8_t wide;         // a bit for each step in which two products alone may overflow
};

struct Int8Panel {
  const int8_t* weights;  // by step, column and depth; aligned to a vector
  // With short sums only. They lie before and after the weights, so that one stream of prefetches brings all.
  const Int8Chunk* chunks;
  const int16_t* half_sums;  // of the weights, by chunk, column and half
};

// Rows of A, whose length is a whole number of steps.
struct Int8Rows {
  const uint8_t* data;
  int64_t count, step, length;
  int32_t centre;
};

// sums = start + (a - centre) * b, for whole panels.
struct Int8PanelProduct {
  Int8Rows a;
  const Int8Energy* energies;  // by tile and chunk
  Int8Panel b;
  const void* upcoming;  // the next panel, which is fetched meanwhile
  const int32_t* start;  // by column
  int32_t* sums;         // aligned to a vector, with kStripColumns to a row
};
constexpr int kStripColumns = 64, kInt8TileRows = 6;

struct Int8Method {
  int panel_columns;
  int32_t (*centre)(int32_t zero_point);                     // what it takes off every byte of A
  void (*measure)(const Int8Rows& a, Int8Energy* energies);  // null without short sums
  void (*multiply)(const Int8PanelProduct& product);
};

struct Int8GemmTable {
  Int8Method (*method)();
};
OL_SIMD_TABLE(Int8GemmTable, Int8Gemm)

// Neighbouring output pixels of a channels-last image. Pixel p reads its taps at taps[t] + p * x_step.
struct Int8Window {
  int64_t pixels, channels, x_step, tap_count;
  const uint8_t* const* taps;
  uint8_t flip;
};

struct Int8ImageTable {
  // Writes `count` runs of `length` flipped bytes.
  void (*copy)(const uint8_t* from, int64_t from_step, uint8_t* to, int64_t to_step, int64_t count,
               int64_t length, uint8_t flip);
  // The weights are by tap and channel, with 16 bits each in the low half of a word.
  void (*depthwise)(const Int8Window& window, const uint32_t* weights, const int32_t* start, int32_t* sums);
  void (*maximum)(const Int8Window& window, uint8_t* y);
};
OL_SIMD_TABLE(Int8ImageTable, Int8Image)

}  // namespace onnx_light_cpu
