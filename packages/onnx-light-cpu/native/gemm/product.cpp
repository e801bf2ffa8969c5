#include "gemm/product.h"
#include "simd/arrays.h"

#include <algorithm>

namespace onnx_light_cpu {
namespace {

constexpr int64_t kMostRows = 384;  // of one block
constexpr int64_t kShallow = 128, kFewRows = 36;
constexpr int64_t kNoOffset = 0;

// The size of the fewest equal pieces that are at most `most` long, in whole units.
int64_t EvenPiece(int64_t total, int64_t most, int64_t unit) {
  return total <= most ? total : RoundUp(CeilDiv(total, CeilDiv(total, most)), unit);
}

// A stretch of the shared dimension: whole segments, or a part of one.
struct Stretch {
  int64_t segment, segments, start, depth;
};

}  // namespace

int Panels::width(int64_t panel) const {
  return static_cast<int>(std::min<int64_t>(Gemm().panel_columns, columns - panel * Gemm().panel_columns));
}

int64_t Panels::step(int64_t panel) const {
  return !narrow || width(panel) == Gemm().panel_columns ? row_step : RoundUp(width(panel), Gemm().lanes);
}

float* Panels::start(int64_t panel) const {
  return const_cast<float*>(!narrow || width(panel) == Gemm().panel_columns ? data + panel * panel_step
                                                                            : narrow);
}

Panels Panels::Over(float* memory, int64_t depth, int64_t columns) {
  const int64_t width = Gemm().panel_columns;
  return {depth, columns, memory, depth * width, width, memory + columns / width * depth * width};
}

Panels Panels::Narrowed(KernelCall& call, const Tensor& matrix, bool transposed, Storage storage) {
  constexpr int64_t kRows = 64, kMostWidth = 64;  // of a piece, which passes through floats
  const GemmTable& simd = Gemm();
  const bool paired = storage == Storage::kBfloat16, half = matrix.dtype() == kFloat16;
  const int64_t depth = matrix.dim(transposed), width = simd.panel_columns, stored_step = matrix.dim(1);
  Panels b{paired ? CeilDiv(depth, 2) : depth, matrix.dim(!transposed)};
  b.storage = storage, b.row_step = paired ? width : width / 2, b.panel_step = b.depth * b.row_step;
  b.data = call.Keep<float>(CheckedProduct(b.count(), b.panel_step));
  if (depth == 0) return b;
  call.ParallelRanges(b.count(), 16384 / b.panel_step, [&](int64_t begin, int64_t end) {
    float wide[kRows * kMostWidth], piece[kRows * kMostWidth];
    for (int64_t k = 0; k < depth; k += kRows) {
      for (int64_t panel = begin; panel < end; ++panel) {
        const int64_t rows = std::min(kRows, depth - k), columns = b.width(panel);
        const int64_t at = transposed ? panel * width * stored_step + k : k * stored_step + panel * width;
        const int64_t runs = transposed ? columns : rows, length = transposed ? rows : columns;
        for (int64_t i = 0; half && i < runs; ++i) {
          Arrays().widen(static_cast<uint16_t*>(matrix.data()) + at + i * stored_step, wide + i * length,
                         length);
        }
        if (rows < kRows || columns < width) std::fill_n(piece, kRows * width, 0.0f);
        const int64_t step = half ? length : stored_step;
        simd.pack(half ? wide : matrix.AsFloat() + at, transposed ? 1 : step, transposed ? step : 1, rows,
                  b.width(panel), piece, width);
        float* to = b.start(panel) + k * width / 2;
        if (!paired) Arrays().narrow(piece, reinterpret_cast<uint16_t*>(to), rows * width);
        for (int64_t i = 0; paired && i < rows; i += 2)
          simd.pair_rows(piece + i * width, piece + (i + 1) * width, width, to + i * width / 2);
      }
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
  if (depth == 0) return;
  call.ParallelRanges(count(), 16384 / panel_step, [&](int64_t begin, int64_t end) {
    // A few rows of many panels at a time, so that a row-major source is read in long runs.
    const int64_t rows = from_column == 1 ? 32 : depth;
    for (int64_t k = 0; k < depth; k += rows) {
      for (int64_t panel = begin; panel < end; ++panel) {
        Gemm().pack(from + k * from_row + panel * Gemm().panel_columns * from_column, from_row, from_column,
                    std::min(rows, depth - k), width(panel), start(panel) + k * step(panel), step(panel));
      }
    }
  });
}

Blocking::Blocking(const KernelContext& context)
    : block_bytes(context.Tuned("blocking.kilobytes") << 10),
      depth(context.Tuned("blocking.depth")),
      minimum_work(context.Tuned("parallel.minimum_work")),
      tasks_per_thread(context.Tuned("parallel.tasks_per_thread")) {}

std::vector<Parameter> Blocking::Parameters() {
  const Blocking usual;
  return {{"blocking.kilobytes", usual.block_bytes >> 10, 1, 1 << 16, {96, 192, 512}},
          {"blocking.depth", usual.depth, 4, 1 << 14, {256, 768, 1536}},
          {"parallel.minimum_work", usual.minimum_work, 1, int64_t{1} << 40, {1 << 15, 1 << 17, 1 << 19}},
          {"parallel.tasks_per_thread", usual.tasks_per_thread, 1, 64, {2, 8, 16}}};
}

int64_t Blocking::RowsPerBlock(int64_t shared) const {
  const int64_t tile = Gemm().tile_rows, stretch = shared > 0 ? EvenPiece(shared, depth, 4) : 1;
  return std::clamp<int64_t>(block_bytes / 4 / stretch, tile, kMostRows) / tile * tile;
}

void MultiplyBlock(const Product& product, const Blocking& blocking, int64_t first, int64_t last,
                   int64_t first_panel, int64_t last_panel) {
  if (first >= last) return;
  const GemmTable& simd = Gemm();
  const RowSource& a = product.a;
  const Panels& b = product.b;
  const int64_t length = b.depth / a.segments;
  const int64_t most_depth = length > blocking.depth ? EvenPiece(length, blocking.depth, 16) : length;
  const int64_t most_segments = b.depth <= blocking.depth
                                    ? a.segments
                                    : EvenPiece(a.segments, std::max<int64_t>(1, blocking.depth / length), 1);
  const auto stretch_at = [&](int64_t segment, int64_t start) {
    return Stretch{segment, std::min(most_segments, a.segments - segment), start,
                   std::min(most_depth, length - start)};
  };
  const auto weights = [&](const Stretch& s, int64_t panel) {
    return b.start(panel) + (s.segment * length + s.start) * b.step(panel);
  };
  // A shallow product is bound by its result, which is best written a few whole rows at a time.
  const int64_t fitting =
      b.depth <= kShallow || last - first <= kFewRows ? kFewRows : blocking.RowsPerBlock(b.depth);
  const int64_t most_rows = EvenPiece(last - first, fitting, simd.tile_rows);
  // Small weights stay in cache. What comes from afar then is the next rows of A, or of the result if wider.
  const bool wide = b.columns > b.depth;
  const float* stream = !wide ? a.data : product.addend && product.addend_step ? product.addend : product.c;
  const int64_t stream_step = !wide ? a.step : stream == product.c ? product.c_step : product.addend_step;
  const bool resident = b.depth * b.columns * 4 <= blocking.block_bytes && (wide || !a.locate) &&
                        stream_step == (wide ? b.columns : b.depth);
  const float* starts[kMostRows];

  for (int64_t row = first; row < last; row += most_rows) {
    PanelProduct p{};
    p.rows = std::min(most_rows, last - row);
    p.c_step = product.c_step;
    p.alpha = product.alpha;
    p.storage = b.storage;
    p.addend_step = product.addend_step;
    if (a.locate) a.locate(a, row, p.rows, starts);
    p.row_starts = a.locate ? starts : nullptr;
    p.a = a.locate ? nullptr : a.data + row * a.step;
    p.a_step = a.step;

    for (Stretch s = stretch_at(0, 0), next; s.segments > 0; s = next) {
      next = s.start + s.depth < length ? stretch_at(s.segment, s.start + s.depth)
                                        : stretch_at(s.segment + s.segments, 0);
      const bool opening = s.segment == 0 && s.start == 0, closing = next.segments == 0;
      const int64_t* offsets = a.segment_offsets ? a.segment_offsets + s.segment : &kNoOffset;
      const int64_t shifted = *offsets + s.start;
      p.segment_offsets = s.segments == 1 ? &shifted : offsets;
      p.segments = s.segments;
      p.depth = s.depth;
      p.accumulate = product.accumulate || !opening;
      p.activation = closing ? product.activation : Activation{};

      for (int64_t panel = first_panel; panel < last_panel; ++panel) {
        const int64_t column = panel * simd.panel_columns;
        p.columns = b.width(panel);
        p.b = weights(s, panel);
        p.b_step = b.step(panel);
        p.upcoming = panel + 1 < last_panel   ? weights(s, panel + 1)
                     : !closing               ? weights(next, first_panel)
                     : row + p.rows < last    ? b.start(first_panel)
                     : last_panel < b.count() ? b.start(last_panel)
                                              : product.upcoming;
        if (b.in_place()) p.upcoming = nullptr;
        p.upcoming_bytes = s.segments * s.depth * b.row_step * 4;
        if (resident && row > 0) {
          const int64_t share = p.rows * stream_step / (last_panel - first_panel);
          p.upcoming = stream + (row + p.rows) * stream_step + (panel - first_panel) * share;
          p.upcoming_bytes = share * 4;
        }
        p.c = product.c + row * product.c_step + column;
        p.scale = product.scale ? product.scale + column : nullptr;
        p.bias = opening && product.bias ? product.bias + column : nullptr;
        p.addend = opening && product.addend ? product.addend + row * product.addend_step + column : nullptr;
        simd.multiply(p);
      }
    }
  }
}

void Multiply(KernelCall& call, const Product* products, size_t count, const Blocking& blocking,
              int64_t rows) {
  int64_t panels = 0, columns = 0;
  for (size_t i = 0; i < count; ++i) panels += products[i].b.count(), columns += products[i].b.columns;
  if (rows == 0 || panels == 0) return;
  const int64_t tile = Gemm().tile_rows, tiles = CeilDiv(rows, tile), depth = products[0].b.depth,
                threads = call.threads();
  // A single row is bound by reading the weights, which costs about as much as four rows of arithmetic.
  const double work = static_cast<double>(std::max<int64_t>(rows, 4)) * static_cast<double>(columns) *
                      static_cast<double>(depth + 8);
  const auto worth =
      static_cast<int64_t>(std::min(2 * work / static_cast<double>(blocking.minimum_work), 1e6));
  const int64_t wanted =
      threads == 1 || worth < 2 ? 1 : std::min(RoundUp(worth, 2), threads * blocking.tasks_per_thread);

  // Every block of rows reads all the weights, and every group of panels all of A: split what is larger.
  int64_t blocks = CeilDiv(rows, blocking.RowsPerBlock(depth));
  if (wanted > 1 && (blocks > 1 || rows >= columns)) blocks = RoundUp(blocks, threads);
  if (rows >= 2 * columns || panels * blocks < wanted)
    blocks = std::max(blocks, std::min(wanted, RoundUp(CeilDiv(tiles, 8), threads)));
  if (panels * blocks < wanted) blocks = CeilDiv(wanted, panels);
  blocks = wanted == 1 ? 1 : std::min(blocks, tiles);
  const int64_t groups = std::min(panels, CeilDiv(wanted, blocks));

  call.ParallelFor(blocks * groups, [&](int64_t task, int) {
    const int64_t block = task / groups, group = task % groups;
    const int64_t first = tiles * block / blocks * tile,
                  last = std::min(rows, tiles * (block + 1) / blocks * tile);
    int64_t begin = panels * group / groups, end = panels * (group + 1) / groups;
    for (size_t i = 0; i < count && end > 0; ++i) {
      const int64_t own = products[i].b.count();
      if (begin < own)
        MultiplyBlock(products[i], blocking, first, last, std::max<int64_t>(begin, 0), std::min(end, own));
      begin -= own, end -= own;
    }
  });
}

}  // namespace onnx_light_cpu
