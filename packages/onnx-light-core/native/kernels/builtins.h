// The core's native kernels. They use the same headers as any plugin's, and no SIMD intrinsics.
#pragma once

#include <onnx_light/plugin.h>

namespace onnx_light::kernels {

using namespace core::runtime;

const KernelList& Builtins();

void AddArithmeticKernels(KernelList& list);
void AddCastWhereKernels(KernelList& list);
void AddCumSumTopKKernels(KernelList& list);
void AddGemmKernels(KernelList& list);
void AddGeneratorKernels(KernelList& list);
void AddIndexingKernels(KernelList& list);
void AddLogicKernels(KernelList& list);
void AddMovementKernels(KernelList& list);
void AddPadKernels(KernelList& list);
void AddRearrangingKernels(KernelList& list);
void AddReductionKernels(KernelList& list);
void AddScatterKernels(KernelList& list);
void AddSoftmaxKernels(KernelList& list);
void AddViewKernels(KernelList& list);

// No real axis is this long, and sums of shorter lengths cannot overflow.
constexpr int64_t kMaxLength = int64_t{1} << 56;

// Returns the one element of an int64 or int32 tensor.
inline int64_t OnlyInteger(const Tensor& tensor, const char* name) {
  Require(tensor.size() == 1, name, " must have one element, and has shape ", tensor.shape());
  return tensor.Ints()[0];
}

// Reads integers that older opsets give as an attribute and newer ones as an input.
class IntsOperand {
 public:
  IntsOperand(const KernelContext& context, const char* attribute, size_t input)
      : attribute_(context.Ints(attribute)), input_(input) {}
  Shape operator()(const KernelCall& call) const {
    const Tensor given = call.Input(input_);
    return given ? given.Ints() : attribute_;
  }

 private:
  Shape attribute_;
  size_t input_;
};

}  // namespace onnx_light::kernels
