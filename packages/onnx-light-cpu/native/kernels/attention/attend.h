// Scaled dot-product attention over tensors of any strides, without ever holding all the scores.
#pragma once

#include "kernels/kernels.h"

namespace onnx_light_cpu {

// A [batch, head, position, feature] tensor. A step of 0 repeats it along that axis.
struct Heads {
  float* data = nullptr;
  int64_t batch_step = 0, head_step = 0, position_step = 0, feature_step = 1;

  float* At(int64_t batch, int64_t head, int64_t position) const {
    return data + batch * batch_step + head * head_step + position * position_step;
  }
};

// output = softmax(scale * query * key' + mask) * value
struct AttentionProblem {
  int64_t batch, heads, queries, keys, depth, value_depth;
  int64_t group = 1;  // this many neighbouring heads share one head of keys and values
  // The features of all but `key` and `value` must lie side by side. The mask's are the keys; it may be
  // absent.
  Heads query, key, value, mask, output;
  float scale = 1;
  // If set, query i sees the keys up to i + causal_offset only.
  bool causal = false;
  int64_t causal_offset = 0;
  // Gives 0 in place of NaN for a query whose weights are NaN, as they are when it may see no key.
  bool zero_undefined = false;
};

void Attend(KernelCall& call, const AttentionProblem& problem);

}  // namespace onnx_light_cpu
