// Matrices of 4- or 8-bit weights, packed for the loops of low_bit.simd.h.
#pragma once

#include "gemm/product.h"
#include "kernels/low_bit/codes.h"
#include "kernels/low_bit/low_bit.simd.h"

namespace onnx_light_cpu {

struct LowBitFormat {
  // Declines a format that the loops do not take.
  LowBitFormat(int64_t depth, int64_t block, int64_t bits);

  int64_t blocks() const { return CeilDiv(depth, block); }
  int64_t words() const { return blocks() * block * bits / 32; }  // of a column
  int64_t zero_point_bytes() const { return CeilDiv(blocks() * bits, 8); }
  // Activations are quantized in groups of this many.
  int group() const { return block > 16 ? 32 : 16; }
  int64_t groups() const { return CeilDiv(depth, group()); }
  // Returns how much scratch memory LowBit().multiply_quantized needs.
  int64_t scratch_words() const { return groups() * group() * Gemm().panel_columns / 4; }

  int64_t depth, block, bits;
};

// A matrix as a model stores it, one column after another, with a scale for each block of a column.
struct LowBitSource {
  const uint8_t* codes = nullptr;
  int64_t column_bytes = 0;  // The last block of a column may be cut short.
  const float* scales = nullptr;
  const uint8_t* zero_points = nullptr;  // Those of a column are packed like its weights.
  const float* float_zero_points = nullptr;
  // With a table of 16 numbers, the 4-bit codes are bitsandbytes': each picks one, and high nibbles come
  // first.
  const float* table = nullptr;
};

class LowBitWeights {
 public:
  LowBitWeights(const LowBitFormat& format, int64_t columns) : format_(format), columns_(columns) {}

  void Pack(KernelCall& call, const LowBitSource& source);

  int64_t columns() const { return columns_; }
  int64_t panels() const { return CeilDiv(columns_, Gemm().panel_columns); }

  // Computes some panels of a product, on this thread. `whole` describes all the columns, and has no `b`.
  // If `quantized` is not null it holds the rows of A, and `scratch` has LowBitFormat::scratch_words.
  void Multiply(const PanelProduct& whole, int64_t first_panel, int64_t last_panel,
                const QuantizedGroup* quantized, uint32_t* scratch) const;

 private:
  LowBitPanel PanelFrom(int64_t column) const;

  LowBitFormat format_;
  int64_t columns_;
  LowBitPanel first_{};
};

// Describes c = a * weights + bias for dense matrices.
PanelProduct DenseProduct(const float* a, int64_t rows, int64_t depth, const float* bias, float* c,
                          int64_t columns);

// Quantizes one row of A into its place among the tiles of kQuantizedRows rows.
inline void QuantizeRow(const LowBitFormat& format, const float* values, int64_t row, QuantizedGroup* tiles) {
  const int64_t place = row % kQuantizedRows;
  LowBit().quantize(values, format.depth, format.group(), tiles + (row - place) * format.groups() + place);
}

}  // namespace onnx_light_cpu
