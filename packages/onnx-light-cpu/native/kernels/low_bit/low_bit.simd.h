// Products with weights of 4 or 8 bits that have a scale, and perhaps a zero point, for each block.
#pragma once

#include "gemm/gemm.simd.h"

namespace onnx_light_cpu {

// A panel has Gemm().panel_columns columns. Every array is a series of rows with one entry for each column.
struct LowBitPanel {
  // A word holds 4 weights of a column, or 8: then the first 4 are its low nibbles.
  const uint32_t* words;
  // One of these is set, and has a row for each block. Scales that are all exactly float16 are kept so.
  const float* scales;
  const uint16_t* half_scales;
  // The zero points also have a row for each block. If both are null, they are the middle of the range.
  const uint8_t* zero_points;
  const float* float_zero_points;
  // If this is set, a 4-bit code picks one of its 16 numbers, and there are no zero points.
  const float* table;
  int bits, block_shift;  // a block has 1 << block_shift weights, at least 16
};

// Up to 32 neighbouring activations within one block, quantized to 8 bits: each is about scale * value.
struct QuantizedGroup {
  int8_t values[32];
  float scale;  // NaN if one of them is not finite
  int32_t negated_sum;
};

// Quantized rows are kept in tiles of this many; within a tile, the rows take turns group by group.
constexpr int kQuantizedRows = 4;

struct LowBitTable {
  // Brings 4-bit words from the order of the file into that of LowBitPanel.
  void (*interleave)(void* words, int64_t count);
  // Returns whether float16 holds each of the numbers exactly.
  bool (*fit_halves)(const float* numbers, int64_t count);
  // Converts whole rows of a panel to float16.
  void (*to_halves)(const float* from, int64_t count, uint16_t* to);
  // Quantizes one row in groups of 16 or 32, which go kQuantizedRows apart. The last is filled up with zeros.
  void (*quantize)(const float* x, int64_t depth, int group, QuantizedGroup* to);
  // These ignore the product's `b`. The first takes no table or float zero points, and a scratch byte for
  // each weight.
  void (*multiply_quantized)(const PanelProduct& product, const QuantizedGroup* a, const LowBitPanel& b,
                             uint32_t* scratch);
  void (*multiply_floats)(const PanelProduct& product, const LowBitPanel& b);
};

OL_SIMD_TABLE(LowBitTable, LowBit)

}  // namespace onnx_light_cpu
