// Converts between the public handle on a tensor and the runtime's.
#pragma once

#include <onnx_core/runtime/memory/simple_tensor.h>

#include "../runtime/value.h"

namespace onnx_light::internal {

inline ValueRef ToValue(const OlTensor* tensor) {
  return tensor ? ValueRef(Retain(static_cast<const Value*>(tensor))) : ValueRef();
}

inline core::runtime::Tensor ToTensor(const ValueRef& value) {
  return core::runtime::Tensor::Borrow(value.get()).Retained();
}

}  // namespace onnx_light::internal
