// The twelve reductions in plain C++.
#include <include_reduction_kernels.h>
#include <onnx_light/with_type.h>

#include <algorithm>

#include "../builtins.h"
#include "accumulators.h"

namespace onnx_light::kernels {
namespace {

using onnx_kernels::kernel::ArgReduce;
using onnx_kernels::kernel::detail::Fold;

// This many columns are reduced side by side, so that memory is read in long runs.
constexpr int64_t kColumns = 256;
// Reducing this many values takes longer than handing them to another thread.
constexpr int64_t kGrain = 16384;
// The largest accumulator has this size.
constexpr size_t kStateBytes = 24;

// These loops are all that depends on the operator and the element type, so the rest is compiled once.
struct Loops {
  DataType result;
  void (*start)(void* states, int64_t columns);
  void (*add)(void* states, int64_t columns, const void* x, int64_t offset, int64_t rows,
              const ReductionLayout& layout);
  void (*finish)(const void* states, int64_t columns, void* y, int64_t offset, int64_t length);
};

template <class T, class State>
Loops LoopsOf() {
  static_assert(sizeof(State) <= kStateBytes);
  using Result = decltype(State().Result(0));
  return {DataTypeOf<Result>(),
          [](void* states, int64_t columns) {
            for (int64_t c = 0; c < columns; ++c) new (static_cast<State*>(states) + c) State;
          },
          [](void* memory, int64_t columns, const void* data, int64_t offset, int64_t rows,
             const ReductionLayout& layout) {
            State* states = static_cast<State*>(memory);
            const T* x = static_cast<const T*>(data) + offset;
            const int64_t width = layout.width, length = layout.length;
            if (columns == 1) {
              State state = *states;  // A local copy stays in registers.
              for (int64_t r = 0; r < rows; ++r) state.Add(x[r * width], length);
              *states = state;
              return;
            }
            for (int64_t r = 0; r < rows; ++r) {
              for (int64_t c = 0; c < columns; ++c) states[c].Add(x[r * width + c], length);
            }
          },
          [](const void* states, int64_t columns, void* y, int64_t offset, int64_t length) {
            for (int64_t c = 0; c < columns; ++c) {
              static_cast<Result*>(y)[offset + c] = static_cast<const State*>(states)[c].Result(length);
            }
          }};
}

template <class Choose>
Loops ForType(const Tensor& data, const Choose& choose) {
  const DataType dtype = data.dtype();
  Require(dtype == kFloat || dtype == kDouble || dtype == kInt32 || dtype == kInt64,
          "expected float, double, int32 or int64 data, got ONNX element type ", int{dtype});
  return WithType<float, double, int32_t, int64_t>(dtype, choose);
}

Loops FoldLoops(const Tensor& data, Fold fold) {
  return ForType(data, [&](auto zero) {
    using namespace accumulators;
    using T = decltype(zero);
    switch (fold) {
      case Fold::kSum:
        return LoopsOf<T, Sum<T, Term::kPlain>>();
      case Fold::kL1:
        return LoopsOf<T, Sum<T, Term::kAbsolute>>();
      case Fold::kSumSquare:
        return LoopsOf<T, Sum<T, Term::kSquare>>();
      case Fold::kMean:
        return LoopsOf<T, Mean<T>>();
      case Fold::kProd:
        return LoopsOf<T, Prod<T>>();
      case Fold::kL2:
        return LoopsOf<T, L2<T>>();
      case Fold::kLogSum:
        return LoopsOf<T, LogSum<T>>();
      case Fold::kLogSumExp:
        return LoopsOf<T, LogSumExp<T>>();
      case Fold::kMax:
        return LoopsOf<T, Extreme<T, true>>();
      default:
        return LoopsOf<T, Extreme<T, false>>();
    }
  });
}

Loops PositionLoops(const Tensor& data, ArgReduce::Mode mode, const ReductionOptions& options) {
  Require(data.dim(options.axes[0]) > 0, "axis ", options.axes[0], " of shape ", data.shape(), " is empty");
  return ForType(data, [&, last = options.select_last_index](auto zero) {
    using accumulators::Position;
    using T = decltype(zero);
    if (mode == ArgReduce::Mode::kMax) {
      return last ? LoopsOf<T, Position<T, true, true>>() : LoopsOf<T, Position<T, true, false>>();
    }
    return last ? LoopsOf<T, Position<T, false, true>>() : LoopsOf<T, Position<T, false, false>>();
  });
}

// One reduction of one tensor, cut into tiles of up to kColumns results.
class Job {
 public:
  Job(const Tensor& data, const Loops& loops, const ReductionOptions& options)
      : data_(data), loops_(loops), layout_(data.shape(), options) {
    Require(data.dense(), "the data must be dense");
  }

  Tensor Allocated() const {
    Tensor output(loops_.result, layout_.output);
    ReduceTiles(output, 0, tiles());
    return output;
  }

  void Into(const Tensor& output) const {
    Require(output.dtype() == loops_.result, "the output must have ONNX element type ", int{loops_.result},
            ", and has ", int{output.dtype()});
    Require(output.shape() == layout_.output, "the output must have shape ", layout_.output, ", and has ",
            output.shape());
    const auto x = reinterpret_cast<uintptr_t>(data_.data()), y = reinterpret_cast<uintptr_t>(output.data());
    Require(output.dense() && std::max(x, y) >= std::min(x + data_.bytes(), y + output.bytes()),
            "the output must be dense and share no memory with the data");
    ReduceTiles(output, 0, tiles());
  }

  void Run(KernelCall& call) const {
    const Tensor output = call.Output(0, loops_.result, layout_.output);
    const int64_t values = std::max<int64_t>(1, layout_.length * std::min(layout_.width, kColumns));
    call.ParallelRanges(tiles(), kGrain / values,
                        [&](int64_t begin, int64_t end) { ReduceTiles(output, begin, end); });
  }

 private:
  int64_t tiles_across() const { return (layout_.width + kColumns - 1) / kColumns; }
  int64_t tiles() const { return layout_.groups * tiles_across(); }

  void ReduceTiles(const Tensor& output, int64_t begin, int64_t end) const {
    alignas(8) char states[kColumns * kStateBytes];
    for (int64_t tile = begin; tile < end; ++tile) {
      const int64_t group = tile / tiles_across(), column = tile % tiles_across() * kColumns;
      const int64_t columns = std::min(kColumns, layout_.width - column);
      loops_.start(states, columns);
      layout_.ForEachBlock(group, 0, layout_.length, [&](int64_t offset, int64_t, int64_t rows) {
        loops_.add(states, columns, data_.data(), offset + column, rows, layout_);
      });
      loops_.finish(states, columns, output.data(), group * layout_.width + column, layout_.length);
    }
  }

  Tensor data_;
  Loops loops_;
  ReductionLayout layout_;
};

ReductionOptions PositionOptions(int64_t axis, bool keepdims, bool select_last_index) {
  return {{axis}, keepdims, /*noop_with_empty_axes=*/false, select_last_index};
}

Job FoldJob(const Tensor& data, Fold fold, const Tensor& axes, bool keepdims, bool noop_with_empty_axes) {
  return {data, FoldLoops(data, fold), ReductionOptions{{}, keepdims, noop_with_empty_axes}.WithAxes(axes)};
}

Job PositionJob(const Tensor& data, ArgReduce::Mode mode, const ReductionOptions& options) {
  return {data, PositionLoops(data, mode, options), options};
}

// Each class's name ends in its operator's.
template <class... Kernels>
void AddAll(KernelList& list) {
  (list.Add<Kernels>(std::strrchr(Kernels::name, ':') + 1).Dtypes({kFloat, kDouble, kInt32, kInt64}), ...);
}

}  // namespace

void AddReductionKernels(KernelList& list) {
  using namespace onnx_kernels::kernel;
  AddAll<ArgMax, ArgMin, ReduceL1, ReduceL2, ReduceLogSum, ReduceLogSumExp, ReduceMax, ReduceMean, ReduceMin,
         ReduceProd, ReduceSum, ReduceSumSquare>(list);
}

}  // namespace onnx_light::kernels

namespace onnx_light::onnx_kernels::kernel {

using core::runtime::ReductionOptions;
using detail::Fold;
using kernels::FoldJob;
using kernels::PositionJob;
using kernels::PositionOptions;

namespace detail {

ReduceOverAxes::ReduceOverAxes(const KernelContext& ctx, Fold fold)
    : KernelBase(ctx), fold_(fold), options_(ReductionOptions::OverAxes(ctx)) {}

Tensor ReduceOverAxes::operator()(const Tensor& data, bool keepdims, bool noop_with_empty_axes) const {
  return (*this)(data, Tensor(), keepdims, noop_with_empty_axes);
}

void ReduceOverAxes::operator()(const Tensor& data, bool keepdims, bool noop_with_empty_axes,
                                Tensor& output) const {
  (*this)(data, Tensor(), keepdims, noop_with_empty_axes, output);
}

Tensor ReduceOverAxes::operator()(const Tensor& data, const Tensor& axes, bool keepdims,
                                  bool noop_with_empty_axes) const {
  return FoldJob(data, fold_, axes, keepdims, noop_with_empty_axes).Allocated();
}

void ReduceOverAxes::operator()(const Tensor& data, const Tensor& axes, bool keepdims,
                                bool noop_with_empty_axes, Tensor& output) const {
  FoldJob(data, fold_, axes, keepdims, noop_with_empty_axes).Into(output);
}

void ReduceOverAxes::Run(KernelCall& call) const {
  const Tensor data = call.Input(0);
  kernels::Job(data, kernels::FoldLoops(data, fold_), options_.WithAxes(call.Input(1))).Run(call);
}

}  // namespace detail

ArgReduce::ArgReduce(const KernelContext& ctx, Mode mode)
    : KernelBase(ctx), mode_(mode), options_(ReductionOptions::AlongAxis(ctx)) {}

Tensor ArgReduce::operator()(const Tensor& data, int64_t axis, bool keepdims, bool select_last_index) const {
  return PositionJob(data, mode_, PositionOptions(axis, keepdims, select_last_index)).Allocated();
}

void ArgReduce::operator()(const Tensor& data, int64_t axis, bool keepdims, bool select_last_index,
                           Tensor& output) const {
  PositionJob(data, mode_, PositionOptions(axis, keepdims, select_last_index)).Into(output);
}

void ArgReduce::Run(KernelCall& call) const { PositionJob(call.Input(0), mode_, options_).Run(call); }

ReduceL1L2::ReduceL1L2(const KernelContext& ctx, Mode mode)
    : ReduceOverAxes(ctx, mode == Mode::kL1   ? Fold::kL1
                          : mode == Mode::kL2 ? Fold::kL2
                                              : Fold::kSumSquare) {}

ReduceLogSumOp::ReduceLogSumOp(const KernelContext& ctx, Mode mode)
    : ReduceOverAxes(ctx, mode == Mode::kLogSum ? Fold::kLogSum : Fold::kLogSumExp) {}

ReduceMinMax::ReduceMinMax(const KernelContext& ctx, Mode mode)
    : ReduceOverAxes(ctx, mode == Mode::kMax ? Fold::kMax : Fold::kMin) {}

}  // namespace onnx_light::onnx_kernels::kernel
