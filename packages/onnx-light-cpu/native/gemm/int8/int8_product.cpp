#include "gemm/int8/int8_product.h"

#include <algorithm>

namespace onnx_light_cpu {
namespace {

// This is MC. The sums of a block for a strip of columns then take half of the first-level cache.
constexpr int64_t kMostRows = 10 * kInt8TileRows;
// The epilogue costs each result about as much as this many multiply-adds.
constexpr int64_t kEpilogueCost = 32;

// A block of rows of A as the tiles read them: unsigned, and readable up to a whole step.
struct alignas(kLineBytes) Block {
  int64_t product = -1, first = 0;
  Int8Rows rows{};
  SquaredNorm* norms = nullptr;  // if the method has short sums
  uint32_t sums[kMostRows];      // of each row, if the weights have zero points

  static bool NeedsCopy(const Int8Products& p) { return p.gather || p.a.sign_flip || p.b.depth % kStepDepth; }
  // Long rows are an odd number of cache lines apart, so that those of a tile do not evict each other.
  static int64_t CopyStep(int64_t depth) {
    return depth > 2 * kLineBytes ? RoundUp(depth, kLineBytes) | kLineBytes : RoundUp(depth, 16);
  }

  // Does nothing if the block holds these rows already.
  void Load(const Int8Products& p, const ProductPart& part, uint8_t* memory) {
    if (product == part.product && first == part.first_row) return;
    product = part.product;
    first = part.first_row;
    const uint8_t* a = p.items[product].a;
    const int64_t count = part.last_row - first;
    const Int8Method& method = ActiveInt8Method();
    const bool copied = NeedsCopy(p);
    const int64_t step = copied ? CopyStep(p.b.depth) : p.a_step;
    const uint8_t* data = copied ? memory : a + first * step;
    rows = {data, count, step, RoundUp(p.b.depth, kStepDepth), method.offset(p.a.zero_point)};
    if (p.gather) {
      p.gather(p, a, first, count, memory, step);
    } else if (copied) {
      Int8Convert().copy(a + first * p.a_step, p.a_step, memory, step, count, p.b.depth, p.a.sign_flip);
    }
    if (norms) method.squared_norms(rows, norms);
    if (!p.terms.weight_zero_points) return;
    for (int64_t r = 0; r < count; ++r) {
      uint32_t sum = 0;
      for (int64_t k = 0; k < p.b.depth; ++k) sum += data[r * step + k];
      sums[r] = sum;
    }
  }
};

// A strip of a result in bytes is one cache line of each row, which no processor's prefetcher follows.
void PrefetchBytes(const Int8Result& result, int64_t row, int64_t begin, int64_t end, int64_t column) {
  if (result.kind != Int8Result::kBytes) return;
  for (int64_t r = row + begin; r < row + end; ++r) {
    __builtin_prefetch(static_cast<uint8_t*>(result.y) + r * result.step + column, 1, 2);
    if (result.residual) __builtin_prefetch(result.residual + r * result.step + column, 0, 2);
    __asm__ volatile("");  // or GCC takes the loop for one without effect
  }
}

void MultiplyBlock(const Int8Products& p, const Int8Product& item, const Block& a, int64_t first_panel,
                   int64_t last_panel) {
  const Int8Method& method = ActiveInt8Method();
  const int64_t width = method.panel_columns, rows = a.rows.count;
  alignas(64) int32_t sums[kMostRows * kStripColumns];
  for (int64_t panel = first_panel; panel < last_panel;) {
    const int64_t column = panel * width, term = item.first_term + column;
    int64_t done = 0;
    for (; done < kStripColumns && panel < last_panel; done += width, ++panel) {
      const Int8Panel own = p.b.Panel(item.matrix, panel);
      const Int8Panel next = p.b.Panel(item.matrix, panel + 1 < last_panel ? panel + 1 : first_panel);
      PrefetchBytes(p.result, item.row + a.first, rows * done / kStripColumns,
                    rows * (done + width) / kStripColumns, item.column + column);
      method.multiply({a.rows, a.norms, own, next.chunks, p.terms.start + term + done, sums + done});
    }
    const int64_t columns = std::min(done, p.b.columns - column);
    for (int64_t r = 0; p.terms.weight_zero_points && r < rows; ++r) {
      int32_t* row = sums + r * kStripColumns;
      for (int64_t j = 0; j < columns; ++j)
        row[j] = static_cast<int32_t>(row[j] - p.terms.weight_zero_points[term + j] * a.sums[r]);
    }
    Int8Convert().finish(p.result, sums, kStripColumns, item.row + a.first, rows, item.column + column,
                         columns);
  }
}

// Returns room for the norms of a block, or null if the method needs none.
SquaredNorm* NormsFor(KernelCall& call, int64_t depth) {
  if (!ActiveInt8Method().squared_norms) return nullptr;
  const int64_t count = kMostRows / kInt8TileRows * CeilDiv(depth, kChunkDepth) + 1;
  return call.Scratch<SquaredNorm>(RoundUp(count, kLineBytes / sizeof(SquaredNorm)));
}

}  // namespace

Int8Scratch Int8Scratch::For(KernelCall& call, int64_t rows, int64_t depth) {
  return {call.Scratch<uint8_t>(std::min(rows, kMostRows) * Block::CopyStep(depth) + kLineBytes),
          NormsFor(call, depth)};
}

void MultiplyHere(const Int8Products& p, int64_t first_panel, int64_t last_panel,
                  const Int8Scratch& scratch) {
  Block block;
  block.norms = scratch.norms;
  for (int64_t row = 0; row < p.rows; row += kMostRows) {
    block.Load(p, {0, row, std::min(row + kMostRows, p.rows), first_panel, last_panel}, scratch.rows);
    MultiplyBlock(p, p.items[0], block, first_panel, last_panel);
  }
}

void Multiply(KernelCall& call, const Int8Products& p, const Threading& threading) {
  if (p.count == 0 || p.rows == 0 || p.b.panels_each == 0) return;
  ProductShape shape;
  shape.count = p.count;
  shape.rows = p.rows;
  shape.columns = p.b.columns;
  shape.panels = p.b.panels_each;
  shape.cost = p.b.depth + kEpilogueCost;
  shape.tile_rows = kInt8TileRows;
  shape.block_rows = kMostRows;
  shape.by_columns = p.count == 1 && p.b.columns > p.rows;
  shape.prepares_rows = true;

  const int64_t threads = call.threads();
  const int64_t copied = Block::NeedsCopy(p) ? std::min(p.rows, kMostRows) * Block::CopyStep(p.b.depth) : 0;
  const int64_t room = copied + kLineBytes;
  uint8_t* copies = call.Scratch<uint8_t>(CheckedProduct(room, threads));
  Block* blocks = call.Scratch<Block>(threads);
  for (int64_t i = 0; i < threads; ++i) {
    new (blocks + i) Block;
    blocks[i].norms = NormsFor(call, p.b.depth);
  }

  ProductSplit(shape, threading, threads).ForEach(call, [&](const ProductPart& part, int thread) {
    blocks[thread].Load(p, part, copies + thread * room);
    MultiplyBlock(p, p.items[part.product], blocks[thread], part.first_panel, part.last_panel);
  });
}

}  // namespace onnx_light_cpu
