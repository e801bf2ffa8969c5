#include "gemm/int8_product.h"

#include <algorithm>

namespace onnx_light_cpu {
namespace {

// Of one block. Its sums for a strip of columns then take half of the first-level cache.
constexpr int64_t kMostRows = 10 * kInt8TileRows;
constexpr double kWorkPerTask = 1 << 18;  // multiply-adds

// Lays the windows of some output pixels out as rows, with the zero point where they leave the image.
void GatherWindows(const Int8Products& p, const uint8_t* x, int64_t first, int64_t count, uint8_t* to,
                   int64_t to_step) {
  const Geometry& g = *p.window;
  const int64_t channels = p.b.depth / (g.y.kernel * g.x.kernel), width = g.x.kernel * channels;
  // Neighbouring taps of a kernel's row may lie side by side, and then make one run of bytes.
  const bool joined = channels == p.a_step && g.x.dilation == 1;
  for (int64_t pixels; count > 0; first += pixels, count -= pixels, to += pixels * to_step) {
    const int64_t line = first / g.x.output, column = first % g.x.output, row = line % g.y.output;
    pixels = std::min(count, SameTaps(g.x, column));
    const int64_t top = g.y.first_tap(row), bottom = g.y.last_tap(row);
    const int64_t left = g.x.first_tap(column), right = g.x.last_tap(column);
    if (bottom - top < g.y.kernel || right - left < g.x.kernel) std::memset(to, p.a.zero, pixels * to_step);
    const int64_t taps = joined ? right - left : 1;
    for (int64_t i = top; i < bottom; ++i) {
      const int64_t start = (line / g.y.output * g.y.input + g.y.origin(row) + i * g.y.dilation) * g.x.input;
      for (int64_t j = left; j < right; j += taps) {
        Int8Image().copy(x + (start + g.x.origin(column) + j * g.x.dilation) * p.a_step,
                         g.x.stride * p.a_step, to + i * width + j * channels, to_step, pixels,
                         taps * channels, p.a.flip);
      }
    }
  }
}

// Some rows of A as the tiles read them: unsigned, and readable up to a whole step.
struct Block {
  int64_t first = 0;
  Int8Rows rows{};
  Int8Energy* energies = nullptr;  // if the method has short sums
  uint32_t sums[kMostRows];        // of each row, if the weights have zero points

  static bool NeedsCopy(const Int8Products& p) { return p.window || p.a.flip || p.b.depth % kStepDepth; }
  // An odd number of cache lines, so that the rows of a tile do not evict each other.
  static int64_t CopyStep(int64_t depth) {
    return depth > 128 ? RoundUp(depth, 64) | 64 : RoundUp(depth, 16);
  }

  void Load(const Int8Products& p, const uint8_t* a, int64_t count, uint8_t* memory) {
    const Int8Method& method = ActiveInt8Method();
    const bool copied = NeedsCopy(p);
    const int64_t step = copied ? CopyStep(p.b.depth) : p.a_step;
    const uint8_t* data = copied ? memory : a + first * step;
    rows = {data, count, step, RoundUp(p.b.depth, kStepDepth), method.centre(p.a.zero)};
    if (p.window) {
      GatherWindows(p, a, first, count, memory, step);
    } else if (copied) {
      Int8Image().copy(a + first * p.a_step, p.a_step, memory, step, count, p.b.depth, p.a.flip);
    }
    if (energies) method.measure(rows, energies);
    for (int64_t r = 0; p.terms.weight_zeros && r < count; ++r) {
      uint32_t sum = 0;
      for (int64_t k = 0; k < p.b.depth; ++k) sum += data[r * step + k];
      sums[r] = sum;
    }
  }
};

// A strip of a result in bytes is one cache line of each row, which no processor's prefetcher follows.
void PrefetchBytes(const Int8Result& result, int64_t row, int64_t begin, int64_t end, int64_t column) {
  for (int64_t r = row + begin; result.kind == Int8Result::kBytes && r < row + end; ++r) {
    __builtin_prefetch(static_cast<uint8_t*>(result.y) + r * result.step + column, 1, 2);
    if (result.residual) __builtin_prefetch(result.residual + r * result.step + column, 0, 2);
    __asm__ volatile("");  // or GCC takes the loop for one without effect
  }
}

void MultiplyBlock(const Int8Products& p, const Int8Product& item, const Block& a, int64_t first_panel,
                   int64_t last_panel) {
  const Int8Method& method = ActiveInt8Method();
  const Int8Panel* panels = p.b.panels + item.matrix * p.b.panels_each;
  const int64_t width = method.panel_columns, rows = a.rows.count;
  alignas(64) int32_t sums[kMostRows * kStripColumns];
  for (int64_t panel = first_panel; panel < last_panel;) {
    const int64_t column = panel * width, term = item.first_term + column;
    int64_t done = 0;
    for (; done < kStripColumns && panel < last_panel; done += width, ++panel) {
      const Int8Panel& next = panels[panel + 1 < last_panel ? panel + 1 : first_panel];
      PrefetchBytes(p.result, item.row + a.first, rows * done / kStripColumns,
                    rows * (done + width) / kStripColumns, item.column + column);
      method.multiply(
          {a.rows, a.energies, panels[panel], next.chunks, p.terms.start + term + done, sums + done});
    }
    const int64_t columns = std::min(done, p.b.columns - column);
    for (int64_t r = 0; p.terms.weight_zeros && r < rows; ++r) {
      int32_t* row = sums + r * kStripColumns;
      for (int64_t j = 0; j < columns; ++j)
        row[j] = static_cast<int32_t>(row[j] - p.terms.weight_zeros[term + j] * a.sums[r]);
    }
    Int8Convert().finish(p.result, sums, kStripColumns, item.row + a.first, rows, item.column + column,
                         columns);
  }
}

}  // namespace

void Multiply(KernelCall& call, const Int8Products& p) {
  const int64_t panels = p.b.panels_each, threads = call.threads();
  if (p.count == 0 || p.rows == 0 || panels == 0) return;
  // A single row is bound by reading the weights, which costs about as much as four rows of arithmetic.
  const double work = static_cast<double>(p.count * std::max<int64_t>(p.rows, 4)) *
                      static_cast<double>(p.b.columns) * static_cast<double>(p.b.depth + 32);
  const auto worth = static_cast<int64_t>(std::min(work / kWorkPerTask, 1e6));
  const int64_t wanted = threads == 1 || worth < 2 ? 1 : std::min(RoundUp(worth, 2), 8 * threads);

  // Every block of rows reads all the weights, and every group of panels all of A: split what is larger.
  const bool by_columns = p.count == 1 && p.b.columns > p.rows;
  int64_t blocks = CeilDiv(p.rows, kMostRows);
  if (wanted > 1 && !by_columns && p.rows >= 24 * threads) blocks = RoundUp(blocks, threads);
  int64_t groups = CeilDiv(wanted, p.count * blocks);
  if (wanted > 1 && by_columns) groups = RoundUp(groups, threads);
  groups = std::min(groups, panels);

  const int64_t all_blocks = p.count * blocks, units = all_blocks * groups;
  const int64_t tasks = wanted == 1 ? 1 : std::min(units, 2 * wanted), tiles = CeilDiv(p.rows, kInt8TileRows);
  const int64_t room = Block::NeedsCopy(p) ? std::min(p.rows, kMostRows) * Block::CopyStep(p.b.depth) : 0;
  uint8_t* copies = call.Scratch<uint8_t>(CheckedProduct(room + 64, threads));
  struct alignas(64) Held {
    int64_t index = -1;
    Block block;
  };
  Held* held = call.Scratch<Held>(threads);
  const int64_t measures = RoundUp(kMostRows / kInt8TileRows * CeilDiv(p.b.depth, kChunkDepth) + 1, 32);
  for (int64_t i = 0; i < threads; ++i) {
    new (held + i) Held;
    if (ActiveInt8Method().measure) held[i].block.energies = call.Scratch<Int8Energy>(measures);
  }

  call.ParallelFor(tasks, [&](int64_t task, int thread) {
    for (int64_t unit = units * task / tasks; unit < units * (task + 1) / tasks; ++unit) {
      const int64_t index = by_columns ? unit % all_blocks : unit / groups;
      const int64_t group = by_columns ? unit / all_blocks : unit % groups;
      const Int8Product& item = p.items[index / blocks];
      Block& block = held[thread].block;
      if (std::exchange(held[thread].index, index) != index) {
        block.first = tiles * (index % blocks) / blocks * kInt8TileRows;
        const int64_t end = std::min(p.rows, tiles * (index % blocks + 1) / blocks * kInt8TileRows);
        block.Load(p, item.a, end - block.first, copies + thread * (room + 64));
      }
      MultiplyBlock(p, item, block, panels * group / groups, panels * (group + 1) / groups);
    }
  });
}

}  // namespace onnx_light_cpu
