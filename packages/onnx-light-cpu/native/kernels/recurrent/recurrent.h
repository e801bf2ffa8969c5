// The kernels that carry a state through time, besides those of recurrent.cpp.
#pragma once

#include "kernels/kernels.h"

namespace onnx_light_cpu {

void AddLinearAttentionKernels(KernelList& list);

inline void NeedShape(const Shape& shape, const char* name, const Shape& expected) {
  Require(shape == expected, name, " must have shape ", expected, ", got ", shape);
}

}  // namespace onnx_light_cpu
