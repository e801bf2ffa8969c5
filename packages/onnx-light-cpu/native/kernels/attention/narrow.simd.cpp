#include "kernels/attention/narrow.simd.h"

#include <onnx_light_cpu/simd/vec_math.h>

namespace onnx_light_cpu::OL_TARGET {
namespace {

constexpr int kVectors = 2, kQueries = kVectors * kLanes;
constexpr int kKeyBlock = 64;  // The scores of so many keys stay in the first-level cache.

using Tile = Vec[kNarrowGroup][kVectors];

// Adds factors[i * step] times the vectors to row i of the tile.
OL_INLINE void AddOuterProduct(Tile& tile, const float* factors, int64_t step, const float* vectors) {
  const Vec first = Load(vectors), second = Load(vectors + kLanes);
  OL_UNROLL for (int i = 0; i < kNarrowGroup; ++i) {
    const Vec factor = Splat(factors[i * step]);
    tile[i][0] = Fma(factor, first, tile[i][0]);
    tile[i][1] = Fma(factor, second, tile[i][1]);
  }
}

// Writes the scores of `count` keys from `start` on, and raises `highest` to the largest of them.
OL_INLINE void Score(const NarrowBlock& block, int64_t start, int64_t count, float* scores, Vec* highest) {
  for (int64_t k = 0; k < count; k += kNarrowGroup) {
    Tile tile = {};
    const float* keys = block.key + (start + k) * block.depth;
    for (int64_t d = 0; d < block.depth; ++d)
      AddOuterProduct(tile, keys + d, block.depth, block.queries + d * kQueries);
    OL_UNROLL for (int i = 0; i < kNarrowGroup; ++i) {
      if (k + i >= count) break;
      const float term = block.mask ? block.mask[start + k + i] : 0;
      OL_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Vec score = Fma(tile[i][v], block.scale, term);
        highest[v] = Greater(score, highest[v]);
        Store(scores + (k + i) * kQueries + v * kLanes, score);
      }
    }
  }
}

void AttendNarrow(const NarrowBlock& block) {
  alignas(64) float weights[kKeyBlock * kQueries];
  Vec maxima[kVectors] = {Splat(-kInfinity), Splat(-kInfinity)}, sums[kVectors] = {};
  for (int64_t i = 0; i < block.value_depth * kQueries; i += kLanes) Store(block.weighted + i, Vec{});
  for (int64_t start = 0; start < block.keys; start += kKeyBlock) {
    const int64_t count = Least(kKeyBlock, block.keys - start);
    Vec highest[kVectors] = {maxima[0], maxima[1]}, shifts[kVectors], factors[kVectors],
        totals[kVectors] = {};
    Score(block, start, count, weights, highest);
    OL_UNROLL for (int v = 0; v < kVectors; ++v) {
      shifts[v] = highest[v] == -kInfinity ? Vec{} : highest[v];
      factors[v] = ExpOfNegative(maxima[v] - shifts[v]);
      maxima[v] = highest[v];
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
    OL_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] = Fma(sums[v], factors[v], totals[v]);

    for (int64_t feature = 0; feature < block.value_depth; feature += kNarrowGroup) {
      Tile tile = {};
      const float* values = block.value + start * block.value_depth + feature;
      for (int64_t k = 0; k < count; ++k)
        AddOuterProduct(tile, values + k * block.value_depth, 1, weights + k * kQueries);
      OL_UNROLL for (int i = 0; i < kNarrowGroup; ++i) {
        OL_UNROLL for (int v = 0; v < kVectors; ++v) {
          float* place = block.weighted + (feature + i) * kQueries + v * kLanes;
          Store(place, Fma(Load(place), factors[v], tile[i][v]));
        }
      }
    }
  }
  OL_UNROLL for (int v = 0; v < kVectors; ++v) {
    Store(block.maxima + v * kLanes, maxima[v]);
    Store(block.sums + v * kLanes, sums[v]);
  }
}

}  // namespace

extern const NarrowTable kNarrowLoops = {kQueries, AttendNarrow};

}  // namespace onnx_light_cpu::OL_TARGET
