// 8-bit matrix products, for each kind of instruction that there is to make them of.
#include "gemm/int8/int8_norms.simd.h"
#include "gemm/int8/int8_short_sums.simd.h"
#include "gemm/int8/int8_tile.simd.h"

namespace onnx_light_cpu::OL_TARGET {
namespace {

// Each method's Add takes four unsigned bytes of A and four signed weights in every lane.
struct Widening {
  static int32_t Offset(int32_t) { return 0; }
  static OL_INLINE void Add(UVec& sum, UVec a, UVec b) {
#if defined(OL_NEON)  // one product of bytes fits 16 bits
    const int32x4_t half = vpadalq_s16((int32x4_t)sum, (int16x8_t)(EvenUnsigned(a) * EvenSigned(b)));
    sum = (UVec)vpadalq_s16(half, (int16x8_t)(OddUnsigned(a) * OddSigned(b)));
#else
    sum += PairProducts(EvenUnsigned(a), EvenSigned(b)) + PairProducts(OddUnsigned(a), OddSigned(b));
#endif
  }
};

#if defined(OL_VNNI)
struct Dots {
  static int32_t Offset(int32_t) { return 0; }
  static OL_INLINE void Add(UVec& sum, UVec a, UVec b) { AddByteDots(sum, a, b); }
};
#elif defined(OL_NEON)
// sdot takes signed bytes on both sides.
struct Dots {
  static int32_t Offset(int32_t) { return 128; }
  static OL_INLINE void Add(UVec& sum, UVec a, UVec b) { AddSignedByteDots(sum, a ^ 0x80808080u, b); }
};
#endif

// The tile whose sums have 32 bits throughout.
template <class Method>
struct LongSums {
  static constexpr int kFetchDepth = kStepDepth;

  template <int kRows>
  static void Multiply(const Int8PanelProduct& p, int64_t first, const SquaredNorm*, PrefetchCursor& cursor) {
    Int8Tile<kRows> tile(p, first);
    PrefetchCursor ahead = cursor;
    tile.Load(p.start, 0);
#pragma GCC unroll 1
    for (int64_t k = 0, end = p.a.length; k != end; k += kStepDepth, ahead.Fetch())
      tile.template Step<Method::Add>(tile.At(k));
    tile.Store();
    cursor = ahead;
  }
};

// A low tile is slow, so the last two share their rows evenly.
OL_INLINE int64_t TileHeight(int64_t rows) {
  if (rows > 2 * kTileRows) return kTileRows;
  return rows > kTileRows ? (rows + 1) / 2 : rows;
}

template <class Sums>
void Multiply(const Int8PanelProduct& p) {
  using Function = void (*)(const Int8PanelProduct&, int64_t, const SquaredNorm*, PrefetchCursor&);
  static constexpr Function kTiles[kTileRows] = {Sums::template Multiply<1>, Sums::template Multiply<2>,
                                                 Sums::template Multiply<3>, Sums::template Multiply<4>,
                                                 Sums::template Multiply<5>, Sums::template Multiply<6>};
  const int64_t tiles = (p.a.count + kTileRows - 1) / kTileRows;
  const int64_t chunks = p.norms ? (p.a.length + kChunkDepth - 1) / kChunkDepth : 0;
  const int64_t bytes = (p.a.length / kStepDepth + (p.a.offset ? chunks : 0)) * kStepBytes +
                        chunks * static_cast<int64_t>(sizeof(Int8Chunk));
  PrefetchCursor cursor{reinterpret_cast<uintptr_t>(p.upcoming),
                        Least(kCacheLine, bytes / (tiles * (p.a.length / Sums::kFetchDepth) + 1) + 1)};
  for (int64_t first = 0, tile = 0, height; first < p.a.count; first += height, ++tile) {
    height = TileHeight(p.a.count - first);
    kTiles[height - 1](p, first, p.norms + tile * chunks, cursor);
  }
}

template <class Method>
Int8Method Describe() {
  return {kVectors * kLanes, Method::Offset, nullptr, Multiply<LongSums<Method>>};
}

#if OL_LANES > 4
void SquaredNorms(const Int8Rows& a, SquaredNorm* norms) {
  for (int64_t first = 0, height; first < a.count; first += height) {
    height = TileHeight(a.count - first);
    const uint8_t* rows[kTileRows];
    for (int r = 0; r < kTileRows; ++r) rows[r] = a.data + (first + Least(r, height - 1)) * a.step;
    norms = (a.offset ? TileNorms<true> : TileNorms<false>)(rows, a.length, a.offset, norms);
  }
}

void MultiplyPairs(const Int8PanelProduct& p) {
  (p.a.offset ? Multiply<ShortSums<true>> : Multiply<ShortSums<false>>)(p);
}
#endif

Int8Method Choose() {
#if defined(OL_VNNI) || defined(OL_NEON)
  if (HasByteDots()) return Describe<Dots>();
#endif
#if OL_LANES > 4
  return {kVectors * kLanes, Pairs::Offset, SquaredNorms, MultiplyPairs};
#else
  return Describe<Widening>();
#endif
}

}  // namespace

extern const Int8GemmTable kInt8Gemm = {Choose};

}  // namespace onnx_light_cpu::OL_TARGET
