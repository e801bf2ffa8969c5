// Arithmetic, mostly for the integers of shapes and masks.
#include <onnx_light/map.h>

#include <cmath>

#include "../builtins.h"
#include "operators.h"

namespace onnx_light::kernels {
namespace {

struct Neg {
  template <class T>
  T operator()(T a) const {
    return std::is_integral_v<T> ? Wrapping<std::minus<>>()(T{0}, a) : -a;
  }
};

struct Abs {
  template <class T>
  T operator()(T a) const {
    if constexpr (std::is_integral_v<T>) return a < 0 ? Neg()(a) : a;
    return static_cast<T>(std::fabs(a));
  }
};

struct Div {
  template <class T>
  T operator()(T a, T b) const {
    if constexpr (std::is_integral_v<T>) {
      if (b == 0) Fail("integer division by zero");
      if (b == -1) return Neg()(a);  // Dividing the lowest integer by -1 would trap.
    }
    return a / b;
  }
};

// With `kFloored` the result has the divisor's sign, as in Python, and otherwise the dividend's, as in C.
template <bool kFloored>
struct Mod {
  template <class T>
  T operator()(T a, T b) const {
    if constexpr (std::is_integral_v<T>) {
      if (b == 0) Fail("integer division by zero");
      const T rest = b == -1 ? 0 : a % b;  // The remainder of the lowest integer by -1 would trap.
      return kFloored && rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
    } else {
      return std::fmod(a, b);
    }
  }
};

KernelBase* MakeMod(const KernelContext& context) {
  if (context.Int("fmod", 0)) return MakeMap<Mod<false>, float, double, int32_t, int64_t>(context);
  return MakeMap<Mod<true>, int32_t, int64_t>(context);
}

struct Power {
  template <class Base, class Exponent>
  Base operator()(Base base, Exponent exponent) const {
    if constexpr (std::is_floating_point_v<Base>) {
      return static_cast<Base>(std::pow(static_cast<double>(base), static_cast<double>(exponent)));
    } else {
      // A negative power truncates to 0 unless the base is 1 or -1, where only its parity matters.
      if (exponent < 0 && base != 1 && base != -1) return 0;
      uint64_t result = 1, square = base;
      for (uint64_t bits = exponent < 0 ? exponent & 1 : exponent; bits; bits >>= 1, square *= square) {
        if (bits & 1) result *= square;
      }
      return static_cast<Base>(result);
    }
  }
};

KernelBase* MakePow(const KernelContext& context) {
  const DataType dtype = context.input_dtype(0);
  if (dtype == kDouble && context.input_dtype(1) == kDouble) return MakeMap<Power, double>(context);
  const MapLoop loop = WithType<float, double, int32_t, int64_t>(dtype, [&](auto base) {
    return WithType<int32_t, int64_t>(context.input_dtype(1), [](auto exponent) -> MapLoop {
      return MapElements<Power, decltype(base), decltype(exponent)>;
    });
  });
  return new MapKernel(context, /*arity=*/2, dtype, loop);
}

struct Sign {
  template <class T>
  T operator()(T a) const {
    return a != a ? a : static_cast<T>((a > 0) - (a < 0));
  }
};

struct Relu {
  template <class T>
  T operator()(T a) const {
    return a < 0 ? 0 : a;
  }
};

struct Sqrt {
  double operator()(double a) const { return std::sqrt(a); }
};

template <class Function>
KernelEntry& AddNumeric(KernelList& list, const char* op_type) {
  return AddMap<Function, float, double, int32_t, int64_t>(list, op_type);
}

}  // namespace

void AddArithmeticKernels(KernelList& list) {
  AddNumeric<Abs>(list, "Abs");
  AddNumeric<Neg>(list, "Neg");
  AddNumeric<Sign>(list, "Sign");
  AddNumeric<Wrapping<std::plus<>>>(list, "Add");
  AddNumeric<Wrapping<std::minus<>>>(list, "Sub");
  AddNumeric<Wrapping<std::multiplies<>>>(list, "Mul");
  const KernelEntry& division = AddNumeric<Div>(list, "Div");
  AddNumeric<Extreme<std::less<>>>(list, "Min");
  AddNumeric<Extreme<std::greater<>>>(list, "Max");
  AddMap<Relu, double, int32_t, int64_t>(list, "Relu");
  AddMap<Sqrt, double>(list, "Sqrt");
  list.Add("Mod", MakeMod).Dtypes({kFloat, kDouble, kInt32, kInt64}).TunedLike(division);
  list.Add("Pow", MakePow).Opsets(7).Dtypes({kFloat, kDouble, kInt32, kInt64}).TunedLike(division);
}

}  // namespace onnx_light::kernels
