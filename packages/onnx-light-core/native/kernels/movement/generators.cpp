// Operators that make a tensor from a few numbers.
#include <onnx_light/strided_copy.h>

#include "../builtins.h"

namespace onnx_light::kernels {
namespace {

struct ConstantOfShape : KernelBase {
  explicit ConstantOfShape(const KernelContext& context)
      : KernelBase(context), value(context.TensorAttribute("value")) {
    if (!value) value = Tensor::FromFloat("value", {1}, {0.0f});
    Require(value.size() == 1, "the value must have one element, and has ", value.size());
  }
  void Run(KernelCall& call) const override {
    FillTensor(call, call.Output(0, value.dtype(), call.Input(0).Ints()), value.data());
  }
  Tensor value;
};

struct Range : KernelBase {
  using KernelBase::KernelBase;
  void Run(KernelCall& call) const override {
    const auto scalar = [&](size_t i) {
      Require(call.Input(i).size() == 1, "input ", i, " must be a scalar");
      return *call.Input(i).AsInt64();
    };
    const int64_t start = scalar(0), limit = scalar(1), delta = scalar(2);
    Require(delta != 0, "delta is 0");
    // The arithmetic is unsigned, because the span may not fit int64.
    const uint64_t first = start, last = limit, step = delta;
    uint64_t count = 0;
    if (delta > 0 && limit > start) count = (last - first - 1) / step + 1;
    if (delta < 0 && limit < start) count = (first - last - 1) / (0 - step) + 1;
    Require(count < uint64_t{kMaxLength}, "a range of ", count, " values is too large");
    int64_t* values = call.Output(0, kInt64, {static_cast<int64_t>(count)}).AsInt64();
    for (uint64_t i = 0; i < count; ++i) values[i] = static_cast<int64_t>(first + i * step);
  }
};

}  // namespace

void AddGeneratorKernels(KernelList& list) {
  list.Add<ConstantOfShape>("ConstantOfShape");
  list.Add<Range>("Range").Dtypes({kInt64});
}

}  // namespace onnx_light::kernels
