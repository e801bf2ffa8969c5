#include "kernels/kernels.h"

#include "simd/target.h"

namespace onnx_light_cpu {

const KernelList& Kernels() {
  static const KernelList* const kernels = [] {
    auto* list = new KernelList("onnx_light_cpu", ActiveLevelName());
    for (const auto add : {AddAttentionKernels, AddConvKernels, AddDecoderKernels, AddElementwiseKernels,
                           AddFourBitKernels, AddInt8Kernels, AddMachineLearningKernels, AddMatMulKernels,
                           AddMovementKernels, AddNormalizationKernels, AddPoolKernels, AddRecurrentKernels,
                           AddReductionKernels, AddSoftmaxKernels, AddVisionKernels}) {
      add(*list);
    }
    return list;
  }();
  return *kernels;
}

}  // namespace onnx_light_cpu
