#include "gemm/gemm.simd.h"

#include "gemm/gemm_few_columns.simd.h"
#include "gemm/gemm_narrow.simd.h"
#include "gemm/gemm_shallow.simd.h"
#include "simd/arrays.h"
#include "simd/bfloat16.h"
#include "simd/half.h"
#include "simd/processor.h"

namespace onnx_light_cpu::OL_TARGET {
namespace {

template <int kRows, int kVectors, Storage kStorage>
void Tile(const PanelProduct& p, int64_t first, PrefetchCursor& cursor) {
  PrefetchResult<kRows, kVectors>(p, first);
  Vec sums[kRows][kVectors];
  PrefetchCursor ahead = cursor;
  SumTile<kStorage>(p, first, sums, [&]() OL_LAMBDA { ahead.Fetch(); });
  cursor.address = ahead.address;
  Finish(p, first, sums);
}

template <int kVectors, Storage kStorage = Storage::kFloat32>
constexpr TileFunction kTiles[kTileRows] = {Tile<1, kVectors, kStorage>, Tile<2, kVectors, kStorage>,
                                            Tile<3, kVectors, kStorage>, Tile<4, kVectors, kStorage>,
                                            Tile<5, kVectors, kStorage>, Tile<6, kVectors, kStorage>};

// Only AVX-512 has bfloat16. This keeps the other targets from compiling tiles for it.
constexpr Storage kPairs = kLanes == 16 ? Storage::kBfloat16 : Storage::kFloat32;

// Says whether each tile should convert float16 for itself, rather than all sharing a widened copy.
OL_INLINE bool TilesConvert(int64_t rows) {
#if defined(OL_AVX2)
  if (ThisProcessor().is_amd) return true;  // its conversions do not compete with FMAs
#endif
  const bool has_instruction = kLanes > 4 || kRegisters > 16;
  return rows <= (has_instruction ? 6 : 1) * kTileRows;
}

__attribute__((noinline)) void MultiplyWidened(const PanelProduct& p) {
  MultiplyExpanded(p, [&](int64_t start, int64_t depth, float* to) {
    kArrays.widen(reinterpret_cast<const uint16_t*>(p.b) + start * kPanelWidth, to, depth * kPanelWidth);
  });
}

void Multiply(const PanelProduct& p) {
  if (p.storage == Storage::kFloat16 && !TilesConvert(p.rows)) return MultiplyWidened(p);
  if (IsShallow(p)) return MultiplyShallow(p);
  if (HasFewColumns(p)) return MultiplyFewColumns(p);
  const int vectors = (p.columns + kLanes - 1) / kLanes;
  const TileFunction* tiles = vectors == 1 ? kTiles<1> : kTiles<2>;
  if constexpr (kPanelVectors == 4) {
    if (vectors == 3) tiles = kTiles<kPanelVectors - 1>;
    if (vectors == 4) tiles = kTiles<kPanelVectors>;
  }
  if (p.storage == Storage::kFloat16) tiles = kTiles<kPanelVectors, Storage::kFloat16>;
  if (p.storage == Storage::kBfloat16) tiles = kTiles<kPanelVectors, kPairs>;
  ForEachTile(p, tiles, p.segments * (p.depth / 4 * 4) / kStepsPerPrefetch);
}

void Pack(const float* from, int64_t row_step, int64_t column_step, int64_t depth, int columns, float* to,
          int64_t to_step) {
  if (column_step == 1) {
    for (int64_t k = 0; k < depth; ++k) {
      for (int j = 0; j < columns; j += kLanes)
        Store(to + k * to_step + j, LoadUpTo(from + k * row_step + j, columns - j));
    }
    return;
  }
  for (int j = 0; j < columns; j += kLanes) {
    const int64_t width = Least(kLanes, columns - j);
    int64_t k = 0;
    for (; row_step == 1 && k + kLanes <= depth; k += kLanes) {
      Vec square[kLanes];
      OL_UNROLL for (int i = 0; i < kLanes; ++i) square[i] =
          i < width ? Load(from + (j + i) * column_step + k) : Vec{};
      TransposeSquare(square);
      OL_UNROLL for (int i = 0; i < kLanes; ++i) Store(to + (k + i) * to_step + j, square[i]);
    }
    for (; k < depth; ++k) {
      for (int i = 0; i < kLanes; ++i)
        to[k * to_step + j + i] = i < width ? from[k * row_step + (j + i) * column_step] : 0;
    }
  }
}

void Dots(const float* const* a, int64_t a_rows, const float* b, int64_t b_step, int64_t b_rows,
          int64_t depth, float alpha, float* y, int64_t y_step) {
  for (int64_t j = 0; j < b_rows; j += kLanes) {
    const float* rows[kLanes];
    OL_UNROLL for (int i = 0; i < kLanes; ++i) rows[i] = b + Least(j + i, b_rows - 1) * b_step;
    for (int64_t r = 0; r < a_rows; ++r) {
      Vec sums[kLanes] = {};
      int64_t k = 0;
      for (; k + kLanes <= depth; k += kLanes) {
        const Vec x = Load(a[r] + k);
        OL_UNROLL for (int i = 0; i < kLanes; ++i) sums[i] = Fma(x, Load(rows[i] + k), sums[i]);
      }
      if (k < depth) {
        const Vec x = LoadFirst(a[r] + k, depth - k);
        OL_UNROLL for (int i = 0; i < kLanes; ++i) sums[i] =
            Fma(x, LoadFirst(rows[i] + k, depth - k), sums[i]);
      }
      StoreUpTo(y + r * y_step + j, SumEach(sums) * alpha, b_rows - j);
    }
  }
}

void PairNeighbours(const float* from, int64_t count, float* to) {
#define OL_EVEN(i) (2 * i)
#define OL_ODD(i) (2 * i + 1)
  for (int64_t i = 0; i < count; i += 2 * kLanes) {
    const Vec a = LoadUpTo(from + i, count - i);
    const Vec b = count - i > kLanes ? LoadUpTo(from + i + kLanes, count - i - kLanes) : Vec{};
    const Vec pairs = Paired(__builtin_shufflevector(a, b, OL_EACH_LANE(OL_EVEN)),
                             __builtin_shufflevector(a, b, OL_EACH_LANE(OL_ODD)));
    StoreUpTo(to + i / 2, pairs, (count - i + 1) / 2);
  }
}

void PairRows(const float* first, const float* second, int64_t count, float* to) {
  for (int64_t i = 0; i < count; i += kLanes)
    StoreUpTo(to + i, Paired(LoadUpTo(first + i, count - i), LoadUpTo(second + i, count - i)), count - i);
}

}  // namespace

extern const GemmTable kGemm = {kLanes, kTileRows, kPanelWidth,    Multiply,
                                Pack,   Dots,      PairNeighbours, PairRows};

}  // namespace onnx_light_cpu::OL_TARGET
