#include "kernels.h"

namespace onnx_light_cpu {

void AddFourBitKernels(KernelList&) {}

}  // namespace onnx_light_cpu
