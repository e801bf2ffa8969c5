#include "kernels/attention/transposed.simd.h"

#include <onnx_light_cpu/simd/vec_math.h>

#include "gemm/gemm_tile.simd.h"
#include "simd/sizes.h"

namespace onnx_light_cpu::OL_TARGET {
namespace {

constexpr int kVectors = 2, kQueries = kVectors * kLanes, kMostRows = kTransposedTileRows;
constexpr int kMostRunKeys = 24 * kMostRows;  // The scores of so many keys stay in the first-level cache.

template <int kValue>
struct Rows {
  static constexpr int kCount = kValue;
};

// Shares `count` rows evenly among the fewest tiles, and calls body(Rows<height>(), tile, first row) for
// each.
template <class Body>
OL_INLINE void ForEachTileOf(int64_t count, const Body& body) {
  const int64_t tiles = CeilDiv(count, kMostRows), least = count / tiles, taller = count % tiles;
  for (int64_t tile = 0, first = 0; tile < tiles; ++tile) {
    const int64_t height = tile < taller ? least + 1 : least;
    if (height == 6) body(Rows<6>(), tile, first);
    if (height == 5) body(Rows<5>(), tile, first);
    if (height == 4) body(Rows<4>(), tile, first);
    if (height == 3) body(Rows<3>(), tile, first);
    if (height == 2) body(Rows<2>(), tile, first);
    if (height == 1) body(Rows<1>(), tile, first);
    first += height;
  }
}

// Adds factor(r) times the vectors to row r of the tile.
template <int kRows, class Factor>
OL_INLINE void AddOuterProduct(Vec (&tile)[kRows][kVectors], const Factor& factor, const float* vectors) {
  const Vec first = Load(vectors), second = Load(vectors + kLanes);
  OL_UNROLL for (int r = 0; r < kRows; ++r) {
    const Vec repeated = Splat(factor(r));
    Accumulate(tile[r][0], repeated, first);
    Accumulate(tile[r][1], repeated, second);
  }
}

// Writes the scores of `count` keys from `start` on, and raises `highest` to the largest of them.
__attribute__((noinline)) void Score(const PackedHead& head, const float* queries, int64_t start,
                                     int64_t count, float* scores, float* highest) {
  const int64_t depth = head.depth;
  ForEachTileOf(count, [&](auto rows, int64_t, int64_t first) OL_LAMBDA {
    constexpr int kRows = decltype(rows)::kCount;
    Vec tile[kRows][kVectors];
    Clear(tile);
    const float* keys[kRows];
    OL_UNROLL for (int r = 0; r < kRows; ++r) keys[r] = head.key + (start + first + r) * depth;
#pragma GCC unroll 4
    for (int64_t d = 0; d < depth; ++d)
      AddOuterProduct(tile, [&](int r) OL_LAMBDA { return keys[r][d]; }, queries + d * kQueries);
    OL_UNROLL for (int v = 0; v < kVectors; ++v) {
      Vec peak = Load(highest + v * kLanes);
      OL_UNROLL for (int r = 0; r < kRows; ++r) {
        const Vec score = Fma(tile[r][v], head.scale, head.mask ? head.mask[start + first + r] : 0);
        peak = Greater(score, peak);
        Store(scores + (first + r) * kQueries + v * kLanes, score);
      }
      Store(highest + v * kLanes, peak);
    }
  });
}

// Multiplies what `weighted` holds by `factors`, and adds the values of `count` keys times their weights.
__attribute__((noinline)) void AddValues(const PackedHead& head, int64_t start, int64_t count,
                                         const float* weights, const float* factors, float* weighted) {
  ForEachTileOf(head.value_depth, [&](auto rows, int64_t group, int64_t first) OL_LAMBDA {
    constexpr int kRows = decltype(rows)::kCount;
    Vec tile[kRows][kVectors];
    Clear(tile);
    const float* values = head.value + (group * head.keys + start) * kMostRows;
#pragma GCC unroll 4
    for (int64_t k = 0; k < count; ++k)
      AddOuterProduct(
          tile, [&](int r) OL_LAMBDA { return values[k * kMostRows + r]; }, weights + k * kQueries);
    OL_UNROLL for (int r = 0; r < kRows; ++r) {
      OL_UNROLL for (int v = 0; v < kVectors; ++v) {
        float* place = weighted + (first + r) * kQueries + v * kLanes;
        Store(place, start == 0 ? tile[r][v] : Fma(Load(place), Load(factors + v * kLanes), tile[r][v]));
      }
    }
  });
}

// One step of the online softmax.
void AttendToRun(const PackedHead& head, const QueryBlock& block, int64_t start, int64_t count) {
  alignas(64) float weights[kMostRunKeys * kQueries], factors[kQueries];
  Vec earlier[kVectors], shifts[kVectors], totals[kVectors] = {};
  OL_UNROLL for (int v = 0; v < kVectors; ++v) earlier[v] = Load(block.maxima + v * kLanes);
  Score(head, block.queries, start, count, weights, block.maxima);
  OL_UNROLL for (int v = 0; v < kVectors; ++v) {
    const Vec highest = Load(block.maxima + v * kLanes);
    shifts[v] = highest == -kInfinity ? Vec{} : highest;
  }
#pragma GCC unroll 2
  for (int64_t k = 0; k < count; ++k) {
    OL_UNROLL for (int v = 0; v < kVectors; ++v) {
      float* place = weights + k * kQueries + v * kLanes;
      const Vec weight = ExpOfNegative(Load(place) - shifts[v]);
      totals[v] += weight;
      Store(place, weight);
    }
  }
  OL_UNROLL for (int v = 0; v < kVectors; ++v) {
    const Vec factor = ExpOfNegative(earlier[v] - shifts[v]);
    Store(factors + v * kLanes, factor);
    Store(block.sums + v * kLanes, Fma(Load(block.sums + v * kLanes), factor, totals[v]));
  }
  AddValues(head, start, count, weights, factors, block.weighted);
}

void Attend(const PackedHead& head, const QueryBlock* blocks, int count) {
  for (int i = 0; i < count; ++i) {
    OL_UNROLL for (int v = 0; v < kVectors; ++v) {
      Store(blocks[i].maxima + v * kLanes, Splat(-kInfinity));
      Store(blocks[i].sums + v * kLanes, Vec{});
    }
  }
  const int64_t run = RoundUp(CeilDiv(head.keys, CeilDiv(head.keys, kMostRunKeys)), kMostRows);
  for (int64_t start = 0; start < head.keys; start += run) {
    for (int i = 0; i < count; ++i) AttendToRun(head, blocks[i], start, Least(run, head.keys - start));
  }
}

void PackValues(const float* from, int64_t step, int64_t keys, int64_t features, float* to) {
  constexpr int64_t kKeysAtATime =
      16;  // Their rows stay in the first-level cache while the groups take turns.
  for (int64_t start = 0; start < keys; start += kKeysAtATime) {
    const int64_t end = Least(keys, start + kKeysAtATime);
    ForEachTileOf(features, [&](auto rows, int64_t group, int64_t first) OL_LAMBDA {
      for (int64_t k = start; k < end; ++k) {
        __builtin_memcpy(to + (group * keys + k) * kMostRows, from + k * step + first,
                         decltype(rows)::kCount * sizeof(float));
      }
    });
  }
}

}  // namespace

extern const TransposedTable kTransposedLoops = {kQueries, PackValues, Attend};

}  // namespace onnx_light_cpu::OL_TARGET
