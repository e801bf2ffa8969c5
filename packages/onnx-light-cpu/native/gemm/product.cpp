#include "gemm/product.h"

#include <algorithm>

namespace onnx_light_cpu {
namespace {

// The starts of a block's rows are listed on the stack, which bounds MC.
constexpr int64_t kMostRows = 384;
// A product up to this deep is bound by writing its result, which is best done a few whole rows at a time.
constexpr int64_t kShallowDepth = 128, kFewRows = 36;
// Each KC block adds to the result in float. After this many, the sums move on to doubles, or they would
// drift.
constexpr int kMostFloatUpdates = 128;
constexpr int64_t kNoOffset = 0;

// Returns the size of the fewest equal pieces that are at most `most` long, rounded up to whole units.
int64_t EvenPiece(int64_t total, int64_t most, int64_t unit) {
  return total <= most ? total : RoundUp(CeilDiv(total, CeilDiv(total, most)), unit);
}

// Steps through the KC blocks of the depth. A block is several whole segments, or a part of one.
struct DepthBlock {
  DepthBlock(const Product& product, int64_t most_depth)
      : all_segments(product.a.segments), length(product.b.depth / all_segments) {
    depth_step = EvenPiece(length, most_depth, kLineFloats);
    segment_step = all_segments;
    if (product.b.depth > most_depth)
      segment_step = EvenPiece(all_segments, std::max<int64_t>(1, most_depth / length), 1);
  }

  bool first() const { return segment == 0 && start == 0; }
  bool past_end() const { return segment >= all_segments; }
  int64_t segments() const { return std::min(segment_step, all_segments - segment); }
  int64_t depth() const { return std::min(depth_step, length - start); }  // of each of those segments
  const float* Weights(const Panels& b, int64_t panel) const {
    return b.start(panel) + (segment * length + start) * b.step(panel);
  }

  DepthBlock Next() const {
    DepthBlock next = *this;
    next.start += depth_step;
    if (next.start >= length) {
      next.start = 0;
      next.segment += segment_step;
    }
    return next;
  }

  int64_t all_segments, length, depth_step, segment_step;
  int64_t segment = 0, start = 0;
};

// Small weights stay in the cache. What is worth prefetching then is the next block of rows: those of A, or
// those of the result if it is wider. Returns that dense matrix, or none.
RowSource RowsToPrefetch(const Product& product, const Blocking& blocking) {
  const Panels& b = product.b;
  if (b.depth * b.columns * int64_t{sizeof(float)} > blocking.block_bytes) return {};
  if (b.columns <= b.depth) return !product.a.locate && product.a.step == b.depth ? product.a : RowSource{};
  RowSource rows{product.c, product.c_step};
  if (product.addend && product.addend_step) rows = {product.addend, product.addend_step};
  return rows.step == b.columns ? rows : RowSource{};
}

// The totals, in double, of a block of a very deep product's result.
class LongSums {
 public:
  LongSums(float* c, int64_t c_step, int64_t rows, int64_t columns)
      : c_(c), c_step_(c_step), rows_(rows), columns_(columns) {}

  bool used() const { return !totals_.empty(); }

  void AddResult() {
    totals_.resize(rows_ * columns_);
    for (int64_t r = 0; r < rows_; ++r) {
      for (int64_t j = 0; j < columns_; ++j) totals_[r * columns_ + j] += c_[r * c_step_ + j];
    }
  }

  void Finish(const Activation& activation) {
    AddResult();
    for (int64_t r = 0; r < rows_; ++r) {
      float* row = c_ + r * c_step_;
      std::copy_n(&totals_[r * columns_], columns_, row);
      activation.ApplyToRows(row, 1, columns_, columns_);
    }
  }

 private:
  float* c_;
  int64_t c_step_, rows_, columns_;
  std::vector<double> totals_;
};

}  // namespace

Blocking::Blocking(const KernelContext& context)
    : block_bytes(context.Tuned("blocking.kilobytes") << 10),
      depth(context.Tuned("blocking.depth")),
      threading(Threading::Tuned(context)) {}

std::vector<Parameter> Blocking::Parameters() {
  const Blocking usual;
  std::vector<Parameter> parameters{
      {"blocking.kilobytes", usual.block_bytes >> 10, 1, 1 << 16, {96, 192, 384, 768}},
      {"blocking.depth", usual.depth, 4, 1 << 14, {256, 768, 1536}}};
  for (const Parameter& parameter : usual.threading.Parameters()) parameters.push_back(parameter);
  return parameters;
}

int64_t Blocking::RowsPerBlock(int64_t product_depth) const {
  const int64_t mr = Gemm().tile_rows, kc = product_depth > 0 ? EvenPiece(product_depth, depth, 4) : 1;
  return std::clamp(block_bytes / int64_t{sizeof(float)} / kc, mr, kMostRows) / mr * mr;
}

void MultiplyBlock(const Product& product, const Blocking& blocking, int64_t first, int64_t last,
                   int64_t first_panel, int64_t last_panel) {
  if (first >= last) return;
  const GemmTable& simd = Gemm();
  const RowSource& a = product.a;
  const Panels& b = product.b;
  const bool few_rows = b.depth <= kShallowDepth || last - first <= kFewRows;
  const int64_t mc =
      EvenPiece(last - first, few_rows ? kFewRows : blocking.RowsPerBlock(b.depth), simd.tile_rows);
  const int64_t nr = simd.panel_columns, columns = std::min(b.columns, last_panel * nr) - first_panel * nr;
  const DepthBlock first_block(product, blocking.depth);
  const RowSource streamed = RowsToPrefetch(product, blocking);
  const float* starts[kMostRows];

  PanelProduct p{};
  p.a_step = a.step;
  p.storage = b.storage;
  p.c_step = product.c_step;
  p.alpha = product.alpha;
  p.addend_step = product.addend_step;

  for (int64_t row = first; row < last; row += mc) {
    p.rows = std::min(mc, last - row);
    if (a.locate) {
      a.locate(a, row, p.rows, starts);
      p.row_starts = starts;
    } else {
      p.a = a.data + row * a.step;
    }
    float* c = product.c + row * product.c_step;
    LongSums long_sums(c + first_panel * nr, product.c_step, p.rows, columns);
    int updates = 0;

    for (DepthBlock block = first_block; !block.past_end();) {
      const DepthBlock next = block.Next();
      const int64_t* offsets = a.segment_offsets ? a.segment_offsets + block.segment : &kNoOffset;
      const int64_t shifted = *offsets + block.start;
      p.segments = block.segments();
      p.segment_offsets = p.segments == 1 ? &shifted : offsets;
      p.depth = block.depth();
      p.accumulate = block.first() ? product.accumulate : updates > 0;
      p.activation = next.past_end() && !long_sums.used() ? product.activation : Activation{};
      const float* slopes = p.activation.slopes;

      const auto weights_after = [&](int64_t panel) -> const float* {
        if (b.in_place()) return nullptr;
        if (panel + 1 < last_panel) return block.Weights(b, panel + 1);
        if (!next.past_end()) return next.Weights(b, first_panel);
        if (row + p.rows < last) return b.start(first_panel);
        return last_panel < b.count() ? b.start(last_panel) : product.upcoming;
      };

      for (int64_t panel = first_panel; panel < last_panel; ++panel) {
        const int64_t column = panel * nr;
        p.columns = b.width(panel);
        p.b = block.Weights(b, panel);
        p.b_step = b.step(panel);
        if (streamed.data && row > 0) {  // each panel fetches its share of the next rows
          const int64_t share = p.rows * streamed.step / (last_panel - first_panel);
          p.upcoming = streamed.data + (row + p.rows) * streamed.step + (panel - first_panel) * share;
          p.upcoming_bytes = share * sizeof(float);
        } else {
          p.upcoming = weights_after(panel);
          p.upcoming_bytes = p.segments * p.depth * b.row_step * sizeof(float);
        }
        p.c = c + column;
        if (slopes) p.activation.slopes = slopes + column;
        p.scale = product.scale ? product.scale + column : nullptr;
        p.bias = block.first() && product.bias ? product.bias + column : nullptr;
        p.addend = block.first() && product.addend ? product.addend + row * p.addend_step + column : nullptr;
        simd.multiply(p);
      }

      if (++updates == kMostFloatUpdates && !next.past_end()) {
        long_sums.AddResult();
        updates = 0;
      }
      block = next;
    }
    if (long_sums.used()) long_sums.Finish(product.activation.FromColumn(first_panel * nr));
  }
}

void Multiply(KernelCall& call, const Product* products, size_t count, const Blocking& blocking,
              int64_t rows) {
  // The products are split as one, with their panels side by side.
  ProductShape shape;
  for (size_t i = 0; i < count; ++i) {
    shape.panels += products[i].b.count();
    shape.columns += products[i].b.columns;
  }
  if (rows == 0 || shape.panels == 0) return;
  shape.rows = rows;
  shape.cost = products[0].b.depth + kResultCost;
  shape.tile_rows = Gemm().tile_rows;
  shape.block_rows = blocking.RowsPerBlock(products[0].b.depth);

  const ProductSplit split(shape, blocking.threading, call.threads());
  if (split.serial()) {
    for (size_t i = 0; i < count; ++i) MultiplyHere(products[i], blocking, rows);
    return;
  }
  split.ForEach(call, [&](const ProductPart& part, int) {
    int64_t begin = part.first_panel, end = part.last_panel;
    for (size_t i = 0; i < count && end > 0; ++i) {
      const int64_t own = products[i].b.count();
      if (begin < own) {
        MultiplyBlock(products[i], blocking, part.first_row, part.last_row, std::max<int64_t>(begin, 0),
                      std::min(end, own));
      }
      begin -= own;
      end -= own;
    }
  });
}

}  // namespace onnx_light_cpu
