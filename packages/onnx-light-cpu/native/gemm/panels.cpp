#include "gemm/panels.h"

#include <algorithm>

#include "simd/arrays.h"

namespace onnx_light_cpu {

Panels Panels::Rows(int64_t first, int64_t count) const {
  Panels rows = *this;
  rows.depth = count;
  rows.data += first * row_step;
  if (partial) rows.partial += first * RoundUp(columns % Gemm().panel_columns, Gemm().lanes);
  return rows;
}

Panels Panels::Over(float* memory, int64_t depth, int64_t columns) {
  Panels b{depth, columns, memory};
  b.row_step = Gemm().panel_columns;
  b.panel_step = depth * b.row_step;
  b.partial = memory + columns / b.row_step * b.panel_step;
  return b;
}

Panels Panels::InPlace(KernelCall& call, const float* matrix, int64_t depth, int64_t columns) {
  const int64_t width = Gemm().panel_columns;
  Panels b{depth, columns, matrix};
  b.row_step = columns;
  b.panel_step = width;
  b.partial = call.Scratch<float>(Floats(depth, columns % width));
  if (columns % width) b.Fill(columns / width, matrix, columns, 1);
  return b;
}

Panels Panels::Narrowed(KernelCall& call, const Tensor& matrix, bool transposed, Storage storage) {
  constexpr int64_t kPieceRows = 64;  // a piece of a panel is packed as floats on the stack, then narrowed
  const GemmTable& simd = Gemm();
  const bool bfloat16 = storage == Storage::kBfloat16;
  const int64_t depth = matrix.dim(transposed), width = simd.panel_columns, stored_step = matrix.dim(1);
  Panels b{bfloat16 ? CeilDiv(depth, 2) : depth, matrix.dim(!transposed)};
  b.storage = storage;
  b.row_step = bfloat16 ? width : width / 2;
  b.panel_step = b.depth * b.row_step;
  b.data = call.Keep<float>(CheckedProduct(b.count(), b.panel_step));
  if (call.Restoring()) return b;

  const auto pack_piece = [&](int64_t panel, int64_t k) {
    float widened[kPieceRows * kWidestPanel], piece[kPieceRows * kWidestPanel];
    const int64_t rows = std::min(kPieceRows, depth - k), columns = b.width(panel);
    const int64_t at = transposed ? panel * width * stored_step + k : k * stored_step + panel * width;
    const float* from = widened;
    int64_t step = transposed ? rows : columns;
    if (matrix.dtype() == kFloat16) {
      const auto* halves = static_cast<const uint16_t*>(matrix.data()) + at;
      for (int64_t i = 0; i < (transposed ? columns : rows); ++i)
        Arrays().widen(halves + i * stored_step, widened + i * step, step);
    } else {
      from = matrix.AsFloat() + at;
      step = stored_step;
    }
    if (rows < kPieceRows || columns < width) std::fill_n(piece, kPieceRows * width, 0.0f);
    simd.pack(from, transposed ? 1 : step, transposed ? step : 1, rows, b.width(panel), piece, width);
    float* to = b.start(panel) + k * width / 2;
    if (!bfloat16) return Arrays().narrow(piece, reinterpret_cast<uint16_t*>(to), rows * width);
    for (int64_t i = 0; i < rows; i += 2)
      simd.pair_rows(piece + i * width, piece + (i + 1) * width, width, to + i * width / 2);
  };
  call.ParallelRanges(b.count(), GrainFor(b.panel_step), [&](int64_t begin, int64_t end) {
    for (int64_t k = 0; k < depth; k += kPieceRows) {
      for (int64_t panel = begin; panel < end; ++panel) pack_piece(panel, k);
    }
  });
  return b;
}

void Panels::Fill(int64_t panel, const float* from, int64_t from_row, int64_t from_column) const {
  if (depth == 0) return;
  Gemm().pack(from + panel * Gemm().panel_columns * from_column, from_row, from_column, depth, width(panel),
              start(panel), step(panel));
}

void Panels::Fill(const float* from, int64_t from_row, int64_t from_column) const {
  for (int64_t panel = 0; panel < count(); ++panel) Fill(panel, from, from_row, from_column);
}

void Panels::Fill(KernelCall& call, const float* from, int64_t from_row, int64_t from_column) const {
  // Taking a few rows of many panels at a time reads a row-major source in long runs.
  constexpr int64_t kRowsAtATime = 32;
  const int64_t rows = from_column == 1 ? kRowsAtATime : depth;
  call.ParallelRanges(count(), GrainFor(panel_step), [&](int64_t begin, int64_t end) {
    for (int64_t k = 0; k < depth; k += rows) {
      const Panels band = Rows(k, std::min(rows, depth - k));
      for (int64_t panel = begin; panel < end; ++panel)
        band.Fill(panel, from + k * from_row, from_row, from_column);
    }
  });
}

}  // namespace onnx_light_cpu
