// Converts a vector of floats from and to IEEE half precision.
#pragma once

#include <onnx_light_cpu/simd/vec.h>

namespace onnx_light_cpu::OL_TARGET {

typedef uint16_t Halves __attribute__((vector_size(2 * kLanes), aligned(2), may_alias));

OL_INLINE Vec LoadHalves(const uint16_t* from) {
  const Halves halves = *reinterpret_cast<const Halves*>(from);
#if defined(OL_AVX512)
  return _mm512_maskz_cvtph_ps(0xFFFF, (__m256i)halves);
#elif defined(OL_AVX2)
  return _mm256_cvtph_ps((__m128i)halves);
#elif defined(OL_NEON)
  return vcvt_f32_f16((float16x4_t)halves);
#else
  const UVec bits = __builtin_convertvector(halves, UVec), shifted = (bits & 0x7FFFu) << 13;
  // Scaling by 2^112 moves the exponent's bias, and normalises subnormals on the way.
  const Vec finite = (Vec)shifted * 0x1p112f;
  return (Vec)((finite >= 65536.0f ? shifted | 0x7F800000u : (UVec)finite) | (bits & 0x8000u) << 16);
#endif
}

// Rounds to nearest even.
OL_INLINE void StoreHalves(uint16_t* to, Vec value) {
  Halves* halves = reinterpret_cast<Halves*>(to);
#if defined(OL_AVX512)
  *halves = (Halves)_mm512_maskz_cvtps_ph(0xFFFF, value, _MM_FROUND_TO_NEAREST_INT);
#elif defined(OL_AVX2)
  *halves = (Halves)_mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT);
#elif defined(OL_NEON)
  *halves = (Halves)vcvt_f16_f32(value);
#else
  const Vec size = Lesser(Splat(65536.0f), Abs(value));
  const UVec bits = (UVec)size;
  const UVec normal = (bits - (112u << 23) + 0xFFFu + (bits >> 13 & 1)) >> 13;
  const UVec subnormal = (UVec)(size + 0.5f) - (UVec)Splat(0.5f);  // The sum's last place is 2^-24.
  const UVec magnitude = size != size ? UVec{} + 0x7E00u : size < 0x1p-14f ? subnormal : normal;
  *halves = __builtin_convertvector(magnitude | ((UVec)value >> 16 & 0x8000u), Halves);
#endif
}

}  // namespace onnx_light_cpu::OL_TARGET
