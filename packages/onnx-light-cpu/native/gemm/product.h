// The loop nest of every float matrix product. It is BLIS's, except that A is never packed:
//
//   for each block of MC rows of A            Blocking::RowsPerBlock; it stays in the second-level cache
//     for each block of KC of the depth       Blocking::depth
//       for each panel of NR columns of B     Gemm().panel_columns
//         for each tile of MR rows            Gemm().tile_rows; this loop is in Gemm().multiply
//           sum MR x NR results in registers
#pragma once

#include "gemm/panels.h"
#include "simd/processor.h"

namespace onnx_light_cpu {

// The left-hand side A. PanelProduct explains segments.
struct RowSource {
  const float* data = nullptr;
  int64_t step = 0;
  // If set, this gives the starts of `count` rows from `first` on, which then need not be `step` apart.
  void (*locate)(const RowSource& self, int64_t first, int64_t count, const float** starts) = nullptr;
  const void* context = nullptr;
  const int64_t* segment_offsets = nullptr;  // null for one segment at 0
  int64_t segments = 1;
};

// c = activation(alpha * a * b * scale + bias + addend).
struct Product {
  RowSource a;
  Panels b;
  float* c = nullptr;
  int64_t c_step = 0;
  float alpha = 1;
  bool accumulate = false;        // also add what c holds
  const float* scale = nullptr;   // one for each column
  const float* bias = nullptr;    // one for each column
  const float* addend = nullptr;  // it may be c itself
  int64_t addend_step = 0;
  Activation activation = {};
  const float* upcoming = nullptr;  // the weights that this thread reads next, for prefetching
};

struct Blocking {
  // The size of an MC x KC block of A. The rest of the cache is for the weights and the results that pass
  // through.
  int64_t block_bytes = ThisProcessor().second_level_cache_bytes * 3 / 8;
  int64_t depth = 768;  // the largest KC
  Threading threading;

  Blocking() = default;
  explicit Blocking(const KernelContext& context);
  static std::vector<Parameter> Parameters();
  // Returns MC for a product of this depth.
  int64_t RowsPerBlock(int64_t product_depth) const;
};

// Computes rows `first` to `last` - 1 of panels `first_panel` to `last_panel` - 1, on this thread.
void MultiplyBlock(const Product& product, const Blocking& blocking, int64_t first, int64_t last,
                   int64_t first_panel, int64_t last_panel);
inline void MultiplyHere(const Product& product, const Blocking& blocking, int64_t rows) {
  MultiplyBlock(product, blocking, 0, rows, 0, product.b.count());
}

// Computes `count` products of `rows` rows and of one depth, on all threads.
void Multiply(KernelCall& call, const Product* products, size_t count, const Blocking& blocking,
              int64_t rows);

// Starting a tile and storing it costs each result about as much as this many multiply-adds.
constexpr int64_t kResultCost = 8;

}  // namespace onnx_light_cpu
