// The squared norms of a tile's rows, chunk by chunk, which decide whether short sums fit. See SquaredNorm.
#pragma once

#include "gemm/int8/int8.simd.h"
#include "simd/int8_vec.h"

namespace onnx_light_cpu::OL_TARGET {

#if defined(OL_AVX2) || defined(OL_AVX512)
// `squares(r)` gives a row's sums by step and half. They are added by half, and the largest is the result.
template <class Squares>
OL_INLINE SquaredNorm LargestHalf(const Squares& squares) {
  static_assert(kInt8TileRows == 6 && kChunkDepth == 32);
  const auto two = [&](int r) OL_LAMBDA {
    const __m256i a = squares(r), b = squares(r + 1);
    return _mm256_adds_epu16(_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
  };
  const auto four = [](__m256i a, __m256i b) OL_LAMBDA {
    const __m256i both = _mm256_adds_epu16(_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b));
    return _mm_adds_epu16(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1));
  };
  const __m256i last = two(4);
  const __m128i largest = _mm_max_epu16(four(two(0), two(2)), four(last, last));
  return static_cast<SquaredNorm>(~_mm_cvtsi128_si32(_mm_minpos_epu16(~largest)));
}

// Returns the end of what it wrote.
template <bool kHasOffset>
SquaredNorm* TileNorms(const uint8_t* const* rows, int64_t length, int32_t offset, SquaredNorm* norms) {
  const __m256i middle = _mm256_set1_epi8(static_cast<char>(offset)), zero = _mm256_setzero_si256();
  const auto squares = [&](__m256i bytes) OL_LAMBDA {
    if (kHasOffset) bytes = _mm256_subs_epu8(bytes, middle) | _mm256_subs_epu8(middle, bytes);
    return _mm256_maddubs_epi16(bytes, _mm256_avg_epu8(_mm256_avg_epu8(bytes, zero), zero));  // rounds up
  };
  int64_t k = 0;
  for (; k + kChunkDepth <= length; k += kChunkDepth)
    *norms++ = LargestHalf([&](int r) OL_LAMBDA { return squares(Read<__m256i>(rows[r] + k)); });
  if (k == length) return norms;
  const __m256i inside = _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(length - k)),
                                            _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28));
  *norms = LargestHalf([&](int r) OL_LAMBDA {
    return squares(_mm256_maskload_epi32(reinterpret_cast<const int*>(rows[r] + k), inside)) & inside;
  });
  return norms + 1;
}
#else
template <bool kHasOffset>
SquaredNorm* TileNorms(const uint8_t* const* rows, int64_t length, int32_t offset, SquaredNorm* norms) {
  for (int64_t first = 0; first < length; first += kChunkDepth) {
    int32_t largest = 0;
    for (int r = 0; r < kInt8TileRows; ++r) {
      int32_t halves[2] = {};
      for (int64_t k = first; k < Least(length, first + kChunkDepth); ++k)
        halves[k / 2 % 2] += (rows[r][k] - offset) * (rows[r][k] - offset);
      for (const int32_t half : halves) largest = half > largest ? half : largest;
    }
    *norms++ = static_cast<SquaredNorm>(Least((largest + 3) / 4, UINT16_MAX));
  }
  return norms;
}
#endif

}  // namespace onnx_light_cpu::OL_TARGET
