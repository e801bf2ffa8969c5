// The loops of Winograd's fast inner product. fast_inner_product.h explains the method.
#pragma once

#include "gemm/gemm.simd.h"

namespace onnx_light_cpu {

// The depth is taken in groups of four pairs. The first half of a panel's columns use the fast form for pairs
// 0 and 2, and the second half for pairs 1 and 3. Pairs 2 and 3 use it with the signs turned round, so that
// the unwanted products of positive activations cancel, and do not pile up in the sums.
constexpr int kFastGroupDepth = 8, kPanelHalves = 2;
// The depth must be a multiple of this, so that no loop has a remainder.
constexpr int kFastDepthUnit = kMaxLanes;
// Five rows of two vectors of sums, with four vectors of B and two of A, fill 16 registers.
constexpr int kFastTileRows = 5;

// What one pass over a row of A finds.
struct RowStatistics {
  float squares;                    // the sum of its squares
  float weighted_size;              // the sum of its absolute values, each times its feature's share
  int32_t bits;                     // the bitwise or of its values
  float corrections[kPanelHalves];  // the sum of its unwanted products, for each half of a panel
};

// What one pass over a panel of B finds, for each column.
struct ColumnStatistics {
  int32_t tiny_weights[kWidestPanel];
  int32_t bits[kWidestPanel];  // the bitwise or of its weights
};

// A row of A, copied and scaled. The rows of a tile are interleaved group by group, and so read as one
// stream.
struct FastRow {
  const float* values;
  int64_t index;                    // of its row in the result
  float corrections[kPanelHalves];  // These are negated, so that the sums can start from them.
  float unscale;                    // the power of two that undoes the scaling
};
constexpr int kInterleavedGroup = kFastTileRows * kFastGroupDepth;

// The rows that are interleaved with each other. Those that the guard refuses come last, and are not scaled.
struct FastTile {
  FastRow rows[kFastTileRows];
  int accepted, count;
};

// The left-hand side of a PanelProduct, in place of that product's own.
struct FastRows {
  const FastTile* tiles;
  int64_t tile_count;
  const FastRow* refused;  // the refused rows of all those tiles
  int64_t refused_count;
  int64_t start;  // where in the rows the PanelProduct's depth begins
  // The sums of the unwanted products of the panel's columns. They are taken off where `start` is 0.
  const float* column_corrections;
};

struct FastInnerProductTable {
  // Writes the root mean square of each column of a whole panel.
  void (*column_sizes)(const float* panel, int64_t depth, float* sizes);
  // A weight is tiny if it is below `tiny_share` of its column's size. This also writes each column's
  // correction, and for each row of the panel the mean of min(1, |weight| / (column's size / 2)).
  void (*examine_panel)(const float* panel, int64_t depth, const float* sizes, float tiny_share,
                        ColumnStatistics& statistics, float* corrections, float* feature_shares);
  RowStatistics (*examine_row)(const float* row, int64_t depth, const float* feature_shares);
  // Writes the row times `factor` to its place among the interleaved ones.
  void (*interleave)(const float* row, int64_t depth, float factor, float* to);
  // Computes a whole panel. A row's result has the same bits whatever other rows come with it.
  void (*multiply)(const PanelProduct& product, const FastRows& rows);
};

OL_SIMD_TABLE(FastInnerProductTable, FastInnerProductLoops)

}  // namespace onnx_light_cpu
