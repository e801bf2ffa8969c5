#include "kernels/attention/decode.simd.h"

#include "gemm/gemm.simd.h"
#include "gemm/prefetch.simd.h"
#include "simd/half.h"

namespace onnx_light_cpu::OL_TARGET {
namespace {

void Rotate(const float* x, float* y, int64_t pairs, const RotaryAngles& angles, bool interleaved) {
  for (int64_t i = 0; i < pairs; i += kLanes) {
    const int64_t count = Least(kLanes, pairs - i), rest = 2 * count > kLanes ? 2 * count - kLanes : 0;
    Vec a, b;
    if (interleaved) {
#define OL_EVEN(lane) (2 * lane)
#define OL_ODD(lane) (2 * lane + 1)
      const Vec low = LoadUpTo(x + 2 * i, 2 * count),
                high = rest ? LoadUpTo(x + 2 * i + kLanes, rest) : Vec{};
      a = __builtin_shufflevector(low, high, OL_EACH_LANE(OL_EVEN));
      b = __builtin_shufflevector(low, high, OL_EACH_LANE(OL_ODD));
    } else {
      a = LoadUpTo(x + i, count);
      b = LoadUpTo(x + pairs + i, count);
    }
    const Vec first = a * LoadUpTo(angles.cos[0] + i, count) - b * LoadUpTo(angles.sin[0] + i, count);
    const Vec second = b * LoadUpTo(angles.cos[1] + i, count) + a * LoadUpTo(angles.sin[1] + i, count);
    if (interleaved) {
#define OL_ZIP_LOW(lane) (lane / 2 + lane % 2 * kLanes)
#define OL_ZIP_HIGH(lane) (OL_ZIP_LOW(lane) + kLanes / 2)
      StoreUpTo(y + 2 * i, __builtin_shufflevector(first, second, OL_EACH_LANE(OL_ZIP_LOW)), 2 * count);
      if (rest)
        StoreUpTo(y + 2 * i + kLanes, __builtin_shufflevector(first, second, OL_EACH_LANE(OL_ZIP_HIGH)),
                  rest);
    } else {
      StoreUpTo(y + i, first, count);
      StoreUpTo(y + pairs + i, second, count);
    }
  }
}

// 3 x 4 sums, 3 weights and a vector of values fit 16 registers.
constexpr int kTileRows = 3, kTileVectors = 4;

OL_INLINE Vec LoadValues(const float* from, int64_t count) { return LoadUpTo(from, count); }
OL_INLINE Vec LoadValues(const uint16_t* from, int64_t) { return LoadHalves(from); }

template <int kRows, int kVectors, class T>
OL_INLINE void WeightedSumTile(const float* weights, int64_t weight_step, const T* values, int64_t value_step,
                               int64_t count, int64_t columns, float* y, int64_t y_step, uintptr_t ahead) {
  Vec sums[kRows][kVectors] = {};
  for (int64_t k = 0; k < count; ++k, values += value_step, ahead += sizeof(T) * value_step) {
    OL_UNROLL for (int v = 0; v < kVectors; ++v) {
      if (v * kLanes * sizeof(T) % kCacheLine == 0)
        __builtin_prefetch(reinterpret_cast<const void*>(ahead + sizeof(T) * v * kLanes), 0, 2);
      const Vec value = LoadValues(values + v * kLanes, kVectors == 1 ? columns : kLanes);
      OL_UNROLL for (int r = 0; r < kRows; ++r) sums[r][v] =
          Fma(value, weights[r * weight_step + k], sums[r][v]);
    }
  }
  OL_UNROLL for (int r = 0; r < kRows; ++r) {
    OL_UNROLL for (int v = 0; v < kVectors; ++v)
        StoreUpTo(y + r * y_step + v * kLanes, sums[r][v], kVectors == 1 ? columns : kLanes);
  }
}

template <int kRows, class T>
void WeightedSumRows(const float* weights, int64_t weight_step, const T* values, int64_t value_step,
                     int64_t count, int64_t width, float* y, uintptr_t ahead) {
  int64_t j = 0;
  for (; j + kTileVectors * kLanes <= width; j += kTileVectors * kLanes) {
    WeightedSumTile<kRows, kTileVectors>(weights, weight_step, values + j, value_step, count, 0, y + j, width,
                                         ahead + sizeof(T) * j);
  }
  for (; j < width; j += kLanes)
    WeightedSumTile<kRows, 1>(weights, weight_step, values + j, value_step, count, width - j, y + j, width,
                              ahead + sizeof(T) * j);
}

template <class T>
void WeightedSum(const float* weights, int64_t weight_step, int64_t rows, const T* values, int64_t value_step,
                 int64_t count, int64_t width, float* y, const T* upcoming) {
  for (int64_t r = 0; r < rows; r += kTileRows) {
    auto sum = WeightedSumRows<kTileRows, T>;
    if (rows - r == 2) sum = WeightedSumRows<2, T>;
    if (rows - r == 1) sum = WeightedSumRows<1, T>;
    sum(weights + r * weight_step, weight_step, values, value_step, count, width, y + r * width,
        reinterpret_cast<uintptr_t>(upcoming));
  }
}

// It converts a few keys at a time, which then stay in the first-level cache for all the queries.
void DotsWithHalves(const float* const* queries, int64_t rows, const uint16_t* keys, int64_t key_step,
                    int64_t count, int64_t depth, float alpha, float* y, int64_t y_step) {
  constexpr int64_t kKeysAhead = 32;  // Their memory has arrived by the time that they are needed.
  alignas(64) float widened[kLanes * kMostHalfFeatures];
  for (int64_t first = 0; first < count; first += kLanes) {
    const int64_t taken = Least(kLanes, count - first);
    for (int64_t k = 0; k < taken; ++k, keys += key_step) {
      const uintptr_t ahead = reinterpret_cast<uintptr_t>(keys) + kKeysAhead * key_step * sizeof *keys;
      for (int64_t j = 0; j < depth; j += kLanes) {
        if (j * sizeof *keys % kCacheLine == 0)
          __builtin_prefetch(reinterpret_cast<const void*>(ahead + j * sizeof *keys));
        Store(widened + k * depth + j, LoadHalves(keys + j));
      }
    }
    kGemm.dots(queries, rows, widened, depth, taken, depth, alpha, y + first, y_step);
  }
}

}  // namespace

extern const DecodeTable kDecodeLoops = {Rotate, WeightedSum<float>, WeightedSum<uint16_t>, DotsWithHalves};

}  // namespace onnx_light_cpu::OL_TARGET
