// The skeleton of kernels that work along an axis, such as Softmax. A row is the elements that differ only in
// their place on that axis. The skeleton checks the axis, allocates and shares the rows between threads:
//
//   struct Hardmax : SoftmaxAxis {
//     using SoftmaxAxis::SoftmaxAxis;
//     void operator()(const float* x, float* y, const RowBlock& block) const { ... }
//   };
//   AddRows<Hardmax, float>(list, "Hardmax");
#pragma once

#include <onnx_light/parallel_threshold.h>
#include <onnx_light/with_type.h>

#include <algorithm>

namespace onnx_light::core::runtime {

// Neighbouring rows of a dense tensor. Element i of row r is at offset + r * row_step + i * step, and one of
// the two steps is 1.
struct RowBlock {
  int64_t first_row, rows, length;
  int64_t offset, row_step, step;
};

// Sees a dense tensor as [outer, length, inner], where each row runs along the middle axis.
struct RowLayout {
  // Rows along an outer axis come in blocks of at most this many, so that whole cache lines are used.
  static constexpr int64_t kMaxInterleavedRows = 64;

  // Axes first to last - 1 count as one.
  RowLayout(const Shape& shape, int first, int last)
      : outer(shape.Product(0, first)),
        length(shape.Product(first, last)),
        inner(shape.Product(last, shape.size())) {}

  static RowLayout Along(const Shape& shape, int64_t axis) {
    const int first = NormalizeAxis(axis, shape.size());
    return {shape, first, first + 1};
  }

  // Calls body(block) on blocks that together hold each row once.
  template <class Body>
  void ForEachBlock(KernelCall& call, const ParallelThreshold& threshold, const Body& body) const {
    if (inner == 1) {
      constexpr int64_t kRowOverhead = 32;  // Starting a row costs about as much as this many elements.
      return threshold.Ranges(call, outer, length + kRowOverhead, [&](int64_t begin, int64_t end) {
        body(RowBlock{begin, end - begin, length, begin * length, /*row_step=*/length, /*step=*/1});
      });
    }
    const int64_t width = std::min(inner, kMaxInterleavedRows);
    const int64_t strips = (inner + kMaxInterleavedRows - 1) / kMaxInterleavedRows;
    threshold.Ranges(call, outer * strips, length * width, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t matrix = i / strips, column = i % strips * width;
        const int64_t rows = std::min(width, inner - column), offset = matrix * length * inner + column;
        body(RowBlock{matrix * inner + column, rows, length, offset, /*row_step=*/1, /*step=*/inner});
      }
    });
  }

  int64_t outer, length, inner;
};

// Reads `axis` as Softmax, LogSoftmax and Hardmax do: before opset 13, all axes from it on count as one.
class SoftmaxAxis {
 public:
  explicit SoftmaxAxis(const KernelContext& context)
      : flattens_(context.opset() < 13), axis_(context.Int("axis", flattens_ ? 1 : -1)) {}

  RowLayout Layout(const KernelCall& call) const {
    const Shape shape = call.Input(0).shape();
    if (!flattens_) return RowLayout::Along(shape, axis_);
    const int rank = shape.size();
    return {shape, axis_ == rank ? rank : NormalizeAxis(axis_, rank), rank};
  }

 private:
  bool flattens_;
  int64_t axis_;
};

// Gives an output of the first input's shape and type, which is one of `Types`. A Function is made from the
// KernelContext and has Layout(call) and operator()(x, y, block). The pointers are at the block's offset, and
// may be equal.
template <class Function, class... Types>
class RowsKernel : public KernelBase {
 public:
  RowsKernel(const KernelContext& context, ParallelThreshold threshold)
      : KernelBase(context), function_(context), threshold_(threshold) {}
  explicit RowsKernel(const KernelContext& context) : RowsKernel(context, ParallelThreshold(context)) {}

  void Run(KernelCall& call) const override {
    const RowLayout layout = function_.Layout(call);
    const Tensor input = call.Input(0), output = call.Output(0, input.dtype(), input.shape(), /*reuse=*/0);
    if (input.size() == 0) return;
    WithType<Types...>(input.dtype(), [&](auto zero) {
      auto *x = input.As<decltype(zero)>(), *y = output.As<decltype(zero)>();
      layout.ForEachBlock(call, threshold_, [&](const RowBlock& block) {
        function_(x + block.offset, y + block.offset, block);
      });
    });
  }

 private:
  Function function_;
  ParallelThreshold threshold_;
};

// A loop that takes an exponential of each element gains from a second thread at about this many.
constexpr int64_t kRowsThreshold = 8192;

template <class Function, class... Types>
KernelEntry& AddRows(KernelList& list, const char* op_type, int64_t threshold = kRowsThreshold) {
  return list.Add<RowsKernel<Function, Types...>>(op_type)
      .Dtypes({DataTypeOf<Types>()...})
      .Tunable({ParallelThreshold::Declare(threshold)},
               R"([{"inputs": [[16, 128]]}, {"inputs": [[64, 128]]}, {"inputs": [[256, 128]]}])");
}

}  // namespace onnx_light::core::runtime
