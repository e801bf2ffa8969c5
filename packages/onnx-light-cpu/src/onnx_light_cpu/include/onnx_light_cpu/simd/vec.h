// The one vector type that kernels are written against: the compiler's, as wide as the target allows.
// Operators, comparisons and ?: work lane by lane, and a scalar operand stands for a vector of it.
//
// With ONNX_LIGHT_CPU_EMULATE_AVX512 the avx512 target keeps its 16 lanes and its tiles but is built from
// whatever instructions the flags allow, so that its logic can be tested on any x86 processor.
#pragma once

#include <onnx_light_cpu/simd/target.h>

#define OL_PASTE_(a, b) a##b
#define OL_PASTE(a, b) OL_PASTE_(a, b)
#define OL_LANES_baseline 4
#define OL_LANES_avx2 8
#define OL_LANES_avx512 16
#define OL_LANES OL_PASTE(OL_LANES_, OL_TARGET)

// One of these macros says which intrinsics match the vector type.
#if OL_LANES == 16 && !defined(ONNX_LIGHT_CPU_EMULATE_AVX512)
#define OL_AVX512 1
#include <immintrin.h>
#elif OL_LANES == 8
#define OL_AVX2 1
#include <immintrin.h>
#elif OL_LANES == 4 && defined(__SSE2__)
#define OL_SSE2 1
#include <emmintrin.h>
#elif OL_LANES == 4 && defined(__aarch64__)
#define OL_NEON 1
#include <arm_neon.h>
#endif

#define OL_INLINE inline __attribute__((always_inline))
#define OL_LAMBDA __attribute__((always_inline))
#define OL_UNROLL _Pragma("GCC unroll 16")

namespace onnx_light_cpu::OL_TARGET {

constexpr int kLanes = OL_LANES;
#if OL_LANES == 16 || defined(OL_NEON)
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = 16;
#endif

typedef float Vec __attribute__((vector_size(4 * kLanes)));
typedef int32_t IVec __attribute__((vector_size(4 * kLanes)));  // Comparisons give 0 or -1 in it.
typedef uint32_t UVec __attribute__((vector_size(4 * kLanes)));
typedef float UnalignedVec __attribute__((vector_size(4 * kLanes), aligned(4)));

constexpr float kInfinity = __builtin_inff();

OL_INLINE int64_t Least(int64_t a, int64_t b) { return a < b ? a : b; }

OL_INLINE Vec Splat(float value) { return value - Vec{}; }  // Adding would lose the sign of -0.
OL_INLINE Vec Load(const float* from) { return *reinterpret_cast<const UnalignedVec*>(from); }
OL_INLINE void Store(float* to, Vec value) { *reinterpret_cast<UnalignedVec*>(to) = value; }

// Returns a mask that is set in the first `count` lanes.
OL_INLINE IVec FirstLanes(int64_t count) {
  IVec index{};
  OL_UNROLL for (int i = 0; i < kLanes; ++i) index[i] = i;
  return index < static_cast<int32_t>(count);
}

// These touch only the first `count` floats, from 0 to kLanes. The other lanes load as 0.
OL_INLINE Vec LoadFirst(const float* from, int64_t count) {
#if defined(OL_AVX512)
  return _mm512_maskz_loadu_ps(static_cast<__mmask16>((1u << count) - 1), from);
#elif defined(OL_AVX2)
  return _mm256_maskload_ps(from, (__m256i)FirstLanes(count));
#else
  Vec value{};
  for (int i = 0; i < kLanes; ++i) value[i] = i < count ? from[i] : 0;
  return value;
#endif
}

OL_INLINE void StoreFirst(float* to, Vec value, int64_t count) {
#if defined(OL_AVX512)
  _mm512_mask_storeu_ps(to, static_cast<__mmask16>((1u << count) - 1), value);
#elif defined(OL_AVX2)
  _mm256_maskstore_ps(to, (__m256i)FirstLanes(count), value);
#else
  for (int i = 0; i < kLanes; ++i) {
    if (i < count) to[i] = value[i];
  }
#endif
}

// These take any `count` from 0 up, and touch at most kLanes floats.
OL_INLINE Vec LoadUpTo(const float* from, int64_t count) {
  return count >= kLanes ? Load(from) : LoadFirst(from, count);
}
OL_INLINE void StoreUpTo(float* to, Vec value, int64_t count) {
  count >= kLanes ? Store(to, value) : StoreFirst(to, value, count);
}

// Stores past the caches, to an address that is aligned to the vector. StreamFence() ends a series of these.
OL_INLINE void Stream(float* to, Vec value) {
#if defined(OL_AVX512)
  _mm512_stream_ps(to, value);
#elif defined(OL_AVX2)
  _mm256_stream_ps(to, value);
#elif defined(OL_SSE2)
  _mm_stream_ps(to, value);
#else
  Store(to, value);
#endif
}
OL_INLINE void StreamFence() {
#if defined(OL_AVX512) || defined(OL_AVX2) || defined(OL_SSE2)
  _mm_sfence();
#endif
}

// Returns a * b + c, rounded once where the target can.
OL_INLINE Vec Fma(Vec a, Vec b, Vec c) {
#if defined(OL_AVX512)
  return _mm512_fmadd_ps(a, b, c);
#elif defined(OL_AVX2)
  return _mm256_fmadd_ps(a, b, c);
#elif defined(OL_NEON)
  return vfmaq_f32(c, a, b);
#else
  return a * b + c;
#endif
}
OL_INLINE Vec Fma(Vec a, float b, Vec c) { return Fma(a, Splat(b), c); }
OL_INLINE Vec Fma(Vec a, Vec b, float c) { return Fma(a, b, Splat(c)); }
OL_INLINE Vec Fma(Vec a, float b, float c) { return Fma(a, Splat(b), Splat(c)); }

OL_INLINE Vec Sqrt(Vec value) {
#if defined(OL_AVX512)
  return _mm512_maskz_sqrt_ps(0xFFFF, value);
#elif defined(OL_AVX2)
  return _mm256_sqrt_ps(value);
#else
  for (int i = 0; i < kLanes; ++i) value[i] = __builtin_sqrtf(value[i]);
  return value;
#endif
}

OL_INLINE Vec Abs(Vec value) { return (Vec)((IVec)value & 0x7FFFFFFF); }
OL_INLINE Vec CopySign(Vec magnitude, Vec sign) {
  return (Vec)((UVec)Abs(magnitude) | ((UVec)sign & 0x80000000u));
}

// Greater and Lesser are one instruction on x86. With a NaN on either side the result is `b`, so put the
// value to keep there.
OL_INLINE Vec Greater(Vec a, Vec b) {
#if defined(OL_AVX512)
  return _mm512_maskz_max_ps(0xFFFF, a, b);
#elif defined(OL_AVX2)
  return _mm256_max_ps(a, b);
#else
  return a > b ? a : b;
#endif
}
OL_INLINE Vec Lesser(Vec a, Vec b) {
#if defined(OL_AVX512)
  return _mm512_maskz_min_ps(0xFFFF, a, b);
#elif defined(OL_AVX2)
  return _mm256_min_ps(a, b);
#else
  return a < b ? a : b;
#endif
}
OL_INLINE Vec Clamp(Vec value, float low, float high) {
  return Lesser(Splat(high), Greater(Splat(low), value));
}

// A NaN on either side wins.
OL_INLINE Vec Max(Vec a, Vec b) { return a != a ? a : Greater(a, b); }
OL_INLINE Vec Min(Vec a, Vec b) { return a != a ? a : Lesser(a, b); }

// Lane i gets lane i ^ kDistance.
template <int kDistance>
OL_INLINE Vec Swapped(Vec value) {
#if OL_LANES == 4
#define OL_EACH_LANE(f) f(0), f(1), f(2), f(3)
#elif OL_LANES == 8
#define OL_EACH_LANE(f) f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7)
#else
#define OL_EACH_LANE(f) \
  f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7), f(8), f(9), f(10), f(11), f(12), f(13), f(14), f(15)
#endif
#define OL_SWAPPED(i) (i ^ kDistance)
  return __builtin_shufflevector(value, value, OL_EACH_LANE(OL_SWAPPED));
}

// Combines all lanes, pairwise.
template <int kDistance = kLanes / 2, class Combine>
OL_INLINE float Across(Vec value, const Combine& combine) {
  value = combine(value, Swapped<kDistance>(value));
  if constexpr (kDistance == 1) {
    return value[0];
  } else {
    return Across<kDistance / 2>(value, combine);
  }
}
OL_INLINE float Sum(Vec value) {
  return Across(value, [](Vec a, Vec b) OL_LAMBDA { return a + b; });
}

// Transposes a square of kLanes rows in place, by swapping ever smaller off-diagonal blocks.
template <int kDistance = kLanes / 2>
OL_INLINE void TransposeSquare(Vec* rows) {
#define OL_UPPER(i) (i & kDistance ? kLanes + i - kDistance : i)
#define OL_LOWER(i) (i & kDistance ? kLanes + i : i + kDistance)
  OL_UNROLL for (int r = 0; r < kLanes; ++r) {
    if (r & kDistance) continue;
    const Vec a = rows[r], b = rows[r + kDistance];
    rows[r] = __builtin_shufflevector(a, b, OL_EACH_LANE(OL_UPPER));
    rows[r + kDistance] = __builtin_shufflevector(a, b, OL_EACH_LANE(OL_LOWER));
  }
  if constexpr (kDistance > 1) TransposeSquare<kDistance / 2>(rows);
}

}  // namespace onnx_light_cpu::OL_TARGET
