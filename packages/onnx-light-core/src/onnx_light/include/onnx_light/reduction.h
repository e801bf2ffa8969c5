// The attributes and the geometry that every implementation of the reductions shares.
#pragma once

#include <onnx_core/runtime/kernels/kernel_context.h>
#include <onnx_light/strided.h>

namespace onnx_light::core::runtime {

struct ReductionOptions {
  Shape axes;
  bool keepdims = true, noop_with_empty_axes = false, select_last_index = false;

  // Reads the attributes of the Reduce operators.
  static ReductionOptions OverAxes(const KernelContext& context) {
    return {context.Ints("axes"), context.Int("keepdims", 1) != 0,
            context.Int("noop_with_empty_axes", 0) != 0, /*select_last_index=*/false};
  }
  // Reads the attributes of ArgMax and ArgMin.
  static ReductionOptions AlongAxis(const KernelContext& context) {
    return {Shape{context.Int("axis", 0)}, context.Int("keepdims", 1) != 0, /*noop_with_empty_axes=*/false,
            context.Int("select_last_index", 0) != 0};
  }
  // Newer opsets give the axes as an input, which may be omitted.
  ReductionOptions WithAxes(const Tensor& given) const {
    ReductionOptions result = *this;
    if (given) result.axes = given.Ints();
    return result;
  }
};

// A reduction of a dense tensor, seen as `groups` matrices of `length` rows and `width` columns. Each column
// gives one result. A matrix's rows are adjacent in memory only if the reduced axes are neighbours.
class ReductionLayout {
 public:
  ReductionLayout(const Shape& shape, const ReductionOptions& options) {
    const int rank = shape.size();
    Shape chosen = Shape::Filled(rank, options.axes.empty() && !options.noop_with_empty_axes);
    for (const int64_t axis : options.axes) {
      Require(chosen[NormalizeAxis(axis, rank)]++ == 0, "axes ", options.axes, " name an axis twice");
    }
    // The axes from `tail` on are kept, and make up the width.
    int tail = rank;
    while (tail > 0 && (!chosen[tail - 1] || shape[tail - 1] == 1)) --tail;
    const Shape strides = shape.Strides();
    for (int axis = 0; axis < rank; ++axis) {
      if (!chosen[axis] || options.keepdims) output.push_back(chosen[axis] ? 1 : shape[axis]);
      if (axis >= tail) continue;
      if (chosen[axis]) {
        reduced_.push_back(shape[axis]);
        reduced_strides_.push_back(strides[axis]);
      } else {
        kept_.push_back(shape[axis]);
        kept_strides_.push_back(strides[axis]);
      }
    }
    groups = kept_.Product();
    length = reduced_.Product();
    width = shape.Product(tail, rank);
    Coalesce(kept_, &kept_strides_, 1);
    Coalesce(reduced_, &reduced_strides_, 1);
  }

  // Returns whether the whole input is laid out as [groups, length, width].
  bool adjacent() const { return reduced_.size() == 1; }

  // Calls block(offset, first, rows) for each run of adjacent rows among rows begin to end - 1 of a group.
  template <class Block>
  void ForEachBlock(int64_t group, int64_t begin, int64_t end, const Block& block) const {
    if (begin >= end) return;
    const int64_t base = OffsetOf(group, kept_, kept_strides_, kept_.size());
    if (adjacent()) return block(base + begin * width, begin, end - begin);
    ForEachRun<1>(reduced_, &reduced_strides_, begin, end,
                  [&](const int64_t* at, int64_t first, int64_t rows) { block(base + *at, first, rows); });
  }

  Shape output;
  int64_t groups, length, width;

 private:
  Shape kept_, kept_strides_, reduced_, reduced_strides_;
};

}  // namespace onnx_light::core::runtime
