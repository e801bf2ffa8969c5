#pragma once

#include "kernels/kernels.h"

namespace onnx_light_cpu {

void AddResizeKernels(KernelList& list);

}  // namespace onnx_light_cpu
