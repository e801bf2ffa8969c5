#include "kernels.h"

namespace onnx_light_cpu {

void AddReductionKernels(KernelList&) {}

}  // namespace onnx_light_cpu
