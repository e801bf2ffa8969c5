// Exact sums of products of unsigned bytes (weights) with bytes from -127 to 127, four to a lane.
#pragma once

#include "simd/int8_vec.h"

namespace onnx_light_cpu::OL_TARGET {

// Returns a * b, where b fits 16 bits and a fits 15.
OL_INLINE IVec ShortProduct(IVec a, IVec b) {
#if defined(OL_NEON)
  return a * b;
#else
  return (IVec)PairProducts((Shorts)a, (Shorts)b);
#endif
}

// This sums in the two 16-bit halves of a lane. They hold 8 steps of nibbles: 16 * 15 * 127 < 2^15.
struct PairDot {
  static constexpr bool kTakesBytes = false;

  template <bool kFirst>
  static OL_INLINE void Add(IVec& sum, UVec weights, IVec values) {
#if defined(OL_AVX512)
    const auto pairs = (Shorts)_mm512_maddubs_epi16((__m512i)weights, (__m512i)values);
#elif defined(OL_AVX2)
    const auto pairs = (Shorts)_mm256_maddubs_epi16((__m256i)weights, (__m256i)values);
#else
    const Shorts even = (Shorts)((UShorts)values << 8) >> 8, odd = (Shorts)values >> 8;
    const Shorts pairs = ((Shorts)weights & 0xFF) * even + ((Shorts)weights >> 8) * odd;
#endif
    sum = (IVec)(kFirst ? pairs : (Shorts)sum + pairs);
#if defined(OL_AVX2) || defined(OL_AVX512)
    __asm__ volatile("" : "+v"(sum));  // or GCC computes all the products first, and spills them
#endif
  }

  static OL_INLINE IVec Total(IVec sum) {
#if defined(OL_NEON)
    return (IVec)vpaddlq_s16((int16x8_t)sum);
#else
    return (IVec)PairProducts((Shorts)sum, Shorts{} + 1);
#endif
  }
};

// This sums in whole lanes, by one instruction: VNNI's or NEON's.
struct QuadDot {
#if defined(OL_NEON)
  static constexpr bool kCompiled = true, kTakesBytes = false;  // sdot reads the weights as signed
#elif defined(OL_VNNI)
  static constexpr bool kCompiled = true, kTakesBytes = true;
#else
  static constexpr bool kCompiled = kLanes == 16, kTakesBytes = true;
#endif

  template <bool kFirst>
  static OL_INLINE void Add(IVec& sum, UVec weights, IVec values) {
    if (kFirst) sum = IVec{};
#if defined(OL_VNNI)
    auto total = (UVec)sum;
    AddByteDots(total, weights, (UVec)values);
    sum = (IVec)total;
#elif defined(OL_NEON)
    auto total = (UVec)sum;
    AddSignedByteDots(total, weights, (UVec)values);
    sum = (IVec)total;
#else
#pragma GCC unroll 1
    for (int shift = 0; shift < 32; shift += 8)
      sum += (IVec)(weights >> shift & 0xFF) * ((IVec)((UVec)values << (24 - shift)) >> 24);
#endif
  }

  static OL_INLINE IVec Total(IVec sum) { return sum; }
};

}  // namespace onnx_light_cpu::OL_TARGET
