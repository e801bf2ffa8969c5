// Attention on transposed scores, for masks that are the same for all queries. The vectors run along the
// queries, so no lane is idle in a narrow head, and the softmax needs no sum or maximum across lanes.
#pragma once

#include <onnx_light_cpu/simd/target.h>

namespace onnx_light_cpu {

// A tile has up to this many keys, or features of a value, for two vectors of queries.
constexpr int kTransposedTileRows = 6;

// Every array with an axis of queries has TransposedTable::queries of them, as its last axis.
struct QueryBlock {
  float* queries;        // [depth, query]
  float* weighted;       // [value_depth, query] receives the sums of the values, not yet normalised.
  float *maxima, *sums;  // These receive the largest scores, and the sums of the weights.
};

struct PackedHead {
  int64_t keys, depth, value_depth;
  float scale;
  const float* key;    // [key, depth]
  const float* value;  // as TransposedTable::pack_values writes it
  const float* mask;   // [key], or null
};

struct TransposedTable {
  int queries;
  // Cuts the features into the fewest groups that fit a tile, and writes [group, key, kTransposedTileRows].
  // The features of a key lie side by side in `from`, and the keys `step` apart.
  void (*pack_values)(const float* from, int64_t step, int64_t keys, int64_t features, float* to);
  // The blocks take turns on each run of keys, which is then read from memory only once.
  void (*attend)(const PackedHead& head, const QueryBlock* blocks, int count);
};

OL_SIMD_TABLE(TransposedTable, TransposedLoops)

}  // namespace onnx_light_cpu
