#include "kernels/kernels.h"

#include <algorithm>

#include <onnx_light_cpu/simd/target.h>

namespace onnx_light_cpu {

int PositionOf(const std::string& name, std::initializer_list<const char*> names) {
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) throw Declined("it does not know '" + name + "'");
  return static_cast<int>(found - names.begin());
}

const KernelList& Kernels() {
  static const KernelList* const kernels = [] {
    auto* list = new KernelList("onnx_light_cpu", ActiveLevelName());
    for (const auto add : {AddAttentionKernels, AddConvKernels, AddElementwiseKernels, AddExpertKernels,
                           AddInt8Kernels, AddLowBitKernels, AddMachineLearningKernels, AddMatMulKernels,
                           AddMovementKernels, AddNormalizationKernels, AddPoolKernels, AddRecurrentKernels,
                           AddReductionKernels, AddSignalKernels, AddSoftmaxKernels, AddVisionKernels}) {
      add(*list);
    }
    return list;
  }();
  return *kernels;
}

}  // namespace onnx_light_cpu
