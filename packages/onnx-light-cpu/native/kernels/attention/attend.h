// Scaled dot-product attention over tensors of any strides. Like FlashAttention, it uses an online softmax
// and never holds all the scores.
#pragma once

#include <limits>

#include "kernels/kernels.h"

namespace onnx_light_cpu {

constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();

// A [batch, head, position, feature] tensor. A step of 0 repeats it along that axis.
struct Heads {
  float* data = nullptr;
  int64_t batch_step = 0, head_step = 0, position_step = 0, feature_step = 1;
  uint16_t* halves = nullptr;  // A float16 cache has its elements here, and no `data`.

  uint16_t* HalvesAt(int64_t batch, int64_t head, int64_t position) const {
    return halves + batch * batch_step + head * head_step + position * position_step;
  }
  float* At(int64_t batch, int64_t head, int64_t position) const {
    return data + batch * batch_step + head * head_step + position * position_step;
  }
};

// The keys `first` to `last` - 1, with 0 <= first <= last <= the number of keys.
struct Span {
  int64_t first, last;
};

// What happens to the score of a key that a query may not see. The key's value is still multiplied by its
// weight of 0, so a NaN or an infinity in that value gives NaN.
enum class HiddenScore {
  kPlusMinusInfinity,  // -infinity is added, so a NaN in the key reaches the output too
  kMinusInfinity,
  kLowestFloat,
};

// Which queries get weights of 0 where the softmax gives NaN.
enum class ZeroWeights {
  kNever,
  kIfFullyMasked,  // those for which every key is hidden or has a mask of -infinity
  kIfNaN,          // all of them, as Where(IsNaN(weights), 0, weights) does
};

// output = softmax(scale * query * key' + mask) * value
struct AttentionProblem {
  int64_t batch = 0, heads = 0, queries = 0, keys = 0, depth = 0, value_depth = 0;
  // In grouped-query attention (GQA), this many neighbouring heads share one head of keys and values.
  int64_t group = 1;
  // The features of all but `key` and `value` must lie side by side. The mask is optional, and its features
  // are the keys.
  Heads query, key, value, mask, output;
  float scale = 1;
  float softcap = 0;             // if not 0, scores become softcap * tanh(score / softcap) before the mask
  const float* sinks = nullptr;  // for each head, the score of one more key, whose value is 0

  const Span* visible = nullptr;  // [batch, query]: the keys that each query may see; null for all
  HiddenScore hidden_score = HiddenScore::kMinusInfinity;
  // Hidden keys are skipped when that changes nothing. Clear this if their weight may be above 0.
  bool skips_hidden = true;
  ZeroWeights zero_weights = ZeroWeights::kNever;
};

void Attend(KernelCall& call, const AttentionProblem& problem);

}  // namespace onnx_light_cpu
