#include "kernels.h"

namespace onnx_light_cpu {

void AddDecoderKernels(KernelList&) {}

}  // namespace onnx_light_cpu
