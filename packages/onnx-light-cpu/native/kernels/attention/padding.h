// The kernels with which an encoder skips its padding.
#pragma once

#include "kernels/kernels.h"

namespace onnx_light_cpu {

void AddPaddingKernels(KernelList& list);

}  // namespace onnx_light_cpu
