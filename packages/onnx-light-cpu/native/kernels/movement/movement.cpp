// The moves that gain from vectors or prefetching. The core's kernels do the others at memory's speed.
#include <onnx_light/strided.h>

#include <algorithm>

#include "kernels/conv/conv.simd.h"
#include "kernels/movement/transpose.h"

namespace onnx_light_cpu {
namespace {

constexpr int64_t kGrain = 16384;  // elements that are worth a thread

// The output is dense with this shape, and `from` gives each axis's step in the input. `across` is the axis
// that is the input's last one.
void TransposeTiles(KernelCall& call, const float* x, float* y, Shape shape, const Shape& from, int across) {
  const Shape to = shape.Strides();
  const int last = shape.size() - 1;
  const int64_t rows = shape[last], columns = shape[across];
  const int64_t tile_rows = columns < 16 ? 512 : 64, tile_columns = rows < 16 ? 512 : 64;
  const int64_t down = CeilDiv(rows, tile_rows), tiles = down * CeilDiv(columns, tile_columns);
  shape[last] = shape[across] = 1;
  call.ParallelRanges(
      shape.Product() * tiles, kGrain * tiles / (rows * columns), [&](int64_t begin, int64_t end) {
        for (int64_t task = begin; task < end; ++task) {
          const int64_t matrix = task / tiles, i = task % tiles % down * tile_rows,
                        j = task % tiles / down * tile_columns;
          Image().transpose(x + OffsetOf(matrix, shape, from, last) + i * from[last] + j, from[last],
                            std::min(tile_rows, rows - i), std::min(tile_columns, columns - j),
                            y + OffsetOf(matrix, shape, to, last) + j * to[across] + i, to[across]);
        }
      });
}

struct Transpose : KernelBase {
  explicit Transpose(const KernelContext& context) : KernelBase(context), order(context.Ints("perm")) {
    for (int i = order.empty() ? context.input_rank(0) : 0; i-- > 0;) order.push_back(i);
    Shape seen = Shape::Filled(order.size(), 0);
    for (const int64_t axis : order) {
      DeclineUnless(axis >= 0 && axis < order.size() && !seen[static_cast<int>(axis)]++,
                    "perm is not a permutation");
    }
    DeclineUnless(!order.empty(), "the rank is unknown, or 0");
  }

  void Run(KernelCall& call) const override {
    const Tensor x = call.Input(0);
    Require(x.rank() == order.size(), "perm ", order, " is not a permutation of the axes of ", x.shape());
    const Shape steps = x.strides();
    Shape result, from;
    for (const int64_t axis : order)
      result.push_back(x.dim(axis)), from.push_back(steps[static_cast<int>(axis)]);
    Shape shape = result;
    if (x.size() > 0) Coalesce(shape, &from, 1);
    if (x.size() == 0 || shape.size() == 1) return call.OutputView(0, x, result);
    const auto* source = static_cast<const float*>(x.data());
    auto* target = static_cast<float*>(call.Output(0, x.dtype(), result).data());
    if (from.back() != 1) {
      const auto across = static_cast<int>(std::find(from.begin(), from.end(), 1) - from.begin());
      return TransposeTiles(call, source, target, shape, from, across);
    }
    call.ParallelRanges(x.size(), kGrain, [&](int64_t begin, int64_t end) {
      ForEachRun<1>(shape, &from, begin, end, [&](const int64_t* at, int64_t first, int64_t count) {
        std::memcpy(target + first, source + *at, count * sizeof(float));
      });
    });
  }

  Shape order;
};

// Rows of a table, as in an embedding: each is a miss in every cache unless it is asked for early.
struct GatherRows : KernelBase {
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
      const int64_t index = picked[i];
      Require(index >= -length && index < length, "index ", index, " is out of range for a dimension of ",
              length);
      return rows + (index < 0 ? index + length : index) * width;
    };
    call.ParallelRanges(indices.size(), kGrain / (width + 1), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const float* soon = row(std::min(i + 2, end - 1));
        for (int64_t j = 0; j < std::min<int64_t>(width, 256); j += 16) __builtin_prefetch(soon + j);
        std::copy_n(row(i), width, y + i * width);
      }
    });
  }
};

}  // namespace

void TransposeMatrices(KernelCall& call, const float* from, float* to, int64_t count, int64_t rows,
                       int64_t columns) {
  if (count && rows && columns)
    TransposeTiles(call, from, to, {count, columns, rows}, {rows * columns, 1, columns}, 1);
}

void AddMovementKernels(KernelList& list) {
  list.Add<Transpose>("Transpose").Dtypes({kFloat, kInt32, kUint32});
  list.Add<GatherRows>("Gather").Dtypes({kFloat});
}

}  // namespace onnx_light_cpu
