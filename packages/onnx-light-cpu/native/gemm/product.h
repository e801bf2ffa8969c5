// The loop nest of every float matrix product: blocking for the caches, and sharing between threads.
#pragma once

#include <onnx_light/plugin.h>

#include "gemm/gemm.simd.h"
#include "simd/sizes.h"

namespace onnx_light_cpu {

using namespace onnx_light::core::runtime;

// The right-hand side, in panels of Gemm().panel_columns columns.
struct Panels {
  int64_t depth = 0, columns = 0;
  const float* data = nullptr;
  int64_t panel_step = 0, row_step = 0;
  const float* narrow = nullptr;  // the last panel, if it is not a whole one; its rows are whole vectors
  Storage storage = Storage::kFloat32;

  int64_t count() const { return CeilDiv(columns, Gemm().panel_columns); }
  bool in_place() const { return storage == Storage::kFloat32 && row_step != Gemm().panel_columns; }
  int width(int64_t panel) const;
  int64_t step(int64_t panel) const;
  float* start(int64_t panel) const;

  static int64_t Floats(int64_t depth, int64_t columns) {
    return CheckedProduct(depth, RoundUp(columns, Gemm().lanes));
  }
  // Over `memory` of that many floats, which is yet to be filled.
  static Panels Over(float* memory, int64_t depth, int64_t columns);
  // In Pack only: a float or float16 matrix, kept with two bytes for each weight.
  static Panels Narrowed(KernelCall& call, const Tensor& matrix, bool transposed, Storage storage);
  // Element (k, j) is at from[k * row_step + j * column_step].
  void Fill(int64_t panel, const float* from, int64_t row_step, int64_t column_step) const;
  void Fill(const float* from, int64_t row_step, int64_t column_step) const;
  void Fill(KernelCall& call, const float* from, int64_t row_step, int64_t column_step) const;
};

// The left-hand side; see PanelProduct.
struct RowSource {
  const float* data = nullptr;
  int64_t step = 0;
  // If set, it gives the starts of `count` rows from `first` on, in place of `data` and `step`.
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
  bool accumulate = false;  // also add what c holds
  const float* bias = nullptr;
  const float* addend = nullptr;  // it may be c itself
  int64_t addend_step = 0;
  Activation activation = {};
  const float* upcoming = nullptr;  // the weights that this thread reads next, for prefetching
  const float* scale = nullptr;
};

struct Blocking {
  // A block of A stays in the second-level cache while the panels pass by it.
  int64_t block_bytes = 192 << 10;
  // The most of the shared dimension that is summed before the result is updated.
  int64_t depth = 768;
  // Multiply-adds that are worth a second thread, and how finely they are shared out.
  int64_t minimum_work = 1 << 17, tasks_per_thread = 8;

  Blocking() = default;
  explicit Blocking(const KernelContext& context);
  static std::vector<Parameter> Parameters();
  int64_t RowsPerBlock(int64_t shared) const;
};

// On this thread: rows `first` to `last` - 1, and panels `first_panel` to `last_panel` - 1.
void MultiplyBlock(const Product& product, const Blocking& blocking, int64_t first, int64_t last,
                   int64_t first_panel, int64_t last_panel);
inline void MultiplyHere(const Product& product, const Blocking& blocking, int64_t rows) {
  MultiplyBlock(product, blocking, 0, rows, 0, product.b.count());
}

// On all threads, for `count` products of `rows` rows and of one depth.
void Multiply(KernelCall& call, const Product* products, size_t count, const Blocking& blocking,
              int64_t rows);

}  // namespace onnx_light_cpu
