// What the kernels of ai.onnx.ml share. They decline a malformed node, so that the core's kernel reports it.
#pragma once

#include <onnx_light/with_type.h>

#include "kernels/kernels.h"

namespace onnx_light_cpu {

constexpr const char* kMlDomain = "ai.onnx.ml";

void AddDistanceKernels(KernelList& list);
void AddFeatureKernels(KernelList& list);
void AddSupportVectorKernels(KernelList& list);
void AddTreeKernels(KernelList& list);

inline void NeedWellFormed(bool condition) { DeclineUnless(condition, "its attributes do not fit together"); }

template <class Kernel>
KernelEntry& AddNumeric(KernelList& list, const char* op_type) {
  return list.Add<Kernel>(op_type).Domain(kMlDomain).Dtypes({kFloat, kDouble, kInt32, kInt64});
}

// Calls action(values) with a pointer of the tensor's own type, which is one of AddNumeric's.
template <class Action>
void WithNumbers(const Tensor& x, const Action& action) {
  WithType<float, double, int32_t, int64_t>(x.dtype(),
                                            [&](auto zero) { action(x.As<const decltype(zero)>()); });
}

// Returns the tensor's own memory, or a converted copy in scratch memory.
template <class T>
const T* Converted(KernelCall& call, const Tensor& x) {
  if (x.dtype() == DataTypeOf<T>()) return x.As<T>();
  T* copy = call.Scratch<T>(x.size());
  WithNumbers(x, [&, size = x.size()](const auto* values) {
    for (int64_t i = 0; i < size; ++i) copy[i] = static_cast<T>(values[i]);
  });
  return copy;
}

// Returns the number of rows. A vector is a single sample. `features` is -1 for any number.
int64_t CountSamples(const Tensor& x, int64_t features = -1);

// A vectorized exponential or a division, and a binary search, cost about this many simple operations.
constexpr int64_t kExpCost = 4, kSearchCost = 16;

// Shares rows between threads. Each row costs about `cost` simple operations.
template <class Body>
void ForRows(KernelCall& call, int64_t rows, int64_t cost, const Body& body) {
  constexpr int64_t kGrain = 16384;  // This many simple operations take longer than waking a thread.
  call.ParallelRanges(rows, kGrain / (cost + 1), body);
}

// Returns a classifier's integer labels. A rewrite numbers those that are strings.
std::vector<int64_t> ClassLabels(const KernelContext& context, const char* attribute);

// Returns the position of the first of the highest scores. NaN is the highest.
template <class T>
int64_t ArgMax(const T* scores, int64_t count) {
  int64_t best = 0;
  T peak = scores[0];
  for (int64_t i = 0; i < count; ++i) {
    if (scores[i] != scores[i]) return i;
    best = scores[i] > peak ? i : best;
    peak = scores[i] > peak ? scores[i] : peak;
  }
  return best;
}

// These are in the order of TreeEnsemble's codes. PROBIT is left to the core.
enum class Transform { kNone, kSoftmax, kLogistic, kSoftmaxZero };

Transform PostTransform(const KernelContext& context);
void Apply(Transform transform, float* scores, int64_t rows, int64_t columns);

}  // namespace onnx_light_cpu
