#include "kernels/int8/operands.h"

namespace onnx_light_cpu {

void AddInt8Kernels(KernelList& list) {
  AddInt8ConvKernels(list, AddInt8MatMulKernels(list));
  AddInt8PoolKernels(list);
  AddQuantizeKernels(list);
}

}  // namespace onnx_light_cpu
