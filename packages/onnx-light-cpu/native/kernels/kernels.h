// The plugin's kernels, by family.
#pragma once

#include <onnx_light/parallel_threshold.h>
#include <onnx_light/plugin.h>

#include "simd/sizes.h"

namespace onnx_light_cpu {

using namespace onnx_light::core::runtime;

// The operators that our fusions make are in this domain.
constexpr const char* kDomain = "onnx_light_cpu";

const KernelList& Kernels();

void AddAttentionKernels(KernelList& list);
void AddConvKernels(KernelList& list);
void AddElementwiseKernels(KernelList& list);
void AddExpertKernels(KernelList& list);
void AddInt8Kernels(KernelList& list);
void AddLowBitKernels(KernelList& list);
void AddMachineLearningKernels(KernelList& list);
void AddMatMulKernels(KernelList& list);
void AddMovementKernels(KernelList& list);
void AddNormalizationKernels(KernelList& list);
void AddPoolKernels(KernelList& list);
void AddRecurrentKernels(KernelList& list);
void AddReductionKernels(KernelList& list);
void AddSignalKernels(KernelList& list);
void AddSoftmaxKernels(KernelList& list);
void AddVisionKernels(KernelList& list);

inline const float* FloatsOrNull(const Tensor& tensor) { return tensor ? tensor.AsFloat() : nullptr; }

// Returns the position of `name` among `names`, and declines any other name.
int PositionOf(const std::string& name, std::initializer_list<const char*> names);

// Declines unless every input that is given is float.
inline void NeedFloats(const KernelContext& context) {
  for (size_t i = 0; i < context.num_inputs(); ++i) {
    DeclineUnless(!context.has_input(i) || context.input_dtype(i) == kFloat, "it takes float inputs only");
  }
}

}  // namespace onnx_light_cpu
