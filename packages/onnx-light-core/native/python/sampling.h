// Draws a token from a row of logits. It is one call, because a language model's weights push NumPy's code
// out of the caches, and each of a dozen calls would then cost more than its work.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <numeric>
#include <vector>

#include "arrays.h"

namespace onnx_light::python::sampling {

// Loops take this many elements at a time, in a form that compilers vectorize.
constexpr size_t kBlock = 64;

// Returns e to the power x for x <= 0, within a relative 1e-5, and 0 below -87.
inline float Exp(float x) {
  constexpr float kRounder = 0x1.8p23f;         // Adding it leaves the nearest integer in the low bits.
  constexpr uint32_t kLowestBits = 0xC2AE0000;  // This is -87. A lower number has larger bits.
  const float power = x * 1.44269504f, rounded = power + kRounder, f = power - (rounded - kRounder);
  const float y =
      1 + f * (0.69314718f + f * (0.24022651f + f * (0.05550411f + f * (0.00961813f + f * 0.00133336f))));
  uint32_t x_bits, exponent, bits;
  std::memcpy(&x_bits, &x, sizeof x);
  std::memcpy(&exponent, &rounded, sizeof rounded);
  std::memcpy(&bits, &y, sizeof y);
  bits = (bits + (exponent << 23)) * (x_bits <= kLowestBits);
  float result;
  std::memcpy(&result, &bits, sizeof result);
  return result;
}

// Calls visit(i) for each value that reaches `least`, which the visits may raise.
template <class Visit>
void ForEachFrom(const float* values, size_t count, const float& least, const Visit& visit) {
  for (size_t start = 0; start < count; start += kBlock) {
    const size_t end = std::min(start + kBlock, count);
    int found = 0;
    for (size_t i = start; i < end; ++i) found += values[i] >= least;
    for (size_t i = start; found && i < end; ++i) {
      if (values[i] >= least) visit(i);
    }
  }
}

// Returns the lowest of the `kept` largest scores.
inline float TopKBound(const float* scores, size_t count, size_t kept) {
  std::vector<float> best(scores, scores + kept);
  std::make_heap(best.begin(), best.end(), std::greater<>());
  float least = best.front();
  ForEachFrom(scores + kept, count - kept, least, [&](size_t i) {
    std::pop_heap(best.begin(), best.end(), std::greater<>());
    best.back() = scores[kept + i];
    std::push_heap(best.begin(), best.end(), std::greater<>());
    least = best.front();
  });
  return least;
}

inline double Sum(const float* values, size_t count) {
  constexpr size_t kLanes = 8;
  double total = 0;
  size_t start = 0;
  for (; start + kBlock <= count; start += kBlock) {
    float lanes[kLanes] = {};
    for (size_t i = 0; i < kBlock; i += kLanes) {
      for (size_t lane = 0; lane < kLanes; ++lane) lanes[lane] += values[start + i + lane];
    }
    total += std::accumulate(lanes, lanes + kLanes, 0.0f);
  }
  return std::accumulate(values + start, values + count, total);
}

// Returns the lowest of the fewest largest weights that reach this sum, by halving the range that holds it.
inline float NucleusBound(std::vector<float> weights, double wanted) {
  float *first = weights.data(), *last = first + weights.size();
  while (last - first > 1) {
    float* middle = first + (last - first) / 2;
    std::nth_element(first, middle, last, std::greater<>());
    if (const double upper = Sum(first, middle - first); upper >= wanted) {
      last = middle;
    } else {
      wanted -= upper;
      first = middle;
    }
  }
  return *first;
}

// The tokens that are still in the draw. While `tokens` is empty, that is all of them.
struct Candidates {
  std::vector<float> values;
  std::vector<size_t> tokens;

  size_t Token(size_t i) const { return tokens.empty() ? i : tokens[i]; }

  // Keeps those of `from` that reach `least`. It has an entry for each candidate.
  void Keep(const float* from, size_t count, float least) {
    Candidates kept;
    ForEachFrom(from, count, least, [&](size_t i) {
      kept.values.push_back(from[i]);
      kept.tokens.push_back(Token(i));
    });
    *this = std::move(kept);
  }
  void Keep(float least) { Keep(values.data(), values.size(), least); }

  // Returns the token at which the running sum of the values passes this fraction of the total.
  size_t Pick(double fraction) const {
    double rest = fraction * Sum(values.data(), values.size());
    size_t i = 0;
    for (double block; i + kBlock < values.size() && (block = Sum(&values[i], kBlock)) <= rest; i += kBlock)
      rest -= block;
    for (; i + 1 < values.size() && values[i] <= rest; ++i) rest -= values[i];
    while (values[i] == 0) --i;  // Rounding may have led past the last token that has any weight.
    return Token(i);
  }
};

// `best` is the token with the largest score, and `fraction` is random, from 0 to below 1.
inline size_t Draw(const py::array_t<float, py::array::c_style>& row, size_t best, double temperature,
                   size_t top_k, double top_p, double fraction) {
  const float* scores = row.data();
  const size_t count = static_cast<size_t>(row.size());
  Require(best < count && std::isfinite(scores[best]), "the largest score must be finite");
  const float highest = scores[best];
  Candidates candidates;
  if (top_k > 0 && top_k < count) {
    candidates.Keep(scores, count, TopKBound(scores, count, top_k));
    scores = candidates.values.data();
  } else {
    candidates.values.resize(count);
  }
  const auto factor = static_cast<float>(std::clamp(1 / temperature, 1e-30, 1e30));
  std::transform(scores, scores + candidates.values.size(), candidates.values.data(),
                 [=](float score) { return Exp((score - highest) * factor); });
  if (top_p < 1) {
    // The weights below the first bound hold less than the remaining share together.
    const double total = Sum(candidates.values.data(), candidates.values.size());
    candidates.Keep(static_cast<float>(total * (1 - top_p) / static_cast<double>(candidates.values.size())));
    candidates.Keep(NucleusBound(candidates.values, top_p * total));
  }
  return candidates.Pick(fraction);
}

}  // namespace onnx_light::python::sampling
