#include "gemm/fast_inner_product.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "gemm/round_numbers.h"
#include "simd/arrays.h"

namespace onnx_light_cpu {
namespace {

constexpr const char* kLeastRowsName = "fast_inner_product.minimum_rows";
// Fewer rows are bound by reading the weights. They also keep the bits that each row would get alone.
constexpr int64_t kUsualLeastRows = 32, kNever = 1 << 30;
// A smaller matrix does not repay copying the rows, and a deeper one needs the plain product's long sums.
constexpr int64_t kLeastDepth = 192, kLeastColumns = 192, kMostDepth = 16384;
// KC. A is read as one stream, so it may be deeper than the plain product's, which saves epilogues.
constexpr int64_t kBlockDepth = 1536;
// The bounds of MC. The lower one repays reading the weights, and the upper one bounds a list on the stack.
constexpr int64_t kLeastBlockRows = 13 * kFastTileRows, kMostBlockRows = 48 * kFastTileRows;

// A column may be this many times larger or smaller than the typical one, which doubles its error.
constexpr float kMostSizeRatio = 4;
// Between these sizes of a row or a column, no sum overflows and no square that counts underflows.
constexpr float kLeastSize = 1e-12f, kMostSize = 1e12f;
// A weight is tiny below this share of its column's size, and a column with more of them than that is sparse.
constexpr float kTinyWeightShare = 1.0f / 512, kMostTinyWeights = 1.0f / 32;

// The spread of a row is its mean absolute value, weighted by the features' shares, over its root mean
// square. It is 0.64 for normal numbers, and 0.45 after Relu. At least the square of it, as a share of the
// features, is well away from 0. This returns the spread at which those outnumber a column's tiny weights, so
// that some of them meet weights that count.
float LeastSpread(int32_t tiny_weights, int64_t depth) {
  constexpr float kMargin = 1.25f, kLeastSpread = 0.1f;
  const float share = kMargin * static_cast<float>(tiny_weights + 1) / static_cast<float>(depth);
  return std::max(kLeastSpread, std::sqrt(share));
}

// Returns the power of two that is nearest to a positive, normal number.
float NearestPowerOfTwo(float value) {
  constexpr float kRootOfTwo = 1.41421356f;
  constexpr uint32_t kExponentBits = 0x7F800000;
  value *= kRootOfTwo;
  uint32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  bits &= kExponentBits;
  std::memcpy(&value, &bits, sizeof bits);
  return value;
}

bool IsModerate(float size) { return size > kLeastSize && size < kMostSize; }

// Returns a row of A in one piece. If it has several segments, they are copied to `gathered`.
const float* WholeRow(const RowSource& a, int64_t index, int64_t depth, float* gathered) {
  const float* row = a.data + index * a.step;
  if (a.locate) a.locate(a, index, 1, &row);
  if (a.segments == 1) return a.segment_offsets ? row + a.segment_offsets[0] : row;
  const int64_t length = depth / a.segments;
  for (int64_t s = 0; s < a.segments; ++s)
    std::copy_n(row + a.segment_offsets[s], length, gathered + s * length);
  return gathered;
}

}  // namespace

FastInnerProduct::FastInnerProduct(const KernelContext& context)
    : least_rows_(context.Tuned(kLeastRowsName)) {}

Parameter FastInnerProduct::TuningParameter() {
  return {kLeastRowsName,
          HasSpareAdders() ? kUsualLeastRows : kNever,
          1,
          kNever,
          {kUsualLeastRows, 4 * kUsualLeastRows, kNever}};
}

void FastInnerProduct::Pack(KernelCall& call, const Panels& b) {
  if (least_rows_ >= kNever || b.storage != Storage::kFloat32 || b.columns < kLeastColumns) return;
  if (b.depth < kLeastDepth || b.depth > kMostDepth || b.depth % kFastDepthUnit != 0) return;
  scales_ = call.Keep<Scales>(1);
  bool* suitable = call.Keep<bool>(b.count());
  corrections_ = call.Keep<float>(b.columns);
  feature_shares_ = call.Keep<float>(b.depth);
  if (!call.Remember([&] { return Examine(call, b, suitable); })) return;
  suitable_ = suitable;
}

bool FastInnerProduct::Examine(KernelCall& call, const Panels& b, bool* suitable) {
  const int64_t width = Gemm().panel_columns, panels = b.columns / width, columns = panels * width;
  // The features' shares come from a sample of the panels. The others write theirs to a spare row.
  constexpr int64_t kSampledPanels = 16;
  const int64_t stride = CeilDiv(panels, kSampledPanels), samples = CeilDiv(panels, stride);
  float* shares = call.Scratch<float>((samples + call.threads()) * b.depth);
  float* sizes = call.Scratch<float>(2 * columns);
  int32_t* tiny_weights = call.Scratch<int32_t>(panels);  // the most that a column of the panel has
  call.ParallelFor(panels, [&](int64_t panel, int thread) {
    float* own_sizes = sizes + panel * width;
    float* own_shares = shares + (panel % stride == 0 ? panel / stride : samples + thread) * b.depth;
    ColumnStatistics found;
    FastInnerProductLoops().column_sizes(b.start(panel), b.depth, own_sizes);
    FastInnerProductLoops().examine_panel(b.start(panel), b.depth, own_sizes, kTinyWeightShare, found,
                                          corrections_ + panel * width, own_shares);
    tiny_weights[panel] = *std::max_element(found.tiny_weights, found.tiny_weights + width);
    suitable[panel] =
        static_cast<float>(tiny_weights[panel]) <= kMostTinyWeights * static_cast<float>(b.depth);
    for (int64_t j = 0; j < width; ++j) {
      if (!IsModerate(own_sizes[j])) own_sizes[j] = 0;  // A NaN could not be sorted.
      if (own_sizes[j] == 0 || (found.bits[j] & kWeightLowBits) == 0) suitable[panel] = false;
    }
  });

  float* sorted = sizes + columns;
  std::copy_n(sizes, columns, sorted);
  std::nth_element(sorted, sorted + columns / 2, sorted + columns);
  const float typical = sorted[columns / 2];
  for (int64_t j = 0; j < columns; ++j) {
    if (sizes[j] > typical * kMostSizeRatio || sizes[j] < typical / kMostSizeRatio)
      suitable[j / width] = false;
  }
  int32_t most_tiny_weights = 0;
  for (int64_t panel = 0; panel < panels; ++panel) {
    if (suitable[panel]) most_tiny_weights = std::max(most_tiny_weights, tiny_weights[panel]);
  }
  *scales_ = {typical, LeastSpread(most_tiny_weights, b.depth)};

  for (int64_t sample = 0; sample < samples; ++sample)
    Arrays().add(feature_shares_, shares + sample * b.depth, feature_shares_, b.depth);
  Arrays().scale(feature_shares_, 1.0f / static_cast<float>(samples), feature_shares_, b.depth);
  const int64_t usable = std::count(suitable, suitable + panels, true) * width;
  return usable >= kLeastColumns && 2 * usable >= b.columns;
}

FastTile FastInnerProduct::PrepareTile(const RowSource& a, int64_t depth, int64_t first, int count,
                                       float* gathered, float* copy) const {
  FastTile tile;
  tile.accepted = 0;
  tile.count = count;
  for (int r = 0; r < count; ++r) {
    const float* row = WholeRow(a, first + r, depth, gathered);
    const RowStatistics found = FastInnerProductLoops().examine_row(row, depth, feature_shares_);
    const float size = std::sqrt(found.squares / static_cast<float>(depth));
    const bool is_spread = found.weighted_size >= scales_->least_spread * size * static_cast<float>(depth);
    const bool is_accepted = IsModerate(size) && is_spread && (found.bits & kInputLowBits) != 0;
    const float factor = is_accepted ? NearestPowerOfTwo(scales_->column_size / size) : 1;
    const auto correction = [&](int half) { return -found.corrections[half] * factor * factor; };

    const int refused_so_far = r - tile.accepted;
    const int place = is_accepted ? tile.accepted++ : count - 1 - refused_so_far;
    float* values = copy + place * kFastGroupDepth;
    FastInnerProductLoops().interleave(row, depth, factor, values);
    tile.rows[place] = {values, first + r, {correction(0), correction(1)}, 1 / factor};
  }
  return tile;
}

// `tiles` starts with the part's first row.
void FastInnerProduct::MultiplyPart(const Product& product, const Blocking& blocking, const ProductPart& part,
                                    const FastTile* tiles) const {
  FastRow refused[kMostBlockRows];
  FastRows rows{tiles, CeilDiv(part.last_row - part.first_row, kFastTileRows), refused, 0, 0, nullptr};
  for (const FastTile* tile = tiles; tile < tiles + rows.tile_count; ++tile) {
    for (int r = tile->accepted; r < tile->count; ++r) refused[rows.refused_count++] = tile->rows[r];
  }

  const Panels& b = product.b;
  const int64_t width = Gemm().panel_columns;
  const int64_t block_depth = RoundUp(CeilDiv(b.depth, CeilDiv(b.depth, kBlockDepth)), kFastDepthUnit);
  PanelProduct p{};
  p.columns = static_cast<int>(width);
  p.c_step = product.c_step;
  p.alpha = product.alpha;
  p.addend_step = product.addend_step;
  for (int64_t panel = part.first_panel; panel < part.last_panel; ++panel) {
    if (!suitable_[panel]) {
      MultiplyBlock(product, blocking, part.first_row, part.last_row, panel, panel + 1);
      continue;
    }
    const int64_t column = panel * width;
    p.c = product.c + column;
    rows.column_corrections = corrections_ + column;
    p.scale = product.scale ? product.scale + column : nullptr;
    for (int64_t start = 0; start < b.depth; start += block_depth) {
      p.depth = std::min(block_depth, b.depth - start);
      const bool is_first = start == 0, is_last = start + p.depth == b.depth;
      p.b = b.start(panel) + start * width;
      // The panels lie one after another, so the next block of weights follows this one.
      p.upcoming = is_last && panel + 1 == b.count() ? product.upcoming : p.b + p.depth * width;
      p.upcoming_bytes = block_depth * width * sizeof(float);
      p.accumulate = !is_first || product.accumulate;
      p.bias = is_first && product.bias ? product.bias + column : nullptr;
      p.addend = is_first && product.addend ? product.addend + column : nullptr;
      p.activation = is_last ? product.activation.FromColumn(column) : Activation{};
      rows.start = start;
      FastInnerProductLoops().multiply(p, rows);
    }
  }
}

void FastInnerProduct::Multiply(KernelCall& call, const Product& product, const Blocking& blocking,
                                int64_t rows) const {
  const int64_t depth = product.b.depth;
  ProductShape shape;
  shape.columns = product.b.columns;
  shape.panels = product.b.count();
  shape.cost = depth + kResultCost;
  shape.tile_rows = kFastTileRows;
  const int64_t fitting = blocking.block_bytes / (depth * int64_t{sizeof(float)});
  shape.block_rows = RoundUp(std::clamp(fitting, kLeastBlockRows, kMostBlockRows), kFastTileRows);

  // A pass has a block of rows for each thread, which mostly finds in its cache the rows that it copied.
  const int64_t passes = CeilDiv(rows, shape.block_rows * call.threads());
  const int64_t pass_rows = RoundUp(CeilDiv(rows, passes), kFastTileRows);
  const int64_t tile_floats = kFastTileRows * depth, most_tiles = CeilDiv(pass_rows, kFastTileRows);
  float* copies = call.Scratch<float>(most_tiles * tile_floats + call.threads() * depth);
  float* gathered = copies + most_tiles * tile_floats;
  FastTile* tiles = call.Scratch<FastTile>(most_tiles);
  for (int64_t first = 0; first < rows; first += pass_rows) {
    shape.rows = std::min(pass_rows, rows - first);
    call.ParallelFor(CeilDiv(shape.rows, kFastTileRows), [&](int64_t tile, int thread) {
      const int64_t row = tile * kFastTileRows, count = std::min<int64_t>(kFastTileRows, shape.rows - row);
      tiles[tile] = PrepareTile(product.a, depth, first + row, static_cast<int>(count),
                                gathered + thread * depth, copies + tile * tile_floats);
    });
    ProductSplit(shape, blocking.threading, call.threads()).ForEach(call, [&](ProductPart part, int) {
      const FastTile* own = tiles + part.first_row / kFastTileRows;
      part.first_row += first;
      part.last_row += first;
      MultiplyPart(product, blocking, part, own);
    });
  }
}

}  // namespace onnx_light_cpu
