#include "kernels.h"

namespace onnx_light_cpu {

void AddRecurrentKernels(KernelList&) {}

}  // namespace onnx_light_cpu
