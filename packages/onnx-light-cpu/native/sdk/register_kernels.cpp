#include <onnx_core/runtime/kernels/kernel_registry.h>
#include <onnx_light_cpu/kernels/register_kernels.h>

#include "kernels/kernels.h"

namespace onnx_light_cpu {

void RegisterAllKernels() {
  RegisterKernelList(*Kernels().get());
  onnx_light::onnx_kernels::RegisterKernelFunctions();
}

}  // namespace onnx_light_cpu
