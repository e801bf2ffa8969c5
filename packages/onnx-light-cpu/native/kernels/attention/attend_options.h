// What the attention operators add to plain attention.
#pragma once

#include "kernels/attention/attend.h"

namespace onnx_light_cpu {

// Keys `first` to `last` - 1, with 0 <= first <= last <= the number of keys.
struct Span {
  int64_t first, last;
};

struct AttentionOptions {
  const Span* spans = nullptr;   // [batch, query]: the keys that each sees, in place of `causal`
  float softcap = 0;             // if not 0, scores become softcap * tanh(score / softcap) before the mask
  const float* sinks = nullptr;  // for each head, the score of one more key, whose value is 0
  bool zero_unseen = false;      // gives 0 for a query that sees no key, but leaves any other NaN
};

void Attend(KernelCall& call, const AttentionProblem& problem, const AttentionOptions& options);

}  // namespace onnx_light_cpu
