// The tiles of 8-bit matrix products, for each kind of instruction that there is to make them of.
#include "int8_vec.h"

#if defined(OL_NEON) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace onnx_light_cpu::OL_TARGET {
namespace {

// 12 sums, 2 vectors of B, 1 of A and 1 product fill 16 registers. Wider panels than 32 columns would be
// mostly padding in the narrow layers of a convolutional network.
constexpr int kTileRows = kInt8TileRows, kVectors = kLanes == 4 && kRegisters == 32 ? 4 : 2;
constexpr int kVectorBytes = 4 * kLanes, kStepBytes = kVectors * kVectorBytes;

OL_INLINE Shorts EvenUnsigned(UVec x) { return (Shorts)x & 0xFF; }
OL_INLINE Shorts OddUnsigned(UVec x) { return (Shorts)((UShorts)x >> 8); }
OL_INLINE Shorts EvenSigned(UVec x) { return (Shorts)((UShorts)x << 8) >> 8; }
OL_INLINE Shorts OddSigned(UVec x) { return (Shorts)x >> 8; }

// Each method's Add takes four unsigned bytes of A and four signed weights in every lane.
struct Widening {
  static constexpr bool kShortSums = false;
  static constexpr int32_t kBias = 0;
  static OL_INLINE void Add(UVec& sum, UVec a, UVec b) {
#if defined(OL_NEON)  // one product of bytes fits 16 bits
    const int32x4_t half = vpadalq_s16((int32x4_t)sum, (int16x8_t)(EvenUnsigned(a) * EvenSigned(b)));
    sum = (UVec)vpadalq_s16(half, (int16x8_t)(OddUnsigned(a) * OddSigned(b)));
#else
    sum += PairProducts(EvenUnsigned(a), EvenSigned(b)) + PairProducts(OddUnsigned(a), OddSigned(b));
#endif
  }
};

// vpmaddubsw, whose sums saturate at 16 bits; the runs are planned so that they never do. Widening them once
// a run, and not in every step, nearly halves the multiplications. The assembly keeps GCC from reordering a
// tile until it spills.
struct Pairs {
  static constexpr bool kShortSums = true;
  static constexpr int32_t kBias = 0;
  static OL_INLINE void Set(UVec& sum, UVec a, UVec b) {
#if defined(OL_AVX2) || defined(OL_AVX512)
    __asm__ volatile("vpmaddubsw %2, %1, %0" : "=v"(sum) : "v"(a), "v"(b));
#else
    sum = (UVec)((UShorts)(EvenUnsigned(a) * EvenSigned(b)) + (UShorts)(OddUnsigned(a) * OddSigned(b)));
#endif
  }
  static OL_INLINE void Add(UVec& sum, UVec a, UVec b) {
    UVec products;
    Set(products, a, b);
#if defined(OL_AVX2) || defined(OL_AVX512)
    __asm__ volatile("vpaddw %1, %0, %0" : "+v"(sum) : "v"(products));
#else
    sum = (UVec)((UShorts)sum + (UShorts)products);
#endif
  }

  // For wide steps, whose sums have 32 bits.
  static OL_INLINE UVec Even(UVec a) {
#if defined(OL_AVX2)
    static const UVec kMask = UVec{} + 0x00FF00FF;  // there is no register for it
    __asm__ volatile("vpand %1, %0, %0" : "+v"(a) : "m"(kMask));
    return a;
#else
    return (UVec)EvenUnsigned(a);
#endif
  }
  static OL_INLINE UVec Odd(UVec a) { return (UVec)OddUnsigned(a); }
  static OL_INLINE void AddWide(UVec& sum, UVec a, UVec b) {
#if defined(OL_AVX2) || defined(OL_AVX512)
    UVec products;
    __asm__ volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
                     : "+&v"(sum), "=&v"(products)
                     : "v"(a), "v"(b));
#else
    sum += PairProducts((Shorts)a, (Shorts)b);
#endif
  }
};

#if defined(OL_AVX512)
struct Dots {
  static constexpr bool kShortSums = false;
  static constexpr int32_t kBias = 0;
  static OL_INLINE void Add(UVec& sum, UVec a, UVec b) {
    __asm__ volatile("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  }
};
#elif defined(OL_NEON)
// sdot takes signed bytes on both sides.
struct Dots {
  static constexpr bool kShortSums = false;
  static constexpr int32_t kBias = 128;
  static OL_INLINE void Add(UVec& sum, UVec a, UVec b) {
#if defined(__ARM_FEATURE_DOTPROD)
    sum = (UVec)vdotq_s32((int32x4_t)sum, (int8x16_t)(a ^ 0x80808080u), (int8x16_t)b);
#else
    __asm__(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b"
            : "+w"(sum)
            : "w"(a ^ 0x80808080u), "w"(b));
#endif
  }
};

bool HasDots() {
#if defined(__ARM_FEATURE_DOTPROD)
  return true;
#elif defined(__linux__)
  return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#else
  return false;
#endif
}
#endif

// An integer, since it may run past the end of the weights, which is harmless for a prefetch.
struct Lookahead {
  uintptr_t address;
  int64_t step;
  OL_INLINE void Fetch() { __builtin_prefetch(reinterpret_cast<const void*>(address += step), 0, 2); }
};

#define OL_EACH_SUM OL_UNROLL for (int r = 0; r < kRows; ++r) OL_UNROLL for (int v = 0; v < kVectors; ++v)

OL_INLINE UVec All(UVec bytes) { return bytes; }

// Multiplies the bytes that kSelect picks at `k` by the weights at `b`, and moves on to the next weights.
template <auto kSelect, auto kAdd, int kRows>
OL_INLINE void Step(const uint8_t* const* a, int64_t k, const int8_t*& b, UVec (&sums)[kRows][kVectors]) {
  UVec weights[kVectors];
  OL_UNROLL for (int v = 0; v < kVectors; ++v) weights[v] = Read<UVec>(b + v * kVectorBytes);
  OL_UNROLL for (int r = 0; r < kRows; ++r) {
    const UVec bytes = kSelect(Read<uint32_t>(a[r] + k) + UVec{});
    OL_UNROLL for (int v = 0; v < kVectors; ++v) kAdd(sums[r][v], bytes, weights[v]);
  }
  b += kStepBytes;
}

// totals = before + the products of one run.
template <int kRows>
OL_INLINE void TakeRun(const uint8_t* const* a, Int8Run run, const int8_t*& b, const int32_t* before,
                       int64_t before_step, int32_t* totals) {
  UVec sums[kRows][kVectors];
  int64_t k = run.offset;
  const int64_t end = k + int64_t{run.steps} * kStepDepth;
  Step<All, Pairs::Set>(a, k, b, sums);
#pragma GCC unroll 1
  for (k += kStepDepth; k != end; k += kStepDepth) Step<All, Pairs::Add>(a, k, b, sums);
  __asm__ volatile("" : "+r"(before));  // the totals stay in memory, since no registers are left
  OL_EACH_SUM {
    const UVec widened = PairProducts((Shorts)sums[r][v], Shorts{} + 1);
    Write(totals + r * kStripColumns + v * kLanes,
          Read<UVec>(before + r * before_step + v * kLanes) + widened);
  }
}

template <class Method, int kRows>
void Tile(const Int8PanelProduct& p, int64_t first, Lookahead& lookahead) {
  const uint8_t* a[kRows];
  OL_UNROLL for (int r = 0; r < kRows; ++r) {
    const uint8_t* row = p.a + (first + r) * p.a_step;
    __asm__("" : "+r"(row));  // one index then serves all rows
    a[r] = row;
  }
  const int8_t* b = p.b.weights;
  const Int8Run *run = p.b.runs, *last = run + p.b.run_count;
  int32_t* totals = p.sums + first * kStripColumns;
  Lookahead ahead = lookahead;

  if (Method::kShortSums && run != last && run->steps != 0) {
    TakeRun<kRows>(a, *run++, b, p.start, 0, totals);
    ahead.Fetch();
  } else {
    UVec sums[kRows][kVectors];
    OL_EACH_SUM sums[r][v] = Read<UVec>(p.start + v * kLanes);
    if constexpr (Method::kShortSums) {
      for (; run != last && run->steps == 0; ++run, ahead.Fetch()) {
        int64_t k = run->offset;
        Step<Pairs::Even, Pairs::AddWide>(a, k, b, sums);
        __asm__ volatile("" : "+r"(k));  // reading A again is cheaper than keeping it on the stack
        Step<Pairs::Odd, Pairs::AddWide>(a, k, b, sums);
      }
    } else {
#pragma GCC unroll 1
      for (int64_t k = 0, end = p.b.bytes / kStepBytes * kStepDepth; k != end; k += kStepDepth, ahead.Fetch())
        Step<All, Method::Add>(a, k, b, sums);
    }
    OL_EACH_SUM Write(totals + r * kStripColumns + v * kLanes, sums[r][v]);
  }
  for (; Method::kShortSums && run != last; ++run, ahead.Fetch())
    TakeRun<kRows>(a, *run, b, totals, kStripColumns, totals);
  lookahead = ahead;
}

template <class Method>
void Multiply(const Int8PanelProduct& p) {
  using Function = void (*)(const Int8PanelProduct&, int64_t, Lookahead&);
  static constexpr Function kTiles[kTileRows] = {Tile<Method, 1>, Tile<Method, 2>, Tile<Method, 3>,
                                                 Tile<Method, 4>, Tile<Method, 5>, Tile<Method, 6>};
  const int64_t count = (p.rows + kTileRows - 1) / kTileRows;
  const int64_t fetches = count * (Method::kShortSums ? p.b.run_count : p.b.bytes / kStepBytes);
  const int64_t bytes = p.b.bytes + p.b.run_count * sizeof(Int8Run);
  Lookahead lookahead{reinterpret_cast<uintptr_t>(p.upcoming), Least(64, bytes / (fetches + 1) + 1)};
  for (int64_t first = 0, left = count; left > 0; --left) {
    // A low tile is slow, so the last two share their rows evenly.
    const int64_t rest = p.rows - first, height = left > 2 ? kTileRows : left == 2 ? (rest + 1) / 2 : rest;
    kTiles[height - 1](p, first, lookahead);
    first += height;
  }
}

template <class Method>
Int8Method Describe() {
  return {kVectors * kLanes, Method::kShortSums, Method::kBias, Multiply<Method>};
}

Int8Method Choose() {
#if defined(OL_AVX512)
  if (HasVnni()) return Describe<Dots>();
#elif defined(OL_NEON)
  if (ActiveLevel() == SimdLevel::kNeon && HasDots()) return Describe<Dots>();
#endif
#if OL_LANES > 4
  return Describe<Pairs>();
#else
  return Describe<Widening>();
#endif
}

}  // namespace

extern const Int8GemmTable kInt8Gemm = {Choose};

}  // namespace onnx_light_cpu::OL_TARGET
