// Operators that make a tensor from a few numbers.
#include <onnx_light/strided_copy.h>
#include <onnx_light/with_type.h>

#include <cmath>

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
  explicit Range(const KernelContext& context) : KernelBase(context) {
    context.Has("stash_type");  // It concerns 16-bit floats only.
  }

  void Run(KernelCall& call) const override {
    WithType<float, double, int32_t, int64_t>(call.Input(0).dtype(), [&](auto element) {
      using T = decltype(element);
      const auto scalar = [&](size_t i) {
        Require(call.Input(i).size() == 1, "input ", i, " must be a scalar");
        return *call.Input(i).As<T>();
      };
      // Integers are computed unsigned, because the span may not fit their type.
      using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;
      const T start = scalar(0), limit = scalar(1), delta = scalar(2);
      const auto first = static_cast<Wide>(start), last = static_cast<Wide>(limit),
                 step = static_cast<Wide>(delta);
      Require(delta != 0, "delta is 0");
      Wide count = 0;
      if constexpr (std::is_integral_v<T>) {
        if (delta > 0 && limit > start) count = (last - first - 1) / step + 1;
        if (delta < 0 && limit < start) count = (first - last - 1) / (0 - step) + 1;
      } else {
        count = std::ceil((last - first) / step);
        Require(std::isfinite(count), "the range from ", start, " to ", limit, " by ", delta,
                " does not end");
        count = std::max(count, 0.0);
      }
      Require(count < static_cast<Wide>(kMaxLength), "a range of ", count, " values is too large");
      const auto length = static_cast<int64_t>(count);
      T* values = call.Output(0, DataTypeOf<T>(), {length}).template As<T>();
      for (int64_t i = 0; i < length; ++i) values[i] = static_cast<T>(first + static_cast<Wide>(i) * step);
    });
  }
};

struct EyeLike : KernelBase {
  explicit EyeLike(const KernelContext& context)
      : KernelBase(context),
        dtype(static_cast<DataType>(context.Int("dtype", context.input_dtype(0)))),
        diagonal(context.Int("k", 0)) {
    WithType<float, double, int32_t, int64_t, bool>(dtype, [](auto) {});
  }

  void Run(KernelCall& call) const override {
    const Shape shape = call.Input(0).shape();
    Require(shape.size() == 2, "the input must have rank 2, got shape ", shape);
    WithType<float, double, int32_t, int64_t, bool>(dtype, [&](auto zero) {
      auto* y = call.Output(0, dtype, shape).As<decltype(zero)>();
      std::fill_n(y, shape.Product(), zero);
      const int64_t k = std::clamp(diagonal, -shape[0], shape[1]);
      for (int64_t row = std::max<int64_t>(0, -k); row < std::min(shape[0], shape[1] - k); ++row) {
        y[row * shape[1] + row + k] = 1;
      }
    });
  }

  DataType dtype;
  int64_t diagonal;
};

// Returns element i of a tensor as an integer. A float that is not one of a usable size gives kMaxLength.
int64_t IntegerAt(const Tensor& tensor, int64_t i) {
  return WithType<int64_t, int32_t, float>(tensor.dtype(), [&](auto element) {
    const auto value = tensor.As<decltype(element)>()[i];
    return std::fabs(static_cast<double>(value)) < kMaxLength ? static_cast<int64_t>(value) : kMaxLength;
  });
}

struct OneHot : KernelBase {
  explicit OneHot(const KernelContext& context)
      : KernelBase(context), axis(context.Int("axis", -1)), counts_from_end(context.opset() >= 11) {
    WithType<int64_t, int32_t, float>(context.input_dtype(1), [](auto) {});
  }

  void Run(KernelCall& call) const override {
    const Tensor indices = call.Input(0), values = call.Input(2);
    Require(call.Input(1).size() == 1, "depth must hold one element");
    Require(values.size() == 2, "values must hold two elements, got shape ", values.shape());
    const int64_t classes = IntegerAt(call.Input(1), 0), bytes = values.element_size();
    Require(classes > 0 && classes < kMaxLength, "depth must be positive and finite");
    const Shape given = indices.shape();
    const int at = NormalizeAxis(axis, given.size() + 1);
    Shape shape = given.Slice(0, at);
    shape.push_back(classes);
    shape.append(given.begin() + at, given.end());
    const Tensor y = call.Output(0, values.dtype(), shape);
    FillTensor(call, y, values.data());
    const char* on = static_cast<const char*>(values.data()) + bytes;
    for (int64_t i = 0, inner = given.Product(at, given.size()); i < indices.size(); ++i) {
      int64_t hot = IntegerAt(indices, i);
      if (hot < 0 && counts_from_end) hot += classes;
      if (hot < 0 || hot >= classes) continue;
      std::memcpy(static_cast<char*>(y.data()) + ((i / inner * classes + hot) * inner + i % inner) * bytes,
                  on, bytes);
    }
  }

  int64_t axis;
  bool counts_from_end;
};

}  // namespace

void AddGeneratorKernels(KernelList& list) {
  list.Add<ConstantOfShape>("ConstantOfShape");
  list.Add<Range>("Range").Dtypes({kFloat, kDouble, kInt32, kInt64});
  list.Add<EyeLike>("EyeLike");
  list.Add<OneHot>("OneHot").Dtypes({kInt64, kInt32, kFloat});
}

}  // namespace onnx_light::kernels
