// The built-in reductions, which sessions run and a linked program may also call as functions.
//
// They take dense float, double, int32 and int64 tensors. Floats accumulate in double, integers wrap, and a
// NaN anywhere among the values makes the result NaN. Bad arguments throw core::runtime::Error.
#pragma once

#include <onnx_core/runtime/kernels/kernel_base.h>
#include <onnx_light/aliases.h>
#include <onnx_light/reduction.h>

namespace onnx_light::onnx_kernels::kernel {

using core::runtime::DefaultOpset;
using core::runtime::KernelBase;
using core::runtime::KernelCall;
using core::runtime::KernelContext;
using core::runtime::Tensor;

namespace detail {

enum class Fold { kSum, kMean, kProd, kL1, kL2, kSumSquare, kLogSum, kLogSumExp, kMax, kMin };

// The interface of the ten Reduce operators.
class ReduceOverAxes : public KernelBase {
 public:
  // No axes, or an empty list, means all of them; with `noop_with_empty_axes` it means none, so that each
  // value is a set of its own. An `output` must have the result's shape and type, and memory of its own.
  Tensor operator()(const Tensor& data, bool keepdims = true, bool noop_with_empty_axes = false) const;
  void operator()(const Tensor& data, bool keepdims, bool noop_with_empty_axes, Tensor& output) const;
  Tensor operator()(const Tensor& data, const Tensor& axes, bool keepdims = true,
                    bool noop_with_empty_axes = false) const;
  void operator()(const Tensor& data, const Tensor& axes, bool keepdims, bool noop_with_empty_axes,
                  Tensor& output) const;

  static constexpr bool CanRunInPlace() noexcept { return false; }
  void Run(KernelCall& call) const override;

 protected:
  ReduceOverAxes(const KernelContext& ctx, Fold fold);

 private:
  Fold fold_;
  core::runtime::ReductionOptions options_;
};

}  // namespace detail

// Gives the int64 position of the extreme along one axis, which must not be empty. NaN beats every number.
class ArgReduce : public KernelBase {
 public:
  enum class Mode { kMax, kMin };
  ArgReduce(const KernelContext& ctx, Mode mode);

  Tensor operator()(const Tensor& data, int64_t axis = 0, bool keepdims = true,
                    bool select_last_index = false) const;
  void operator()(const Tensor& data, int64_t axis, bool keepdims, bool select_last_index,
                  Tensor& output) const;

  static constexpr bool CanRunInPlace() noexcept { return false; }
  void Run(KernelCall& call) const override;

 private:
  Mode mode_;
  core::runtime::ReductionOptions options_;
};

class ArgMax : public ArgReduce {
 public:
  static constexpr const char* name = "onnx_kernels:CPU:ai.onnx:ArgMax";
  explicit ArgMax(const KernelContext& ctx) : ArgReduce(ctx, Mode::kMax) {}
};

class ArgMin : public ArgReduce {
 public:
  static constexpr const char* name = "onnx_kernels:CPU:ai.onnx:ArgMin";
  explicit ArgMin(const KernelContext& ctx) : ArgReduce(ctx, Mode::kMin) {}
};

// An empty set gives 0.
class ReduceL1L2 : public detail::ReduceOverAxes {
 public:
  enum class Mode { kL1, kL2, kSumSquare };
  ReduceL1L2(const KernelContext& ctx, Mode mode);
};

class ReduceL1 : public ReduceL1L2 {
 public:
  static constexpr const char* name = "onnx_kernels:CPU:ai.onnx:ReduceL1";
  explicit ReduceL1(const KernelContext& ctx) : ReduceL1L2(ctx, Mode::kL1) {}
};

class ReduceL2 : public ReduceL1L2 {
 public:
  static constexpr const char* name = "onnx_kernels:CPU:ai.onnx:ReduceL2";
  explicit ReduceL2(const KernelContext& ctx) : ReduceL1L2(ctx, Mode::kL2) {}
};

class ReduceSumSquare : public ReduceL1L2 {
 public:
  static constexpr const char* name = "onnx_kernels:CPU:ai.onnx:ReduceSumSquare";
  explicit ReduceSumSquare(const KernelContext& ctx) : ReduceL1L2(ctx, Mode::kSumSquare) {}
};

// An empty set gives minus infinity.
class ReduceLogSumOp : public detail::ReduceOverAxes {
 public:
  enum class Mode { kLogSum, kLogSumExp };
  ReduceLogSumOp(const KernelContext& ctx, Mode mode);
};

class ReduceLogSum : public ReduceLogSumOp {
 public:
  static constexpr const char* name = "onnx_kernels:CPU:ai.onnx:ReduceLogSum";
  explicit ReduceLogSum(const KernelContext& ctx) : ReduceLogSumOp(ctx, Mode::kLogSum) {}
};

class ReduceLogSumExp : public ReduceLogSumOp {
 public:
  static constexpr const char* name = "onnx_kernels:CPU:ai.onnx:ReduceLogSumExp";
  explicit ReduceLogSumExp(const KernelContext& ctx) : ReduceLogSumOp(ctx, Mode::kLogSumExp) {}
};

// For an empty set the maximum is minus infinity, or the lowest integer, and the minimum the opposite.
class ReduceMinMax : public detail::ReduceOverAxes {
 public:
  enum class Mode { kMax, kMin };
  ReduceMinMax(const KernelContext& ctx, Mode mode);
};

class ReduceMax : public ReduceMinMax {
 public:
  static constexpr const char* name = "onnx_kernels:CPU:ai.onnx:ReduceMax";
  explicit ReduceMax(const KernelContext& ctx) : ReduceMinMax(ctx, Mode::kMax) {}
};

class ReduceMin : public ReduceMinMax {
 public:
  static constexpr const char* name = "onnx_kernels:CPU:ai.onnx:ReduceMin";
  explicit ReduceMin(const KernelContext& ctx) : ReduceMinMax(ctx, Mode::kMin) {}
};

// An empty set gives 0. The mean of integers is exact and rounds toward zero.
class ReduceMean : public detail::ReduceOverAxes {
 public:
  static constexpr const char* name = "onnx_kernels:CPU:ai.onnx:ReduceMean";
  explicit ReduceMean(const KernelContext& ctx) : ReduceOverAxes(ctx, detail::Fold::kMean) {}
};

// An empty set gives 1.
class ReduceProd : public detail::ReduceOverAxes {
 public:
  static constexpr const char* name = "onnx_kernels:CPU:ai.onnx:ReduceProd";
  explicit ReduceProd(const KernelContext& ctx) : ReduceOverAxes(ctx, detail::Fold::kProd) {}
};

// An empty set gives 0.
class ReduceSum : public detail::ReduceOverAxes {
 public:
  static constexpr const char* name = "onnx_kernels:CPU:ai.onnx:ReduceSum";
  explicit ReduceSum(const KernelContext& ctx) : ReduceOverAxes(ctx, detail::Fold::kSum) {}
};

}  // namespace onnx_light::onnx_kernels::kernel
