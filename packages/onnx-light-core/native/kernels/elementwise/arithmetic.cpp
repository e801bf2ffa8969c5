// Arithmetic, comparisons and logic, mostly for the integers of shapes and masks.
#include <onnx_light/map.h>

#include <cmath>
#include <functional>

#include "../builtins.h"

namespace onnx_light::kernels {
namespace {

// Integers must wrap, which only unsigned arithmetic promises.
template <class Operator>
struct Wrapping {
  template <class T>
  T operator()(T a, T b) const {
    if constexpr (std::is_integral_v<T>) {
      using Unsigned = std::make_unsigned_t<T>;
      return static_cast<T>(Operator()(static_cast<Unsigned>(a), static_cast<Unsigned>(b)));
    } else {
      return Operator()(a, b);
    }
  }
};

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

// Gives the operand that is better by the comparison, or a NaN if either is one.
template <class Better>
struct Extreme {
  template <class T>
  T operator()(T a, T b) const {
    return Better()(a, b) || a != a ? a : b;
  }
};

template <class Function>
void AddNumeric(KernelList& list, const char* op_type) {
  AddMap<Function, float, double, int32_t, int64_t>(list, op_type);
}

}  // namespace

void AddArithmeticKernels(KernelList& list) {
  AddNumeric<Abs>(list, "Abs");
  AddNumeric<Neg>(list, "Neg");
  AddNumeric<Wrapping<std::plus<>>>(list, "Add");
  AddNumeric<Wrapping<std::minus<>>>(list, "Sub");
  AddNumeric<Wrapping<std::multiplies<>>>(list, "Mul");
  AddNumeric<Div>(list, "Div");
  AddNumeric<Extreme<std::less<>>>(list, "Min");
  AddNumeric<Extreme<std::greater<>>>(list, "Max");
  AddNumeric<std::equal_to<>>(list, "Equal");
  AddNumeric<std::less<>>(list, "Less");
  AddNumeric<std::less_equal<>>(list, "LessOrEqual");
  AddNumeric<std::greater<>>(list, "Greater");
  AddNumeric<std::greater_equal<>>(list, "GreaterOrEqual");
  AddMap<std::logical_not<bool>, bool>(list, "Not");
  AddMap<std::bit_and<bool>, bool>(list, "And");
  AddMap<std::bit_or<bool>, bool>(list, "Or");
}

}  // namespace onnx_light::kernels
