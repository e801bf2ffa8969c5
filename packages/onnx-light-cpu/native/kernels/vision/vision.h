#pragma once

#include "kernels/kernels.h"

namespace onnx_light_cpu {

void AddCropAndResize(KernelList& list);
void AddResizeKernels(KernelList& list);
void AddSamplingKernels(KernelList& list);

}  // namespace onnx_light_cpu
