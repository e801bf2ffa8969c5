// The moves that gain from vectors or prefetching. The core's kernels do the others at memory's speed.
#include <onnx_light/strided_copy.h>

#include <algorithm>

#include "kernels/movement/transpose.h"
#include "simd/arrays.h"

namespace onnx_light_cpu {
namespace {

constexpr int64_t kGrain = kCopyGrainBytes / sizeof(float);

// Returns a tile's side, given the matrix's other side. A square of 64 floats fills half of the first-level
// cache, and a tile that is narrower than a vector is made longer to keep its size.
int64_t TileSide(int64_t other_side) {
  constexpr int64_t kSquare = 64, kNarrow = 16, kLong = 512;
  return other_side < kNarrow ? kLong : kSquare;
}

// The output is dense with this shape, and `from` gives each axis's step in the input. Axis `unit_axis` has a
// step of 1 there, so it and the last axis form the matrices that are transposed.
void TransposeTiles(KernelCall& call, const float* x, float* y, Shape shape, const Shape& from,
                    int unit_axis) {
  const Shape to = shape.Strides();
  const int last = shape.size() - 1;
  const int64_t rows = shape[last], columns = shape[unit_axis];
  const int64_t tile_rows = TileSide(columns), tile_columns = TileSide(rows);
  const int64_t tiles_down = CeilDiv(rows, tile_rows), tiles = tiles_down * CeilDiv(columns, tile_columns);
  shape[last] = shape[unit_axis] = 1;
  const int64_t grain = kGrain * tiles / (rows * columns);
  call.ParallelRanges(shape.Product() * tiles, grain, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t matrix = task / tiles, tile = task % tiles;
      const int64_t i = tile % tiles_down * tile_rows, j = tile / tiles_down * tile_columns;
      const float* source = x + OffsetOf(matrix, shape, from, last) + i * from[last] + j;
      float* target = y + OffsetOf(matrix, shape, to, last) + j * to[unit_axis] + i;
      Arrays().transpose(source, from[last], std::min(tile_rows, rows - i),
                         std::min(tile_columns, columns - j), target, to[unit_axis]);
    }
  });
}

class Transpose : public KernelBase {
 public:
  explicit Transpose(const KernelContext& context) : KernelBase(context), permutation_(context) {}

  void Run(KernelCall& call) const override {
    const Tensor x = call.Input(0);
    const StridedView view = permutation_(call);
    Shape shape = view.shape, from = view.strides;
    if (x.size() > 0) Coalesce(shape, &from, 1);
    if (x.size() == 0 || shape.size() == 1) return call.OutputView(0, x, view.shape);
    const auto* source = static_cast<const float*>(x.data());
    auto* target = static_cast<float*>(call.Output(0, x.dtype(), view.shape).data());
    if (from.back() != 1) {
      const auto unit_axis = static_cast<int>(std::find(from.begin(), from.end(), 1) - from.begin());
      return TransposeTiles(call, source, target, shape, from, unit_axis);
    }
    // The last axis stays last. On short rows this loop is quicker than CopyStrided's, which tracks two
    // offsets.
    call.ParallelRanges(x.size(), kGrain, [&](int64_t begin, int64_t end) {
      ForEachRun<1>(shape, &from, begin, end, [&](const int64_t* offset, int64_t first, int64_t count) {
        std::memcpy(target + first, source + *offset, count * sizeof(float));
      });
    });
  }

 private:
  Permutation permutation_;
};

// Gathers rows of a table, as in an embedding. Each would miss every cache if it were not prefetched.
struct GatherRows : KernelBase {
  // The hardware's own prefetcher takes over after the start of a row.
  static constexpr int64_t kRowsAhead = 2, kPrefetchedFloats = 256, kCacheLineFloats = 16;

  explicit GatherRows(const KernelContext& context) : KernelBase(context) {
    DeclineUnless(
        context.Int("axis", 0) == 0 && context.input_rank(0) == 2 && context.input_dtype(1) == kInt64,
        "it takes rows of a matrix by int64 index only");
  }

  void Run(KernelCall& call) const override {
    const Tensor table = call.Input(0), indices = call.Input(1);
    Require(table.rank() == 2, "expected a matrix, got ", table.shape());
    const int64_t length = table.dim(0), width = table.dim(1);
    Shape shape = indices.shape();
    shape.push_back(width);
    float* y = call.Output(0, kFloat, shape).AsFloat();
    const auto row = [&, rows = table.AsFloat(), picked = indices.AsInt64()](int64_t i) {
      return rows + NormalizeIndex(picked[i], length) * width;
    };
    const int64_t prefetched = std::min(width, kPrefetchedFloats);
    call.ParallelRanges(indices.size(), kGrain / (width + 1), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const float* upcoming = row(std::min(i + kRowsAhead, end - 1));
        for (int64_t j = 0; j < prefetched; j += kCacheLineFloats) __builtin_prefetch(upcoming + j);
        std::copy_n(row(i), width, y + i * width);
      }
    });
  }
};

}  // namespace

void TransposeMatrices(KernelCall& call, const float* from, float* to, int64_t count, int64_t rows,
                       int64_t columns) {
  if (count == 0 || rows == 0 || columns == 0) return;
  TransposeTiles(call, from, to, {count, columns, rows}, {rows * columns, 1, columns}, /*unit_axis=*/1);
}

void AddMovementKernels(KernelList& list) {
  list.Add<Transpose>("Transpose").Dtypes({kFloat, kInt32, kUint32});
  list.Add<GatherRows>("Gather").Dtypes({kFloat});
}

}  // namespace onnx_light_cpu
