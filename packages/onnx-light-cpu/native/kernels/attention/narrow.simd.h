// Attention with few features in a head. Its products are then so short that the softmax is most of the work,
// so the vectors run along the queries: no lane is idle, and no sum goes across lanes.
#pragma once

#include <onnx_light_cpu/simd/target.h>

namespace onnx_light_cpu {

// Keys come in groups of this many, and so do the features of a value. Both are filled up with zeros.
constexpr int kNarrowGroup = 4;
constexpr int kMostNarrowQueries = 2 * kMaxLanes, kMostNarrowFeatures = 32;

// Every array with an axis of queries has NarrowTable::queries of them, as its last axis.
struct NarrowBlock {
  int64_t keys, depth, value_depth;
  float scale;
  const float* queries;  // [depth, query]
  const float* key;      // [key, depth]
  const float* value;    // [key, value_depth]
  const float* mask;     // [key], or null
  float* weighted;       // [value_depth, query] receives the sums of the values, not yet normalised.
  float *maxima, *sums;  // These receive the largest scores, and the sums of the weights.
};

struct NarrowTable {
  int queries;
  void (*attend)(const NarrowBlock& block);
};

OL_SIMD_TABLE(NarrowTable, NarrowLoops)

}  // namespace onnx_light_cpu
