// Goes from an element type that is known at run time to code that was compiled for it.
#pragma once

#include <onnx_core/runtime/memory/simple_tensor.h>

namespace onnx_light::core::runtime {

// Booleans are read as bytes, because a caller's array may hold any byte but 0 for true.
template <class T>
using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;

// Returns visit(T{}) for the one of the listed types that `dtype` names. Any other type throws Declined.
template <class T, class... Others, class Visit>
auto WithType(DataType dtype, const Visit& visit) {
  if (dtype == DataTypeOf<T>()) return visit(T{});
  if constexpr (sizeof...(Others) > 0) {
    return WithType<Others...>(dtype, visit);
  } else {
    throw Declined("it has no loop for ONNX element type " + std::to_string(dtype));
  }
}

}  // namespace onnx_light::core::runtime
