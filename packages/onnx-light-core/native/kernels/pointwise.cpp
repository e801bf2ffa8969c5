#include "pointwise.h"

#include <onnx_light/strided.h>

namespace onnx_light::kernels {

Pointwise::Pointwise(const KernelContext& context, size_t arity, DataType result, RowFunction row)
    : KernelBase(context),
      arity_(arity),
      result_(result),
      row_(row),
      minimum_elements_(context.Tuned("parallel.minimum_elements")) {
  DeclineUnless(row != nullptr, "it has no loop for these element types");
  DeclineUnless(context.num_inputs() == arity, "it has no loop for this number of inputs");
  for (size_t i = 0; i < arity; ++i) operands_[i] = context.input_dtype(i);
}

void Pointwise::Run(KernelCall& call) const {
  Shape shape = call.Input(0).shape(), strides[3];
  for (size_t i = 1; i < arity_; ++i) shape = Broadcast(shape, call.Input(i).shape());
  const Tensor y = call.Output(0, result_, shape);
  if (y.size() == 0) return;
  const char* data[3] = {};
  int64_t sizes[3] = {}, steps[3] = {};
  for (size_t i = 0; i < 3; ++i) {
    const Tensor x = call.Input(i < arity_ ? i : 0);
    Require(i >= arity_ || x.dtype() == operands_[i], "input ", i, " has an unexpected element type");
    strides[i] = BroadcastStrides(x.shape(), shape);
    data[i] = static_cast<const char*>(x.data());
    sizes[i] = static_cast<int64_t>(x.element_size());
  }
  Coalesce(shape, strides, 3);
  for (size_t i = 0; i < 3; ++i) steps[i] = strides[i].back();
  const auto result_size = static_cast<int64_t>(y.element_size());
  const int64_t grain = y.size() < minimum_elements_ ? y.size() : minimum_elements_ / 2;
  call.ParallelRanges(y.size(), grain, [&](int64_t begin, int64_t end) {
    ForEachRun<3>(shape, strides, begin, end, [&](const int64_t* at, int64_t first, int64_t count) {
      const void* inputs[3] = {data[0] + at[0] * sizes[0], data[1] + at[1] * sizes[1],
                               data[2] + at[2] * sizes[2]};
      row_(inputs, steps, static_cast<char*>(y.data()) + first * result_size, count);
    });
  });
}

Parameter PointwiseThreshold() {
  return {"parallel.minimum_elements", 32768, 1, int64_t{1} << 40, {8192, 32768, 131072, 524288}};
}

}  // namespace onnx_light::kernels
