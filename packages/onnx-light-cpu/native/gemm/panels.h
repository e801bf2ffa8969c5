// The right-hand side B of a float product, packed so that a tile reads it in one run.
#pragma once

#include <algorithm>

#include "gemm/gemm.simd.h"
#include "gemm/threading.h"

namespace onnx_light_cpu {

// B is cut into panels of NR = Gemm().panel_columns columns. Each panel holds its `depth` rows one after
// another. If the last panel has fewer columns, its rows are filled up with zeros to whole vectors only.
struct Panels {
  int64_t depth = 0, columns = 0;
  const float* data = nullptr;
  int64_t panel_step = 0, row_step = 0;
  const float* partial = nullptr;  // where such a last panel starts; null if it is filled up to NR columns
  Storage storage = Storage::kFloat32;

  int64_t count() const { return CeilDiv(columns, Gemm().panel_columns); }
  // Says whether the whole panels are read from a row-major matrix, without packing.
  bool in_place() const { return storage == Storage::kFloat32 && row_step != Gemm().panel_columns; }
  int width(int64_t panel) const {
    return static_cast<int>(std::min<int64_t>(Gemm().panel_columns, columns - panel * Gemm().panel_columns));
  }
  // Returns the distance between the rows of a panel.
  int64_t step(int64_t panel) const {
    return IsPartial(panel) ? RoundUp(width(panel), Gemm().lanes) : row_step;
  }
  float* start(int64_t panel) const {
    return const_cast<float*>(IsPartial(panel) ? partial : data + panel * panel_step);
  }
  bool IsPartial(int64_t panel) const { return partial && width(panel) < Gemm().panel_columns; }
  // Returns a view of `count` rows from `first` on.
  Panels Rows(int64_t first, int64_t count) const;

  // Returns how much memory the panels of a matrix take.
  static int64_t Floats(int64_t depth, int64_t columns) {
    return CheckedProduct(depth, RoundUp(columns, Gemm().lanes));
  }
  // Lays panels out over that much `memory`, which is yet to be filled.
  static Panels Over(float* memory, int64_t depth, int64_t columns);
  // Views a row-major matrix. Only a partial last panel is packed, into scratch memory.
  static Panels InPlace(KernelCall& call, const float* matrix, int64_t depth, int64_t columns);
  // Packs a float or float16 matrix with two bytes for each weight. Only Pack may call this.
  static Panels Narrowed(KernelCall& call, const Tensor& matrix, bool transposed, Storage storage);

  // These pack a matrix whose element (k, j) is from[k * from_row + j * from_column]: one panel, all panels,
  // and all panels on all threads.
  void Fill(int64_t panel, const float* from, int64_t from_row, int64_t from_column) const;
  void Fill(const float* from, int64_t from_row, int64_t from_column) const;
  void Fill(KernelCall& call, const float* from, int64_t from_row, int64_t from_column) const;
};

}  // namespace onnx_light_cpu
