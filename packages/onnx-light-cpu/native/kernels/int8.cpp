#include "kernels.h"

namespace onnx_light_cpu {

void AddInt8Kernels(KernelList&) {}

}  // namespace onnx_light_cpu
