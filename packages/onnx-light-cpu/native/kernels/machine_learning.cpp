#include "kernels.h"

namespace onnx_light_cpu {

void AddMachineLearningKernels(KernelList&) {}

}  // namespace onnx_light_cpu
