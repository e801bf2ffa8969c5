// The broadcasting loop that the element-wise kernels share. Each brings only its function for one row.
#pragma once

#include "builtins.h"

namespace onnx_light::kernels {

// A step is 1, or 0 for an input that repeats along the row.
using RowFunction = void (*)(const void* const* inputs, const int64_t* steps, void* output, int64_t count);

class Pointwise : public KernelBase {
 public:
  // Declines if `row` is null or the node does not have `arity` inputs, which is at most 3.
  Pointwise(const KernelContext& context, size_t arity, DataType result, RowFunction row);
  void Run(KernelCall& call) const override;

 private:
  size_t arity_;
  DataType result_, operands_[3] = {};
  RowFunction row_;
  int64_t minimum_elements_;
};

// The parameter that Pointwise reads: the fewest elements that are shared between threads.
Parameter PointwiseThreshold();

template <class In, class Out, Out (*kFunction)(In)>
void UnaryRow(const void* const* inputs, const int64_t*, void* output, int64_t count) {
  const In* x = static_cast<const In*>(inputs[0]);
  for (int64_t i = 0; i < count; ++i) static_cast<Out*>(output)[i] = kFunction(x[i]);
}

template <class In, class Out, Out (*kFunction)(In, In)>
void BinaryRow(const void* const* inputs, const int64_t* steps, void* output, int64_t count) {
  const In *a = static_cast<const In*>(inputs[0]), *b = static_cast<const In*>(inputs[1]);
  const int64_t a_step = steps[0], b_step = steps[1];
  for (int64_t i = 0; i < count; ++i) static_cast<Out*>(output)[i] = kFunction(a[i * a_step], b[i * b_step]);
}

}  // namespace onnx_light::kernels
