// The tile for processors without a dot product of bytes: sums of 16 bits wherever they provably fit.
#pragma once

#include "gemm/int8/int8_tile.simd.h"

namespace onnx_light_cpu::OL_TARGET {

// This method uses vpmaddubsw, whose sums have 16 bits. Widening them once a chunk, and not in every step,
// nearly halves the multiplications. The assembly keeps GCC from reordering a tile until it spills.
struct Pairs {
  // With an offset, a chunk that has a wide step never fits, so a zero point near 0 gets none.
  static int32_t Offset(int32_t zero_point) { return zero_point < 16 ? 0 : zero_point; }

  static OL_INLINE UVec Products(UVec a, UVec b) {
#if defined(OL_AVX2) || defined(OL_AVX512)
    UVec products;
    __asm__ volatile("vpmaddubsw %2, %1, %0" : "=v"(products) : "v"(a), "v"(b));
    return products;
#else
    return (UVec)((UShorts)(EvenUnsigned(a) * EvenSigned(b)) + (UShorts)(OddUnsigned(a) * OddSigned(b)));
#endif
  }
  static OL_INLINE void Set(UVec& sum, UVec a, UVec b) { sum = Products(a, b); }
  // This wraps around, so only the last sum has to fit.
  static OL_INLINE void AddShorts(UVec& sum, UVec products) {
#if defined(OL_AVX2) || defined(OL_AVX512)
    __asm__ volatile("vpaddw %1, %0, %0" : "+v"(sum) : "v"(products));
#else
    sum = (UVec)((UShorts)sum + (UShorts)products);
#endif
  }
  static OL_INLINE void Add(UVec& sum, UVec a, UVec b) { AddShorts(sum, Products(a, b)); }

  // The rest are for sums of 32 bits. Their constants stay in memory, since no register is left.
  static OL_INLINE UVec WidenedProducts(UVec a, UVec b) {
    static const UVec kOnes = UVec{} + 0x00010001;
    UVec products = Products(a, b);
#if defined(OL_AVX2) || defined(OL_AVX512)
    __asm__ volatile("vpmaddwd %1, %0, %0" : "+v"(products) : "m"(kOnes));
    return products;
#else
    return PairProducts((Shorts)products, (Shorts)kOnes);
#endif
  }
  static OL_INLINE UVec Even(UVec a) {
#if defined(OL_AVX2)
    static const UVec kMask = UVec{} + 0x00FF00FF;
    __asm__ volatile("vpand %1, %0, %0" : "+v"(a) : "m"(kMask));
    return a;
#else
    return (UVec)EvenUnsigned(a);
#endif
  }
  static OL_INLINE UVec WideProducts(UVec a, UVec b) {
#if defined(OL_AVX2) || defined(OL_AVX512)
    UVec products;
    __asm__ volatile("vpmaddwd %2, %1, %0" : "=v"(products) : "v"(a), "v"(b));
    return products;
#else
    return PairProducts((Shorts)a, (Shorts)b);
#endif
  }
  static OL_INLINE void AddLongs(UVec& sum, UVec products) {
#if defined(OL_AVX2) || defined(OL_AVX512)
    __asm__ volatile("vpaddd %1, %0, %0" : "+v"(sum) : "v"(products));
#else
    sum += products;
#endif
  }
};

// The totals stay in memory between chunks, since no registers are left.
template <bool kHasOffset>
struct ShortSums {
  static constexpr int kFetchDepth = kChunkDepth / 4;

  static OL_INLINE Shorts HalfSums(const Int8PanelProduct& p, int64_t chunk, int v) {
    return Read<Shorts>(p.b.half_sums + (chunk * kVectors + v) * 2 * kLanes);
  }

  // Sums steps that fit 16 bits together, adds `before`, and writes the totals. Their number is kSteps, or
  // `steps` if that is 0.
  template <int kSteps, int kRows>
  static OL_INLINE void SumShort(const Int8PanelProduct& p, Int8Tile<kRows>& tile, int64_t chunk,
                                 int64_t steps, const int32_t* before, int64_t before_step) {
    auto place = tile.At(chunk * kChunkDepth);
    __asm__ volatile("" : "+r"(place.k), "+r"(place.weights));  // All steps then count from these two.
    if constexpr (kHasOffset) {
      const auto factor = static_cast<uint16_t>(-p.a.offset);
      OL_EACH_SUM {
        const Shorts second = kSteps > kChunkSteps ? HalfSums(p, chunk + 1, v) : Shorts{};
        tile.sums[r][v] = (UVec)((UShorts)(HalfSums(p, chunk, v) + second) * factor);
      }
      tile.template StagedStep<Pairs::Products, Pairs::AddShorts>(place);
    } else {
      tile.template Step<Pairs::Set>(place);
    }
    if constexpr (kSteps != 0 && kRows == kTileRows) {  // lower tiles are too rare to unroll
      OL_UNROLL for (int i = 1; i < kSteps; ++i)
          tile.template StagedStep<Pairs::Products, Pairs::AddShorts>(place.After(i));
    } else {
#pragma GCC unroll 1
      for (int64_t i = 1; i < (kSteps ? kSteps : steps); ++i)
        tile.template StagedStep<Pairs::Products, Pairs::AddShorts>(place.After(i));
    }
    __asm__ volatile("" : "+r"(before));
    OL_EACH_SUM {
      Write(tile.totals + r * kStripColumns + v * kLanes,
            Read<UVec>(before + r * before_step + v * kLanes) +
                PairProducts((Shorts)tile.sums[r][v], Shorts{} + 1));
    }
  }

  // Sums in 32 bits the chunks from this one on that do not fit, and returns the first that does.
  template <int kRows>
  __attribute__((noinline)) static int64_t SumLong(const Int8PanelProduct& p, int64_t first,
                                                   const SquaredNorm* norms, int64_t chunk,
                                                   PrefetchCursor& cursor) {
    Int8Tile<kRows> tile(p, first);
    chunk == 0 ? tile.Load(p.start, 0) : tile.Load(tile.totals, kStripColumns);
    do {
      const int64_t start = chunk * kChunkDepth, steps = Least(kChunkDepth, p.a.length - start) / kStepDepth;
      for (unsigned wide = p.b.chunks[chunk].wide; wide; wide &= wide - 1) {
        int64_t k = start + __builtin_ctz(wide) * kStepDepth;
        tile.template StagedStep<Pairs::WideProducts, Pairs::AddLongs, Pairs::Even, As<EvenSigned>>(
            tile.At(k));
        __asm__ volatile("" : "+r"(k));  // reading A again is cheaper than keeping it on the stack
        tile.template StagedStep<Pairs::WideProducts, Pairs::AddLongs, As<OddUnsigned>, As<OddSigned>>(
            tile.At(k));
      }
      for (unsigned rest = p.b.chunks[chunk].wide ^ ((1u << steps) - 1); rest; rest &= rest - 1)
        tile.template StagedStep<Pairs::WidenedProducts, Pairs::AddLongs>(
            tile.At(start).After(__builtin_ctz(rest)));
      if constexpr (kHasOffset) {
        const Shorts offset = Shorts{} + static_cast<int16_t>(p.a.offset);
        OL_EACH_SUM tile.sums[r][v] -= PairProducts(HalfSums(p, chunk, v), offset);
      }
      Fetch(cursor);
      ++chunk;
    } while (chunk * kChunkDepth < p.a.length && !Fits(p, norms, chunk));
    tile.Store();
    return chunk;
  }

  // One row leaves registers for its totals. In a chunk that does not fit, its bytes are cut into nibbles,
  // whose products with any weights do. That is quicker than a choice for each step.
  static void MultiplyOneRow(const Int8PanelProduct& p, int64_t row, const SquaredNorm* norms,
                             PrefetchCursor& cursor) {
    constexpr int kRows = 1;
    Int8Tile<kRows> tile(p, row);
    PrefetchCursor ahead = cursor;
    const Shorts offset = Shorts{} + static_cast<int16_t>(p.a.offset), ones = Shorts{} + 1;
    // Where only some chunks fit, mispredicted branches cost more than those chunks save.
    const bool tries_short = p.a.length > 0 && Fits(p, norms, 0);
    tile.Load(p.start, 0);
    for (int64_t start = 0, chunk = 0; start < p.a.length; start += kChunkDepth, ++chunk) {
      const auto for_each_step = [&](const auto& add) OL_LAMBDA {
        const auto step = [&](int64_t k) OL_LAMBDA {
          const UVec bytes = Read<uint32_t>(tile.a[0] + k) + UVec{};
          OL_UNROLL for (int v = 0; v < kVectors; ++v)
              add(v, bytes, Read<UVec>(tile.b + k * (kStepBytes / kStepDepth) + v * kVectorBytes));
        };
        if (start + kChunkDepth <= p.a.length) {
          OL_UNROLL for (int i = 0; i < kChunkSteps; ++i) step(start + i * kStepDepth);
        } else {
          for (int64_t k = start; k < p.a.length; k += kStepDepth) step(k);
        }
      };
      UVec low[kVectors] = {}, high[kVectors] = {};
      if (tries_short && Fits(p, norms, chunk)) {
        for_each_step([&](int v, UVec bytes, UVec weights) OL_LAMBDA { Pairs::Add(low[v], bytes, weights); });
        OL_EACH_SUM {
          if constexpr (kHasOffset)
            low[v] = (UVec)((UShorts)low[v] - (UShorts)HalfSums(p, chunk, v) * (UShorts)offset);
          tile.sums[r][v] += PairProducts((Shorts)low[v], ones);
        }
      } else {
        for_each_step([&](int v, UVec bytes, UVec weights) OL_LAMBDA {
          Pairs::Add(low[v], bytes & 0x0F0F0F0F, weights);
          Pairs::Add(high[v], bytes >> 4 & 0x0F0F0F0F, weights);
        });
        OL_EACH_SUM {
          tile.sums[r][v] += PairProducts((Shorts)low[v], ones) + PairProducts((Shorts)high[v], ones * 16);
          if constexpr (kHasOffset) tile.sums[r][v] -= PairProducts(HalfSums(p, chunk, v), offset);
        }
      }
      Fetch(ahead);
    }
    tile.Store();
    cursor = ahead;
  }

  template <int kTimes = 1>
  static OL_INLINE bool Fits(const Int8PanelProduct& p, const SquaredNorm* norms, int64_t chunk) {
    return __builtin_expect(kTimes * kTimes * norms[chunk] < p.b.chunks[chunk].limit[kHasOffset], 1);
  }
  static OL_INLINE void Fetch(PrefetchCursor& cursor) {
    constexpr int kFetches = kChunkDepth / kFetchDepth;
    if (cursor.step * kFetches <= kCacheLine) {  // With many tiles, a chunk's share is within one line.
      cursor.address += (kFetches - 1) * cursor.step;
      return cursor.Fetch();
    }
    OL_UNROLL for (int i = 0; i < kFetches; ++i) cursor.Fetch();
  }

  template <int kRows>
  static void Multiply(const Int8PanelProduct& p, int64_t first, const SquaredNorm* norms,
                       PrefetchCursor& cursor) {
    if constexpr (kRows == 1) return MultiplyOneRow(p, first, norms, cursor);
    Int8Tile<kRows> tile(p, first);
    const int64_t steps = p.a.length / kStepDepth;
    const auto take = [&](int64_t chunk, const int32_t* before, int64_t before_step) OL_LAMBDA {
      const int64_t left = steps - chunk * kChunkSteps;
      // Two sums that each fit in half the range can be one.
      if (left >= 2 * kChunkSteps && Fits<2>(p, norms, chunk) && Fits<2>(p, norms, chunk + 1)) {
        Fetch(cursor);
        Fetch(cursor);
        SumShort<2 * kChunkSteps>(p, tile, chunk, 0, before, before_step);
        return chunk + 2;
      }
      if (!Fits(p, norms, chunk)) return SumLong<kRows>(p, first, norms, chunk, cursor);
      Fetch(cursor);
      if (left >= kChunkSteps) {
        SumShort<kChunkSteps>(p, tile, chunk, 0, before, before_step);
      } else {
        SumShort<0>(p, tile, chunk, left, before, before_step);
      }
      return chunk + 1;
    };
    if (steps == 0) {
      tile.Load(p.start, 0);
      return tile.Store();
    }
    for (int64_t chunk = take(0, p.start, 0); chunk * kChunkSteps < steps;)
      chunk = take(chunk, tile.totals, kStripColumns);
  }
};

}  // namespace onnx_light_cpu::OL_TARGET
