#include "builtins.h"

namespace onnx_light::kernels {

void AddReductionKernels(KernelList&) {}

}  // namespace onnx_light::kernels
