#include "builtins.h"

namespace onnx_light::kernels {

const KernelList& Builtins() {
  static const KernelList* const builtins = [] {
    auto* list = new KernelList("onnx_light");
    for (const auto add :
         {AddArithmeticKernels, AddCastWhereKernels, AddCumSumTopKKernels, AddGemmKernels,
          AddGeneratorKernels, AddIndexingKernels, AddLogicKernels, AddMovementKernels, AddPadKernels,
          AddRearrangingKernels, AddReductionKernels, AddScatterKernels, AddSoftmaxKernels, AddViewKernels}) {
      add(*list);
    }
    return list;
  }();
  return *builtins;
}

}  // namespace onnx_light::kernels
