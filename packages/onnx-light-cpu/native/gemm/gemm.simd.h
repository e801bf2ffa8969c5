// The inner part of every float matrix product: a block of rows of A times one panel of B. BLIS calls it the
// macro-kernel, and its tiles the micro-kernel.
#pragma once

#include <onnx_light_cpu/simd/target.h>
#include "simd/activation.h"

namespace onnx_light_cpu {

constexpr int kWidestPanel = 64;  // no target has a larger NR

// How B is stored. The two narrow kinds come in whole panels only, and all steps count words of 4 bytes.
// With kBfloat16 a word of A and of B holds two neighbours of the shared dimension, and depths count those.
enum class Storage { kFloat32, kFloat16, kBfloat16 };

// c = activation(alpha * a * b * scale + bias + addend), over `rows` rows and up to one panel of columns.
struct PanelProduct {
  int64_t rows;
  int columns;

  // Row i of A starts at row_starts[i], or without those at a + i * a_step. It consists of `segments` runs of
  // `depth` values, at segment_offsets from there: a convolution reads its taps in place that way.
  const float* a;
  int64_t a_step;
  const float* const* row_starts;
  const int64_t* segment_offsets;
  int64_t segments, depth;

  // B has segments * depth rows, each readable up to a whole number of vectors.
  const float* b;
  int64_t b_step;
  // This is what the next call will read. It is fetched meanwhile, so that weights arrive from memory in
  // time.
  const float* upcoming;
  int64_t upcoming_bytes;

  float* c;
  int64_t c_step;
  float alpha;
  bool accumulate;      // also add what c holds
  const float* bias;    // one for each column, or null
  const float* addend;  // or null; it may be c itself
  int64_t addend_step;
  Activation activation;
  const float* scale;  // one for each column, or null
  Storage storage;
};

struct GemmTable {
  int lanes;
  int tile_rows, panel_columns;  // MR and NR
  void (*multiply)(const PanelProduct& product);
  // Writes `depth` rows of `columns` values, with zeros up to a whole number of vectors, `to_step` apart.
  void (*pack)(const float* from, int64_t row_step, int64_t column_step, int64_t depth, int columns,
               float* to, int64_t to_step);
  // Sets y[i * y_step + j] = alpha * dot(row i of a, row j of b). It suits a B that is not worth packing.
  void (*dots)(const float* const* a, int64_t a_rows, const float* b, int64_t b_step, int64_t b_rows,
               int64_t depth, float alpha, float* y, int64_t y_step);
  // These round to bfloat16, to nearest even, and put two values in each word. The first pairs neighbours,
  // with a zero after an odd one, and the second pairs two rows.
  void (*pair_neighbours)(const float* from, int64_t count, float* to);
  void (*pair_rows)(const float* first, const float* second, int64_t count, float* to);
};

OL_SIMD_TABLE(GemmTable, Gemm)

}  // namespace onnx_light_cpu
