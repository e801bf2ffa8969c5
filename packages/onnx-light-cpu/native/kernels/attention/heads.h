// The operands of the attention and rotary operators, and the key-value cache.
#pragma once

#include "kernels/attention/attend_options.h"

namespace onnx_light_cpu {

// Floats as [batch, head, position, feature], with any strides.
struct HeadView {
  float* data;
  Shape shape, strides;

  // The tensor's axes in this order, after as many of size 1 as make four.
  static HeadView Permuted(const Tensor& tensor, const Shape& order);
  static HeadView Padded(const Tensor& tensor);
  // Of [batch, position, head * feature].
  static HeadView Split(const Tensor& tensor, int64_t heads, const char* name);
  // Of a tensor that has this layout already.
  static HeadView Of(const Tensor& tensor, const char* name);
  // Dense and uninitialised, until the kernel returns.
  static HeadView Scratch(KernelCall& call, const Shape& shape);

  // An axis of size 1 gets the step 0, so that it broadcasts.
  Heads heads() const;
  HeadView SomeHeads(int64_t first, int64_t count) const;
  // With `width` features side by side, which takes a copy if they are apart or one stands for all.
  HeadView Compact(KernelCall& call, int64_t width) const;
  HeadView Compact(KernelCall& call) const { return Compact(call, shape[3]); }
};

// The elements in row-major order: the tensor's own memory, or a copy if it is strided.
const void* DenseData(KernelCall& call, const Tensor& tensor);
template <class T>
const T* Dense(KernelCall& call, const Tensor& tensor) {
  tensor.As<T>();
  return static_cast<const T*>(DenseData(call, tensor));
}
// Of an int32 or int64 tensor.
const int64_t* DenseInts(KernelCall& call, const Tensor& tensor);

void RequireShape(const Shape& shape, const char* name, const Shape& expected);

// Calls body(batch, position) for each token of `x`, on all threads if there are many.
template <class Body>
void ForEachToken(KernelCall& call, const HeadView& x, const Body& body) {
  if (x.shape.Product() == 0) return;
  call.ParallelRanges(x.shape[0] * x.shape[2], 16384 / (x.shape[1] * x.shape[3]),
                      [&](int64_t begin, int64_t end) {
                        for (int64_t token = begin; token < end; ++token)
                          body(token / x.shape[2], token % x.shape[2]);
                      });
}

// Where a node keeps its cache: keys at these indices, values at the next. Either may be absent.
struct CachePorts {
  size_t past, present;
};

// The number of rows of the past keys; 0 without them.
int64_t PastLength(const KernelCall& call, CachePorts ports);

// Sets the present outputs to the past rows, the new ones and then zeros, `rows` in all, and points `key` and
// `value` at them. Sequence b keeps held[b] past rows; without `held`, all. State grows in place if all stay.
void ExtendCache(KernelCall& call, CachePorts ports, HeadView& key, HeadView& value, int64_t rows,
                 const int64_t* held = nullptr);

// Checks that the operands fit together, and makes output 0: [batch, position, head * feature] if `merged`.
// `scale` 0 stands for 1 / sqrt(the head size).
AttentionProblem PoseAttention(KernelCall& call, const HeadView& query, const HeadView& key,
                               const HeadView& value, float scale, bool merged);

}  // namespace onnx_light_cpu
