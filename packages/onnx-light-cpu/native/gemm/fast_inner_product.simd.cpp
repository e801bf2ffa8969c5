#include "gemm/fast_inner_product.simd.h"

#include "gemm/gemm_tile.simd.h"

namespace onnx_light_cpu::OL_TARGET {
namespace {

constexpr int kHalfVectors = kPanelVectors / kPanelHalves;
// A group makes one prefetch for each cache line in a row of the panel.
constexpr int kLineFloats = kCacheLine / sizeof(float);
constexpr int kFetchesPerGroup = (kPanelWidth + kLineFloats - 1) / kLineFloats;

// Like Accumulate, the next four keep their places among each other. The compiler would reorder a tile until
// it spills.
OL_INLINE Vec LoadInOrder(const float* from) { return *reinterpret_cast<const volatile UnalignedVec*>(from); }

OL_INLINE Vec SplatInOrder(const float& value) {
#if defined(OL_AVX2) || defined(OL_AVX512)
  Vec result;
  __asm__ volatile("vbroadcastss %1, %0" : "=v"(result) : "m"(value));
  return result;
#else
  return Splat(value);
#endif
}

// Returns a + kSign * b.
template <int kSign>
OL_INLINE Vec Combined(Vec a, Vec b) {
#if defined(OL_AVX2) || defined(OL_AVX512)
  Vec result;
  if constexpr (kSign > 0) {
    __asm__ volatile("vaddps %2, %1, %0" : "=v"(result) : "v"(a), "v"(b));
  } else {
    __asm__ volatile("vsubps %2, %1, %0" : "=v"(result) : "v"(a), "v"(b));
  }
  return result;
#else
  return kSign > 0 ? a + b : a - b;
#endif
}

// Computes sum += kSign * a * b.
template <int kSign>
OL_INLINE void AccumulateSigned(Vec& sum, Vec a, Vec b) {
  if constexpr (kSign > 0) return Accumulate(sum, a, b);
#if defined(OL_AVX2) || defined(OL_AVX512)
  __asm__ volatile("vfnmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
  sum = Fma(-a, b, sum);
#endif
}

// Adds pair kPair of the group that starts at `a` in the interleaved rows, and at `b` in the panel.
template <int kPair, int kRows>
OL_INLINE void AddPair(const float* a, const float* b, Vec (&sums)[kRows][kPanelVectors]) {
  constexpr int kSign = kPair < 2 ? 1 : -1;
  constexpr int kFirstFast = kPair % 2 * kHalfVectors, kFirstPlain = kHalfVectors - kFirstFast;
  Vec even[kPanelVectors], odd[kPanelVectors];
  OL_UNROLL for (int r = 0; r < kRows; ++r) {
    const float* pair = a + r * kFastGroupDepth + 2 * kPair;
    // The first row loads each vector of B just before it is needed.
    const auto weights = [&](Vec* row, int k, int v) OL_LAMBDA {
      if (r == 0) row[v] = LoadInOrder(b + (2 * kPair + k) * kPanelWidth + v * kLanes);
      return row[v];
    };
    const Vec x = SplatInOrder(pair[0]), y = SplatInOrder(pair[1]);
    OL_UNROLL for (int v = 0; v < kHalfVectors; ++v) {
      const int plain = kFirstPlain + v, fast = kFirstFast + v;
      Accumulate(sums[r][plain], x, weights(even, 0, plain));
      const Vec left = Combined<kSign>(x, weights(odd, 1, fast));
      Accumulate(sums[r][plain], y, weights(odd, 1, plain));
      AccumulateSigned<kSign>(sums[r][fast], left, Combined<kSign>(y, weights(even, 0, fast)));
    }
  }
}

// Tells the epilogue where the rows of a tile go.
struct ListedRows {
  const FastRow* rows;
  OL_INLINE int64_t operator[](int r) const { return rows[r].index; }
};

template <int kRows>
void AcceptedTile(const PanelProduct& p, const FastRows& source, const FastRow* rows,
                  PrefetchCursor& cursor) {
  OL_UNROLL for (int r = 0; r < kRows; ++r) {
    PrefetchForWriting<kPanelWidth>(p.c, rows[r].index * p.c_step);
    if (!p.addend || p.addend == p.c) continue;
    OL_UNROLL for (int j = 0; j < kPanelWidth; j += kLineFloats)
        __builtin_prefetch(p.addend + rows[r].index * p.addend_step + j);
  }
  Vec sums[kRows][kPanelVectors];
  Clear(sums);
  if (source.start == 0) {
    OL_UNROLL for (int r = 0; r < kRows; ++r) {
      OL_UNROLL for (int v = 0; v < kPanelVectors; ++v) sums[r][v] =
          rows[r].corrections[v / kHalfVectors] - Load(source.column_corrections + v * kLanes);
    }
  }
  const float *a = rows[0].values + source.start * kFastTileRows, *b = p.b, *end = b + p.depth * kPanelWidth;
  PrefetchCursor ahead = cursor;
#pragma GCC unroll 1
  do {
    AddPair<0>(a, b, sums);
    AddPair<1>(a, b, sums);
    AddPair<2>(a, b, sums);
    AddPair<3>(a, b, sums);
    OL_UNROLL for (int i = 0; i < kFetchesPerGroup; ++i) ahead.Fetch();
    a += kInterleavedGroup;
    b += kFastGroupDepth * kPanelWidth;
  } while (b != end);
  cursor.address = ahead.address;

  __asm__ volatile("" : "+r"(rows) : : "memory");  // The prologue's addresses would be kept on the stack.
  OL_UNROLL for (int r = 0; r < kRows; ++r) {
    OL_UNROLL for (int v = 0; v < kPanelVectors; ++v) sums[r][v] *= rows[r].unscale;
  }
  FinishWhole(p, ListedRows{rows}, sums);
}

template <int kRows>
void RefusedTile(const PanelProduct& p, const FastRows& source, const FastRow* rows, PrefetchCursor& cursor) {
  Vec sums[kRows][kPanelVectors];
  Clear(sums);
  PrefetchCursor ahead = cursor;
  const float *a[kRows], *b = p.b;
  OL_UNROLL for (int r = 0; r < kRows; ++r) a[r] = rows[r].values + source.start * kFastTileRows;
  for (int64_t group = 0, end = p.depth * kFastTileRows; group < end; group += kInterleavedGroup) {
    OL_UNROLL for (int i = 0; i < kFastGroupDepth; ++i, b += kPanelWidth)
        Step<Storage::kFloat32>(a, group + i, b, sums);
    OL_UNROLL for (int i = 0; i < kFetchesPerGroup; ++i) ahead.Fetch();
  }
  cursor.address = ahead.address;
  FinishWhole(p, ListedRows{rows}, sums);
}

void Multiply(const PanelProduct& p, const FastRows& source) {
  using Tile = void (*)(const PanelProduct&, const FastRows&, const FastRow*, PrefetchCursor&);
  static constexpr Tile kAccepted[kFastTileRows] = {AcceptedTile<1>, AcceptedTile<2>, AcceptedTile<3>,
                                                    AcceptedTile<4>, AcceptedTile<5>};
  static constexpr Tile kRefused[kFastTileRows] = {RefusedTile<1>, RefusedTile<2>, RefusedTile<3>,
                                                   RefusedTile<4>, RefusedTile<5>};
  PrefetchCursor cursor = CursorFor(p, source.tile_count * p.depth / kFastGroupDepth * kFetchesPerGroup);
  for (const FastTile* tile = source.tiles; tile < source.tiles + source.tile_count; ++tile) {
    if (tile->accepted > 0) kAccepted[tile->accepted - 1](p, source, tile->rows, cursor);
  }
  for (int64_t r = 0; r < source.refused_count; r += kFastTileRows)
    kRefused[Least(kFastTileRows, source.refused_count - r) - 1](p, source, source.refused + r, cursor);
}

void Interleave(const float* row, int64_t depth, float factor, float* to) {
  typedef float Group __attribute__((vector_size(kFastGroupDepth * sizeof(float)), aligned(sizeof(float))));
#pragma GCC unroll 2
  for (int64_t k = 0; k < depth; k += kFastGroupDepth, to += kInterleavedGroup)
    *reinterpret_cast<Group*>(to) = *reinterpret_cast<const Group*>(row + k) * factor;
}

void ColumnSizes(const float* panel, int64_t depth, float* sizes) {
  // Starting above 0 keeps the sums from being subnormal, which would be slow.
  Vec squares[2][kPanelVectors];
  OL_UNROLL for (int v = 0; v < kPanelVectors; ++v) squares[0][v] = squares[1][v] = Splat(__FLT_MIN__);
  for (int64_t k = 0; k < depth; k += 2) {
    OL_UNROLL for (int i = 0; i < 2 * kPanelVectors; ++i) {
      const Vec weight = Load(panel + k * kPanelWidth + i * kLanes);
      Vec& sum = squares[i / kPanelVectors][i % kPanelVectors];
      sum = Fma(weight, weight, sum);
    }
  }
  OL_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
    Store(sizes + v * kLanes, Sqrt((squares[0][v] + squares[1][v]) / static_cast<float>(depth)));
  }
}

void ExaminePanel(const float* panel, int64_t depth, const float* sizes, float tiny_share,
                  ColumnStatistics& statistics, float* corrections, float* feature_shares) {
  Vec inverses[kPanelVectors], unwanted[kPanelVectors] = {};
  IVec tiny[kPanelVectors] = {}, bits[kPanelVectors] = {};
  OL_UNROLL for (int v = 0; v < kPanelVectors; ++v) inverses[v] = 2.0f / Load(sizes + v * kLanes);
  for (int64_t k = 0; k < depth; k += kFastGroupDepth, panel += kFastGroupDepth * kPanelWidth) {
    OL_UNROLL for (int i = 0; i < kFastGroupDepth; ++i) {
      Vec shares{};
      OL_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
        const Vec weight = Load(panel + i * kPanelWidth + v * kLanes), share = Abs(weight) * inverses[v];
        tiny[v] -= share < 2 * tiny_share;
        bits[v] |= (IVec)weight;
        shares += Lesser(share, Splat(1));
      }
      feature_shares[k + i] = Sum(shares) * (1.0f / kPanelWidth);
    }
    OL_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
      const auto product = [&](int pair) OL_LAMBDA {
        const float* even = panel + 2 * pair * kPanelWidth + v * kLanes;
        return Load(even) * Load(even + kPanelWidth);
      };
      unwanted[v] += product(v / kHalfVectors) - product(v / kHalfVectors + 2);
    }
  }
  __builtin_memcpy(statistics.tiny_weights, tiny, sizeof tiny);
  __builtin_memcpy(statistics.bits, bits, sizeof bits);
  __builtin_memcpy(corrections, unwanted, sizeof unwanted);
}

RowStatistics ExamineRow(const float* row, int64_t depth, const float* feature_shares) {
  constexpr int kVectors = kFastDepthUnit / kLanes;
  Vec squares[kVectors] = {}, sizes[kVectors] = {}, products[kVectors] = {};
  IVec bits{};
  for (int64_t k = 0; k < depth; k += kFastDepthUnit) {
    ReadAhead<kFastDepthUnit * sizeof(float)>(row + k);
    OL_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Vec x = Load(row + k + v * kLanes);
      squares[v] = Fma(x, x, squares[v]);
      sizes[v] = Fma(Abs(x), Load(feature_shares + k + v * kLanes), sizes[v]);
      products[v] = Fma(x, Swapped<1>(x), products[v]);
      bits |= (IVec)x;
    }
  }
  OL_UNROLL for (int v = 1; v < kVectors; ++v) {
    squares[0] += squares[v];
    sizes[0] += sizes[v];
  }
  RowStatistics found{Sum(squares[0]), Sum(sizes[0]), 0, {}};
  OL_UNROLL for (int i = 0; i < kLanes; ++i) found.bits |= bits[i];
  OL_UNROLL for (int pair = 0; pair < kFastDepthUnit / 2; ++pair) {
    const float product = products[2 * pair / kLanes][2 * pair % kLanes];
    found.corrections[pair % 2] += pair % 4 < 2 ? product : -product;
  }
  return found;
}

}  // namespace

extern const FastInnerProductTable kFastInnerProductLoops = {ColumnSizes, ExaminePanel, ExamineRow,
                                                             Interleave, Multiply};

}  // namespace onnx_light_cpu::OL_TARGET
