#pragma once

#include "kernels/kernels.h"

namespace onnx_light_cpu {

// Declines unless those of these inputs that are given are float.
inline void NeedFloatsAt(const KernelContext& context, std::initializer_list<size_t> inputs) {
  for (const size_t i : inputs)
    DeclineUnless(!context.has_input(i) || context.input_dtype(i) == kFloat, "it takes float operands only");
}

void AddAttentionOperators(KernelList& list);

}  // namespace onnx_light_cpu
