// The functions of two elements that the element-wise kernels and the scatters share.
#pragma once

#include <functional>
#include <type_traits>

namespace onnx_light::kernels {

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

// Gives the operand that is better by the comparison, or a NaN if either is one.
template <class Better>
struct Extreme {
  template <class T>
  T operator()(T a, T b) const {
    return Better()(a, b) || a != a ? a : b;
  }
};

}  // namespace onnx_light::kernels
