// Steers how the compiler addresses memory in an unrolled loop.
#pragma once

#include <onnx_light_cpu/simd/vec.h>

namespace onnx_light_cpu::OL_TARGET {

// Makes the compiler step from one address to the next. Otherwise it works them all out before a loop, and
// keeps them on the stack.
template <class Address>
OL_INLINE void KeepInRegister(Address& address) {
  __asm__("" : "+r"(address));
}

}  // namespace onnx_light_cpu::OL_TARGET
