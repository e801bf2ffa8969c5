// Elementary functions, lane by lane. The coefficients are minimax fits on the stated intervals, and
// test_vector_math.py holds each function to the error given here. NaN always gives NaN.
#pragma once

#include <onnx_light_cpu/simd/vec.h>

namespace onnx_light_cpu::OL_TARGET {

// The highest power's coefficient comes first.
template <class... Rest>
OL_INLINE Vec Polynomial(Vec x, float first, Rest... rest) {
  Vec sum = Splat(first);
  ((sum = Fma(sum, x, rest)), ...);
  return sum;
}

// Adding this rounds to an integer, which then stands in the low bits.
constexpr float kRounder = 0x1.8p23f;

// Returns e^x / 2^n, and leaves n = round(x / ln 2) in the low bits of `rounded`. The polynomial is fitted on
// |r| <= ln 2 / 2.
OL_INLINE Vec ReducedExp(Vec x, Vec& rounded) {
  rounded = Fma(x, 1.44269504f, kRounder + 127);
  const Vec n = rounded - (kRounder + 127);
  // The first part of ln 2 is short, so its product is exact even without FMA.
  const Vec r = Fma(n, -1.42860677e-6f, Fma(n, -0.693145752f, x));
  return Polynomial(r, 0.0013814602f, 0.00836871521f, 0.0416683879f, 0.166665206f, 0.499999934f, 1.0f, 1.0f);
}

// The error is within 2 units in the last place, subnormal results included.
OL_INLINE Vec Exp(Vec x) {
  Vec rounded;
  const Vec reduced = ReducedExp(Clamp(x, -104.5f, 89.0f), rounded);
  // 2^n is applied in two factors, since it need not be a normal float itself.
  const UVec exponents = (UVec)rounded - (UVec)Splat(kRounder) + 127, half = exponents >> 1;
  return reduced * (Vec)(half << 23) * (Vec)((exponents - half) << 23);
}

// The relative error is within 6e-7. Near 0 it sums the series, since subtracting 1 would lose the digits.
OL_INLINE Vec ExpMinusOne(Vec x) {
  const Vec series = Polynomial(x, 1 / 5040.0f, 1 / 720.0f, 1 / 120.0f, 1 / 24.0f, 1 / 6.0f, 0.5f, 1.0f);
  return Abs(x) < 0.35f ? x * series : Exp(x) - 1.0f;
}

// This takes x <= 0, as in Softmax. Results below 2e-38 are 0, because subnormals would slow whatever
// multiplies them.
OL_INLINE Vec ExpOfNegative(Vec x) {
  Vec rounded;
  const Vec reduced = ReducedExp(x, rounded);
  return x < -86.9f ? Vec{} : reduced * (Vec)((UVec)rounded << 23);
}

// The error is within 2 units in the last place. The fit is for mantissas from 1/sqrt(2) to sqrt(2).
OL_INLINE Vec Log(Vec x) {
  constexpr uint32_t kSqrtHalfBits = 0x3F3504F3u;
  const IVec subnormal = x < __FLT_MIN__;
  const UVec bits = (UVec)(subnormal ? x * 0x1p23f : x) - kSqrtHalfBits;
  const Vec exponent = __builtin_convertvector(((IVec)bits >> 23) + (subnormal & -23), Vec);
  const Vec f = (Vec)((bits & 0x007FFFFFu) + kSqrtHalfBits) - 1.0f;
  const Vec tail = Polynomial(f, 0.0873493268f, -0.143076457f, 0.149179974f, -0.16570494f, 0.199620688f,
                              -0.250017557f, 0.333339503f, -0.499999916f);
  const Vec result = Fma(exponent, 0.693147182f, Fma(f * f, tail, f));
  const Vec special = x == 0.0f ? Splat(-kInfinity) : x < 0.0f ? Splat(__builtin_nanf("")) : x;
  return ((x > 0.0f) & (x < kInfinity)) ? result : special;
}

// The relative error is within 5e-7, and the result is exactly 1 or -1 from |x| = 3.92 on.
OL_INLINE Vec Erf(Vec x) {
  const Vec t = x * x;
  const Vec p =
      Polynomial(t, 1.82021435e-6f * 1.12837917f, 0.000251987576f * 1.12837917f, 0.0033169486f * 1.12837917f,
                 0.0466856447f * 1.12837917f, 0.168275073f * 1.12837917f, 1.12837917f);
  const Vec q =
      Polynomial(t, 3.81022757e-5f, 0.00115691603f, 0.0149238777f, 0.113890779f, 0.501608015f, 1.0f);
  return t >= 3.92f * 3.92f ? CopySign(Splat(1), x) : Clamp(x * p / q, -1, 1);
}

// The relative error is within 5e-7, and the result is exactly 1 or -1 from |x| = 9.02 on.
OL_INLINE Vec Tanh(Vec x) {
  const Vec t = x * x;
  const Vec p = Polynomial(t, 1.33840539e-8f, 2.06356488e-5f, 0.00349744717f, 0.133826785f, 1.0f);
  const Vec q = Polynomial(t, 7.79015115e-7f, 0.00032885001f, 0.0258843211f, 0.467159997f, 1.0f);
  return t >= 9.02f * 9.02f ? CopySign(Splat(1), x) : Clamp(x * p / q, -1, 1);
}

// The relative error is within 4e-7, down to results of 2e-38.
OL_INLINE Vec Sigmoid(Vec x) {
  const Vec small = ExpOfNegative(-Abs(x));
  return (x < 0.0f ? small : Splat(1)) / (small + 1.0f);
}

// Returns log(1 + x) for x >= 0. The quotient undoes the rounding of the sum.
OL_INLINE Vec LogOnePlus(Vec x) {
  const Vec sum = x + 1.0f;
  return sum == 1.0f ? x : Log(sum) * (x / (sum - 1.0f));
}

// The relative error is within 6e-7.
OL_INLINE Vec Softplus(Vec x) { return Greater(Vec{}, x) + LogOnePlus(Exp(-Abs(x))); }

// The error of both is within 3e-7 |x|.
OL_INLINE Vec Gelu(Vec x) { return x * Fma(Erf(x * 0.707106781f), 0.5f, 0.5f); }
OL_INLINE Vec GeluTanh(Vec x) { return x * Sigmoid(x * Fma(x * x, 0.0713548163f, 1.59576912f)); }

}  // namespace onnx_light_cpu::OL_TARGET
