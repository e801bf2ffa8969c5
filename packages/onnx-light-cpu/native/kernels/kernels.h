// The plugin's kernels, by family.
#pragma once

#include <onnx_light/plugin.h>

namespace onnx_light_cpu {

using namespace onnx_light::core::runtime;

constexpr const char* kDomain = "onnx_light_cpu";  // of the operators that our fusions make

const KernelList& Kernels();

void AddAttentionKernels(KernelList& list);
void AddConvKernels(KernelList& list);
void AddDecoderKernels(KernelList& list);
void AddElementwiseKernels(KernelList& list);
void AddFourBitKernels(KernelList& list);
void AddInt8Kernels(KernelList& list);
void AddMachineLearningKernels(KernelList& list);
void AddMatMulKernels(KernelList& list);
void AddMovementKernels(KernelList& list);
void AddNormalizationKernels(KernelList& list);
void AddPoolKernels(KernelList& list);
void AddRecurrentKernels(KernelList& list);
void AddReductionKernels(KernelList& list);
void AddSoftmaxKernels(KernelList& list);
void AddVisionKernels(KernelList& list);

constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t RoundUp(int64_t a, int64_t unit) { return CeilDiv(a, unit) * unit; }

inline const float* FloatsOrNull(const Tensor& tensor) { return tensor ? tensor.AsFloat() : nullptr; }

// Declines unless every input that is given is float.
inline void NeedFloats(const KernelContext& context) {
  for (size_t i = 0; i < context.num_inputs(); ++i) {
    DeclineUnless(!context.has_input(i) || context.input_dtype(i) == kFloat, "it takes float inputs only");
  }
}

// The parameter `parallel.minimum_elements`: smaller tensors stay on one thread.
class ParallelThreshold {
 public:
  static Parameter Declare(int64_t usual) {
    return {
        "parallel.minimum_elements", usual, 1, int64_t{1} << 40, {usual / 4, usual, usual * 4, usual * 16}};
  }
  explicit ParallelThreshold(const KernelContext& context)
      : minimum_(context.Tuned("parallel.minimum_elements")) {}

  // Calls body(begin, end) on pieces of `count` items, which have `size` elements each.
  template <class Body>
  void Ranges(KernelCall& call, int64_t count, int64_t size, const Body& body) const {
    call.ParallelRanges(count, count * size < minimum_ ? count : minimum_ / 2 / (size > 0 ? size : 1), body);
  }

 private:
  int64_t minimum_;
};

}  // namespace onnx_light_cpu
