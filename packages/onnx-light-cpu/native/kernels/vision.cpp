#include "kernels.h"

namespace onnx_light_cpu {

void AddVisionKernels(KernelList&) {}

}  // namespace onnx_light_cpu
