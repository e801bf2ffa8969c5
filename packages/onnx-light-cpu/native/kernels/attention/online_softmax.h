// What the methods of attention share: masking a query's scores, and their softmax.
#pragma once

#include <algorithm>
#include <cmath>

#include "gemm/threading.h"
#include "kernels/attention/attend.h"
#include "kernels/attention/decode.simd.h"
#include "kernels/elementwise/activation.h"
#include "kernels/softmax/softmax.simd.h"
#include "simd/arrays.h"

namespace onnx_light_cpu::attention {

// The softmax of one score costs about as much as this many multiply-adds.
constexpr int64_t kSoftmaxCost = 16;

// Returns the features at one position. Those of a float16 cache are converted into `widened`.
inline const float* FloatsOf(const Heads& x, int64_t b, int64_t head, int64_t position, int64_t features,
                             float* widened) {
  if (!x.halves) return x.At(b, head, position);
  Arrays().widen(x.HalvesAt(b, head, position), widened, features);
  return widened;
}

// An AttentionProblem with the operations on one query's row of scores.
struct Problem : AttentionProblem {
  struct Row {
    int64_t batch, head, query;
  };

  Span Visible(int64_t b, int64_t query) const {
    return visible ? visible[b * queries + query] : Span{0, keys};
  }

  // Returns the keys whose scores are needed for at least one of `count` queries.
  Span Needed(int64_t b, int64_t first_query, int64_t count) const {
    if (!skips_hidden) return {0, keys};
    Span all = Visible(b, first_query);
    for (int64_t query = first_query + 1; query < first_query + count; ++query) {
      const Span span = Visible(b, query);
      all = {std::min(all.first, span.first), std::max(all.last, span.last)};
    }
    return all;
  }

  float ScaleBeforeCap() const { return softcap != 0 ? scale / softcap : scale; }

  // Here and in Hide, `scores` are those of the `count` keys from `start` on.
  void CapAndMask(const Row& row, float* scores, int64_t start, int64_t count) const {
    if (softcap != 0) {
      static const Activation tanh = ActivationNamed("Tanh");
      tanh.Apply(scores, scores, count);
      Arrays().scale(scores, softcap, scores, count);
    }
    if (mask.data) Arrays().add(scores, mask.At(row.batch, row.head, row.query) + start, scores, count);
  }

  // Returns the part of `scores` that takes part in the softmax.
  Span Hide(const Row& row, float* scores, int64_t start, int64_t count) const {
    const Span span = Visible(row.batch, row.query);
    const Span shown{std::clamp<int64_t>(span.first - start, 0, count),
                     std::clamp<int64_t>(span.last - start, 0, count)};
    if (skips_hidden) return shown;
    const auto hide = [&](float score) {
      if (hidden_score == HiddenScore::kPlusMinusInfinity) return score + kMinusInfinity;
      return hidden_score == HiddenScore::kLowestFloat ? std::numeric_limits<float>::lowest()
                                                       : kMinusInfinity;
    };
    std::transform(scores, scores + shown.first, scores, hide);
    std::transform(scores + shown.last, scores + count, scores + shown.last, hide);
    return {0, count};
  }

  // Says whether a row whose softmax is NaN gets weights of 0.
  bool HasZeroWeights(const Row& row) const {
    if (zero_weights != ZeroWeights::kIfFullyMasked) return zero_weights == ZeroWeights::kIfNaN;
    const Span span = Visible(row.batch, row.query);
    if (!mask.data) return span.first == span.last;
    const float* terms = mask.At(row.batch, row.head, row.query);
    return std::all_of(terms + span.first, terms + span.last,
                       [](float term) { return term == kMinusInfinity; });
  }

  // The result is 0, but NaN for a feature that is not finite in some value.
  void MultiplyValuesByZero(const Row& row, float* result) const {
    std::fill_n(result, value_depth, 0.0f);
    for (int64_t k = 0; k < keys; ++k) {
      float widened[kMostHalfFeatures];
      const float* features = FloatsOf(value, row.batch, row.head / group, k, value_depth, widened);
      for (int64_t j = 0; j < value_depth; ++j) result[j] += 0.0f * features[j * value.feature_step];
    }
  }
};

// A softmax that takes its scores a block at a time, and rescales what it has when a larger one comes.
struct OnlineSoftmax {
  float maximum = kMinusInfinity, sum = 0;

  // Turns the `used` ones of `count` scores into unnormalised weights, and the rest into 0. From the second
  // block on, `weighted` is the weighted sum of the earlier values, which has `width` features.
  void Update(float* scores, Span used, int64_t count, float* weighted = nullptr, int64_t width = 0) {
    float* first = scores + used.first;
    const float highest = std::max(maximum, SoftmaxLoops().largest(first, used.last - used.first));
    const float shift = highest == kMinusInfinity ? 0 : highest;
    if (weighted && highest != maximum) {
      float factor;
      SoftmaxLoops().exponentials(&maximum, &factor, 1, shift);
      Arrays().scale(weighted, factor, weighted, width);
      sum *= factor;
    }
    maximum = highest;
    sum += SoftmaxLoops().exponentials(first, first, used.last - used.first, shift);
    std::fill(scores, first, 0.0f);
    std::fill(scores + used.last, scores + count, 0.0f);
  }

  // Normalises the weighted sum of all values into the row's output.
  void Finish(const Problem& p, const Problem::Row& row, const float* weighted) const {
    float* output = p.output.At(row.batch, row.head, row.query);
    if (sum > 0 || !p.HasZeroWeights(row)) {
      const float total = p.sinks ? sum + std::exp(p.sinks[row.head] - maximum) : sum;
      Arrays().scale(weighted, 1 / total, output, p.value_depth);
    } else if (sum == 0) {  // the weights were all 0 already
      Arrays().scale(weighted, 1, output, p.value_depth);
    } else {
      p.MultiplyValuesByZero(row, output);
    }
  }
};

inline int64_t TaskCount(const KernelCall& call, const AttentionProblem& p, int64_t items) {
  const double work = static_cast<double>(p.batch * p.heads * p.queries) *
                      static_cast<double>(p.keys * (p.depth + p.value_depth + kSoftmaxCost));
  return work < kOperationsWorthThreads || call.threads() == 1 ? 1 : items;
}

// transposed.simd.h says what this method is for. It returns false, and does nothing, if the problem does not
// suit.
bool AttendIfTransposable(KernelCall& call, const Problem& p);

}  // namespace onnx_light_cpu::attention
