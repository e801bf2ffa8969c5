// The operands of the attention and rotary operators, and the key-value cache.
#pragma once

#include "gemm/threading.h"
#include "kernels/attention/attend.h"

namespace onnx_light_cpu {

void AddGroupQueryAttention(KernelList& list);
void AddMultiHeadAttention(KernelList& list);
void AddRotaryEmbeddings(KernelList& list);
void AddStandardAttention(KernelList& list);

// Declines unless those of these inputs that are given are float.
inline void NeedFloatsAt(const KernelContext& context, std::initializer_list<size_t> inputs) {
  for (const size_t i : inputs)
    DeclineUnless(!context.has_input(i) || context.input_dtype(i) == kFloat, "it takes float operands only");
}

// Declines unless the past keys at this input, and the values after them, are both float or both float16.
inline void NeedCacheAt(const KernelContext& context, size_t past) {
  if (context.input_dtype(past) != kFloat16 || context.input_dtype(past + 1) != kFloat16)
    NeedFloatsAt(context, {past, past + 1});
}

// A view of floats as [batch, head, position, feature], with any strides.
struct HeadView {
  float* data;
  Shape shape, strides;
  uint16_t* halves = nullptr;  // See Heads::halves.

  // Views the tensor's axes in this order, or in their own, after as many of size 1 as make four.
  static HeadView Permuted(const Tensor& tensor, const Shape& order);
  static HeadView Padded(const Tensor& tensor);
  // Views a tensor of [batch, position, head * feature].
  static HeadView Split(const Tensor& tensor, int64_t heads, const char* name);
  // Views a tensor that has this layout already.
  static HeadView Of(const Tensor& tensor, const char* name);
  // Does the same for a past or a present, which may be float16.
  static HeadView OfCache(const Tensor& tensor, const char* name);
  // Allocates dense, uninitialised memory that lasts until the kernel returns.
  static HeadView Scratch(KernelCall& call, const Shape& shape);

  // An axis of size 1 gets the step 0, so that it broadcasts.
  Heads heads() const;
  HeadView SomeHeads(int64_t first, int64_t count) const;
  // Returns a view with `width` features side by side. That takes a copy if they are apart or broadcast.
  HeadView Compact(KernelCall& call, int64_t width) const;
  HeadView Compact(KernelCall& call) const { return Compact(call, shape[3]); }
};

// Returns the elements in row-major order: the tensor's own memory, or a copy if it is strided.
const void* DenseData(KernelCall& call, const Tensor& tensor);
template <class T>
const T* Dense(KernelCall& call, const Tensor& tensor) {
  tensor.As<T>();
  return static_cast<const T*>(DenseData(call, tensor));
}
// Does the same for an int32 or int64 tensor.
const int64_t* DenseInts(KernelCall& call, const Tensor& tensor);

void RequireShape(const Shape& shape, const char* name, const Shape& expected);

// Calls body(batch, position) for each token of `x`, on all threads if there are many.
template <class Body>
void ForEachToken(KernelCall& call, const HeadView& x, const Body& body) {
  if (x.shape.Product() == 0) return;
  call.ParallelRanges(x.shape[0] * x.shape[2], GrainFor(x.shape[1] * x.shape[3]),
                      [&](int64_t begin, int64_t end) {
                        for (int64_t token = begin; token < end; ++token)
                          body(token / x.shape[2], token % x.shape[2]);
                      });
}

// The input and the output that hold a node's cached keys. Its values are at the next index. Either the past
// or the present may be absent.
struct CachePorts {
  size_t past, present;
};

// Returns the number of rows of the past keys, or 0 without them.
int64_t PastLength(const KernelCall& call, CachePorts ports);

// Sets the present outputs to the past rows, the new ones and then zeros, `rows` in all, and points `key` and
// `value` at them. Sequence b keeps held[b] past rows, or all if `held` is null. If all stay, a cache that is
// state grows in place. If the past is float16, so is the present.
void ExtendCache(KernelCall& call, CachePorts ports, HeadView& key, HeadView& value, int64_t rows,
                 const int64_t* held = nullptr);

// Checks that the operands fit together, and makes output 0: [batch, position, head * feature] if `merged`.
// `scale` 0 stands for 1 / sqrt(the head size).
AttentionProblem DescribeAttention(KernelCall& call, const HeadView& query, const HeadView& key,
                                   const HeadView& value, float scale, bool merged);

}  // namespace onnx_light_cpu
