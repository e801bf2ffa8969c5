// The twelve reductions of float tensors, over any axes.
#include <onnx_light/reduction.h>

#include "kernels/kernels.h"
#include "kernels/reduction/rules.h"

namespace onnx_light_cpu {
namespace {

using namespace reductions;

// A tile has at most this many results, so that it reads one page of each row.
constexpr int64_t kTileResults = 1024;
// At most this many values are joined in float, along a line and down columns. Longer sums would drift.
constexpr int64_t kLineBlock = 2048, kColumnBlock = 256;

// These loops are all that depends on the rule, so the rest is compiled once.
struct Loops {
  DataType result;
  Partial start;
  void (*accumulate)(Partial* partials, const ReductionBlock& block, int64_t at);
  void (*join)(Partial* partials, const Partial* later, int64_t results);
  void (*finish)(const Partial* partials, int64_t results, void* y, int64_t offset, int64_t length);
};

template <class Rule>
void Accumulate(Partial* partials, const ReductionBlock& block, int64_t at) {
  alignas(64) float first[kTileResults], second[kTileResults];
  constexpr bool kTwice = Rule::kSecond != Pass::kNone;
  Reductions().passes[static_cast<int>(Rule::kFirst)](block, nullptr, first);
  if constexpr (kTwice) Reductions().passes[static_cast<int>(Rule::kSecond)](block, first, second);
  for (int64_t s = 0; s < block.results; ++s) {
    Partial partial = partials[s];
    if (Rule::IsInRange(first[s])) {
      Rule::Join(partial, Rule::OfBlock(first[s], kTwice ? second[s] : 0, at));
    } else {
      const float* x = block.x + s * block.spacing;
      for (int64_t i = 0; i < block.count; ++i) Rule::Join(partial, Rule::OfValue(x[i * block.step]));
    }
    partials[s] = partial;
  }
}

template <class Rule>
Loops LoopsOf() {
  using Result = decltype(Rule::Result({}, 0));
  return {DataTypeOf<Result>(), Rule::kStart, Accumulate<Rule>,
          [](Partial* partials, const Partial* later, int64_t results) {
            for (int64_t s = 0; s < results; ++s) Rule::Join(partials[s], later[s]);
          },
          [](const Partial* partials, int64_t results, void* y, int64_t offset, int64_t length) {
            for (int64_t s = 0; s < results; ++s)
              static_cast<Result*>(y)[offset + s] = Rule::Result(partials[s], length);
          }};
}

// Cuts the results into tiles of neighbours: columns of one group, or whole lines if the last axis is
// reduced.
class Tiling {
 public:
  struct Tile {
    int64_t group, column, results, output;
  };

  explicit Tiling(const ReductionLayout& layout) : layout_(layout), lines_(layout.width == 1) {
    const int64_t fit = layout.adjacent() ? kLineBlock / std::max<int64_t>(layout.length, 1) : 1;
    results = lines_ ? std::clamp<int64_t>(fit, 1, kTileResults) : std::min(layout.width, kTileResults);
    across_ = CeilDiv(layout.width, kTileResults);
    count = lines_ ? CeilDiv(layout.groups, results) : layout.groups * across_;
  }

  Tile operator[](int64_t i) const {
    if (lines_) return {i * results, 0, std::min(results, layout_.groups - i * results), i * results};
    const int64_t group = i / across_, column = i % across_ * kTileResults;
    return {group, column, std::min(kTileResults, layout_.width - column), group * layout_.width + column};
  }

  // Sets `partials` from values begin to end - 1 of each of the tile's results.
  void Reduce(const Loops& loops, const float* x, const Tile& tile, int64_t begin, int64_t end,
              Partial* partials) const {
    std::fill_n(partials, tile.results, loops.start);
    const int64_t most = lines_ ? kLineBlock : kColumnBlock, step = layout_.width;
    layout_.ForEachBlock(tile.group, begin, end, [&](int64_t offset, int64_t at, int64_t rows) {
      for (int64_t r = 0; r < rows; r += most) {
        const ReductionBlock block{x + offset + tile.column + r * step, tile.results,
                                   lines_ ? layout_.length : 1, std::min(most, rows - r), step};
        loops.accumulate(partials, block, at + r);
      }
    });
  }

  int64_t count;    // There are this many tiles.
  int64_t results;  // A full tile has this many results.

 private:
  const ReductionLayout& layout_;
  bool lines_;
  int64_t across_;
};

class Reduction : public KernelBase {
 public:
  Reduction(const KernelContext& context, const ReductionOptions& options, const Loops& loops)
      : KernelBase(context), options_(options), loops_(loops), threshold_(context) {}

  void Run(KernelCall& call) const override {
    const Tensor input = call.Input(0);
    const bool finds_position = loops_.result == kInt64;
    const ReductionLayout layout(input.shape(), finds_position ? options_ : options_.WithAxes(call.Input(1)));
    if (finds_position && layout.length == 0)
      Fail("axis ", options_.axes[0], " of shape ", input.shape(), " is empty");
    const float* x = input.AsFloat();
    const Tensor y = call.Output(0, loops_.result, layout.output);
    if (y.size() == 0) return;

    const Tiling tiles(layout);
    const int64_t length = layout.length, values = length * tiles.results;
    // With too few tiles to give each thread two, a tile's values are cut into slices. A slice must be long
    // enough to pay for joining its partial results, and large enough to pay for a task.
    constexpr int64_t kMinSliceLength = 16, kMinSliceValues = 8192;
    const int64_t wanted = call.threads() > 1 ? CeilDiv(2 * call.threads(), tiles.count) : 1;
    const int64_t slices = std::min({wanted, length / kMinSliceLength, values / kMinSliceValues});
    if (slices <= 1) {
      constexpr int64_t kResultCost = 8;  // Finishing a result costs as much as reading this many values.
      return threshold_.Ranges(call, tiles.count, values + kResultCost * tiles.results,
                               [&](int64_t begin, int64_t end) {
                                 Partial partials[kTileResults];
                                 for (int64_t i = begin; i < end; ++i) {
                                   const Tiling::Tile tile = tiles[i];
                                   tiles.Reduce(loops_, x, tile, 0, length, partials);
                                   loops_.finish(partials, tile.results, y.data(), tile.output, length);
                                 }
                               });
    }

    Partial* partials = call.Scratch<Partial>(slices * y.size());
    threshold_.Ranges(call, slices * tiles.count, values / slices, [&](int64_t begin, int64_t end) {
      Partial own[kTileResults];  // These share no cache line with another thread's.
      for (int64_t i = begin; i < end; ++i) {
        const int64_t slice = i / tiles.count;
        const Tiling::Tile tile = tiles[i % tiles.count];
        tiles.Reduce(loops_, x, tile, length * slice / slices, length * (slice + 1) / slices, own);
        std::copy_n(own, tile.results, partials + slice * y.size() + tile.output);
      }
    });
    for (int64_t slice = 1; slice < slices; ++slice)
      loops_.join(partials, partials + slice * y.size(), y.size());
    loops_.finish(partials, y.size(), y.data(), 0, length);
  }

 private:
  ReductionOptions options_;
  Loops loops_;
  ParallelThreshold threshold_;
};

template <class Rule>
KernelBase* MakeFold(const KernelContext& context) {
  return new Reduction(context, ReductionOptions::OverAxes(context), LoopsOf<Rule>());
}

template <bool kMax>
KernelBase* MakePosition(const KernelContext& context) {
  const auto options = ReductionOptions::AlongAxis(context);
  return new Reduction(
      context, options,
      options.select_last_index ? LoopsOf<Position<kMax, true>>() : LoopsOf<Position<kMax, false>>());
}

}  // namespace

void AddReductionKernels(KernelList& list) {
  const auto add = [&](const char* name, KernelEntry::Factory factory, int64_t threshold) {
    list.Add(name, factory).Dtypes({kFloat}).Tunable({ParallelThreshold::Declare(threshold)}, R"(
        [{"inputs": [[64, 256]]}, {"inputs": [[256, 256]]}, {"inputs": [[1024, 256]]}])");
  };
  // One pass at memory's speed needs many values to gain from a thread. A second pass is the slower of the
  // two.
  constexpr int64_t kOnePass = 65536, kTwoPasses = 16384;
  add("ArgMax", MakePosition<true>, kTwoPasses);
  add("ArgMin", MakePosition<false>, kTwoPasses);
  add("ReduceL1", MakeFold<L1>, kOnePass);
  add("ReduceL2", MakeFold<L2>, kOnePass);
  add("ReduceLogSum", MakeFold<LogSum>, kOnePass);
  add("ReduceLogSumExp", MakeFold<LogSumExp>, kTwoPasses);
  add("ReduceMax", MakeFold<Extreme<true>>, kOnePass);
  add("ReduceMean", MakeFold<Mean>, kOnePass);
  add("ReduceMin", MakeFold<Extreme<false>>, kOnePass);
  add("ReduceProd", MakeFold<Prod>, kOnePass);
  add("ReduceSum", MakeFold<Sum>, kOnePass);
  add("ReduceSumSquare", MakeFold<SumSquare>, kOnePass);
}

}  // namespace onnx_light_cpu
