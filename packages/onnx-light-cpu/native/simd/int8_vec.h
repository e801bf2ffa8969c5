// Integer vectors: between bytes and 32-bit lanes, and products of 16-bit pairs.
#pragma once

#include <onnx_light_cpu/simd/vec.h>

namespace onnx_light_cpu::OL_TARGET {

typedef int16_t Shorts __attribute__((vector_size(4 * kLanes)));
typedef uint16_t UShorts __attribute__((vector_size(4 * kLanes)));
typedef uint8_t Bytes __attribute__((vector_size(4 * kLanes)));

template <class T>
OL_INLINE T Read(const void* from) {
  T value;
  __builtin_memcpy(&value, from, sizeof(T));
  return value;
}
template <class T>
OL_INLINE void Write(void* to, T value) {
  __builtin_memcpy(to, &value, sizeof(T));
}

// A byte for each lane.
OL_INLINE IVec Widen(const uint8_t* from) {
#if defined(OL_AVX512)
  return (IVec)_mm512_maskz_cvtepu8_epi32(0xFFFF, Read<__m128i>(from));
#elif defined(OL_AVX2)
  return (IVec)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(Read<int64_t>(from)));
#elif defined(OL_SSE2)
  const __m128i zero = _mm_setzero_si128();
  return (IVec)_mm_unpacklo_epi16(_mm_unpacklo_epi8(_mm_cvtsi32_si128(Read<int32_t>(from)), zero), zero);
#elif defined(OL_NEON)
  return (IVec)vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(Read<uint32_t>(from)))));
#else
  IVec value{};
  for (int i = 0; i < kLanes; ++i) value[i] = from[i];
  return value;
#endif
}

OL_INLINE IVec WidenUpTo(const uint8_t* from, int64_t count) {
  if (count >= kLanes) return Widen(from);
  uint8_t padded[kLanes] = {};
  for (int64_t i = 0; i < count; ++i) padded[i] = from[i];
  return Widen(padded);
}

// The lanes of four vectors, each from 0 to 255, in order.
OL_INLINE Bytes Narrow(IVec a, IVec b, IVec c, IVec d) {
#if defined(OL_AVX512)
  const __m512i mixed = _mm512_packus_epi16(_mm512_packs_epi32((__m512i)a, (__m512i)b),
                                            _mm512_packs_epi32((__m512i)c, (__m512i)d));
  return (Bytes)__builtin_shufflevector((IVec)mixed, (IVec)mixed, 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3,
                                        7, 11, 15);
#elif defined(OL_AVX2)
  const __m256i mixed = _mm256_packus_epi16(_mm256_packs_epi32((__m256i)a, (__m256i)b),
                                            _mm256_packs_epi32((__m256i)c, (__m256i)d));
  return (Bytes)__builtin_shufflevector((IVec)mixed, (IVec)mixed, 0, 4, 1, 5, 2, 6, 3, 7);
#elif defined(OL_SSE2)
  return (Bytes)_mm_packus_epi16(_mm_packs_epi32((__m128i)a, (__m128i)b),
                                 _mm_packs_epi32((__m128i)c, (__m128i)d));
#elif defined(OL_NEON)
  return (Bytes)vuzp1q_u8((uint8x16_t)vuzp1q_u16((uint16x8_t)a, (uint16x8_t)b),
                          (uint8x16_t)vuzp1q_u16((uint16x8_t)c, (uint16x8_t)d));
#else
  const IVec parts[] = {a, b, c, d};
  Bytes value{};
  for (int i = 0; i < 4 * kLanes; ++i) value[i] = static_cast<uint8_t>(parts[i / kLanes][i % kLanes]);
  return value;
#endif
}

// sum += the four products of each lane's unsigned bytes `a` and signed bytes `b`. Only where HasByteDots().
#if defined(OL_AVX512)
#define OL_VNNI 1
OL_INLINE void AddByteDots(UVec& sum, UVec a, UVec b) {
  __asm__ volatile("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
}
#elif defined(OL_AVX2) && defined(OL_KNOWS_AVX_VNNI)
#define OL_VNNI 1
OL_INLINE void AddByteDots(UVec& sum, UVec a, UVec b) {
  __asm__ volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
}
#elif defined(OL_NEON)
// NEON's instruction takes signed bytes on both sides.
OL_INLINE void AddSignedByteDots(UVec& sum, UVec a, UVec b) {
#if defined(__ARM_FEATURE_DOTPROD)
  sum = (UVec)vdotq_s32((int32x4_t)sum, (int8x16_t)a, (int8x16_t)b);
#else
  __asm__(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b));
#endif
}
#endif

// Each lane is the sum of the two products of its halves.
OL_INLINE UVec PairProducts(Shorts a, Shorts b) {
#if defined(OL_AVX512)
  return (UVec)_mm512_madd_epi16((__m512i)a, (__m512i)b);
#elif defined(OL_AVX2)
  return (UVec)_mm256_madd_epi16((__m256i)a, (__m256i)b);
#elif defined(OL_SSE2)
  return (UVec)_mm_madd_epi16((__m128i)a, (__m128i)b);
#elif defined(OL_NEON)
  return (UVec)vpaddq_s32(vmull_s16(vget_low_s16((int16x8_t)a), vget_low_s16((int16x8_t)b)),
                          vmull_high_s16((int16x8_t)a, (int16x8_t)b));
#else
  const auto low = [](Shorts x) OL_LAMBDA { return (IVec)((UVec)x << 16) >> 16; };
  return (UVec)(low(a) * low(b)) + (UVec)(((IVec)a >> 16) * ((IVec)b >> 16));
#endif
}

}  // namespace onnx_light_cpu::OL_TARGET
