// Pairs of bfloat16 in the lanes of a vector, the first in the low half.
#pragma once

#include <onnx_light_cpu/simd/vec.h>

namespace onnx_light_cpu::OL_TARGET {

// Leaves the value, rounded to nearest even, in the high half of each lane. The low half means nothing.
OL_INLINE UVec RoundedToBfloat16(Vec value) {
  const UVec bits = (UVec)value;
  return value != value ? bits | 0x400000u : bits + 0x7FFFu + (bits >> 16 & 1);
}

OL_INLINE Vec Paired(Vec first, Vec second) {
  return (Vec)(RoundedToBfloat16(first) >> 16 | (RoundedToBfloat16(second) & 0xFFFF0000u));
}

// Adds both products of each lane to `sum`. Call it only if HasBfloat16(). It takes subnormals for zero.
OL_INLINE void AccumulatePairs(Vec& sum, UVec a, UVec b) {
#if defined(OL_AVX512)
  __asm__ volatile("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
  sum = Fma((Vec)(a << 16), (Vec)(b << 16), Fma((Vec)(a & 0xFFFF0000u), (Vec)(b & 0xFFFF0000u), sum));
#endif
}

}  // namespace onnx_light_cpu::OL_TARGET
