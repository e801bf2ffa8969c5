// The threaded copy behind the operators that move elements.
#pragma once

#include <onnx_light/strided.h>

namespace onnx_light::kernels {

using namespace core::runtime;

constexpr int64_t kCopyGrain = 64 << 10;  // bytes that are worth a thread

// A part of a tensor: the element at `offset`, and the steps from there.
struct Region {
  const Tensor& tensor;
  Shape strides;
  int64_t offset = 0;
};

// The caller has checked that `shape` stays inside both.
void Copy(KernelCall& call, Shape shape, const Region& from, const Region& to);

// Sets every element to the one at `value`.
void Fill(KernelCall& call, const Tensor& tensor, const void* value);

}  // namespace onnx_light::kernels
