#include "kernels/conv/winograd.simd.h"

#include "kernels/conv/window.simd.h"

namespace onnx_light_cpu::OL_TARGET {
namespace {

// The polynomials are evaluated at 0, +-kA, +-kB and infinity. These points give about a quarter of the error
// of the usual 1 and 2, and all their powers here are exact floats.
constexpr float kA = 0.625f, kB = 1.5f, kA2 = kA * kA, kB2 = kB * kB;

OL_INLINE void WeightsToPoints(const Vec (&g)[3], Vec (&u)[6]) {
  const Vec even_a = Fma(g[2], kA2, g[0]), even_b = Fma(g[2], kB2, g[0]);
  constexpr float kScaleA = 1 / (2 * kA2 * (kA2 - kB2)), kScaleB = 1 / (2 * kB2 * (kB2 - kA2));
  u[0] = g[0] * (1 / (kA2 * kB2));
  u[1] = Fma(g[1], kA, even_a) * kScaleA;
  u[2] = Fma(g[1], -kA, even_a) * kScaleA;
  u[3] = Fma(g[1], kB, even_b) * kScaleB;
  u[4] = Fma(g[1], -kB, even_b) * kScaleB;
  u[5] = g[2];
}

OL_INLINE void InputToPoints(const Vec (&d)[6], Vec (&v)[6]) {
  const Vec even_a = Fma(d[2], -kB2, d[4]), odd_a = Fma(d[1], -kB2, d[3]);
  const Vec even_b = Fma(d[2], -kA2, d[4]), odd_b = Fma(d[1], -kA2, d[3]);
  v[0] = Fma(d[0], kA2 * kB2, Fma(d[2], -(kA2 + kB2), d[4]));
  v[1] = Fma(odd_a, kA, even_a);
  v[2] = Fma(odd_a, -kA, even_a);
  v[3] = Fma(odd_b, kB, even_b);
  v[4] = Fma(odd_b, -kB, even_b);
  v[5] = Fma(d[1], kA2 * kB2, Fma(d[3], -(kA2 + kB2), d[5]));
}

OL_INLINE void PointsToOutput(const Vec (&m)[6], Vec (&y)[4]) {
  const Vec even_a = m[1] + m[2], odd_a = m[1] - m[2], even_b = m[3] + m[4], odd_b = m[3] - m[4];
  y[0] = m[0] + even_a + even_b;
  y[1] = Fma(odd_a, kA, odd_b * kB);
  y[2] = Fma(even_a, kA2, even_b * kB2);
  y[3] = Fma(odd_a, kA2 * kA, Fma(odd_b, kB2 * kB, m[5]));
}

// Applies a transform down the columns of a square, then along its rows.
template <int kIn, int kOut, void (*kTransform)(const Vec (&)[kIn], Vec (&)[kOut]), class Read, class Write>
OL_INLINE void BothWays(const Read& read, const Write& write) {
  Vec half[kOut][kIn];
  for (int j = 0; j < kIn; ++j) {
    Vec column[kIn], result[kOut];
    OL_UNROLL for (int i = 0; i < kIn; ++i) column[i] = read(i * kIn + j);
    kTransform(column, result);
    OL_UNROLL for (int i = 0; i < kOut; ++i) half[i][j] = result[i];
  }
  for (int i = 0; i < kOut; ++i) {
    Vec result[kOut];
    kTransform(half[i], result);
    OL_UNROLL for (int j = 0; j < kOut; ++j) write(i * kOut + j, result[j]);
  }
}

void TransformWeights(const float* taps, int64_t tap_step, int64_t count, float* points, int64_t point_step) {
  ForChannels(count, [&](int64_t c, int64_t n) OL_LAMBDA {
    BothWays<3, 6, WeightsToPoints>([&](int i) OL_LAMBDA { return LoadUpTo(taps + i * tap_step + c, n); },
                                    [&](int i, Vec value)
                                        OL_LAMBDA { StoreUpTo(points + i * point_step + c, value, n); });
  });
}

void TransformInput(const float* const* pixels, int64_t channels, float* points, int64_t point_step) {
  ForChannels(channels, [&](int64_t c, int64_t n) OL_LAMBDA {
    BothWays<6, 6, InputToPoints>([&](int i) OL_LAMBDA { return LoadUpTo(pixels[i] + c, n); },
                                  [&](int i, Vec value)
                                      OL_LAMBDA { StoreUpTo(points + i * point_step + c, value, n); });
  });
}

void TransformOutput(const float* points, int64_t point_step, int64_t channels, float* const* pixels,
                     const float* bias, const float* addend, const float* y, bool relu) {
  const Vec floor = Splat(relu ? 0 : -kInfinity);
  ForChannels(channels, [&](int64_t c, int64_t n) OL_LAMBDA {
    const Vec offset = bias ? LoadUpTo(bias + c, n) : Vec{};
    BothWays<6, 4, PointsToOutput>([&](int i) OL_LAMBDA { return LoadUpTo(points + i * point_step + c, n); },
                                   [&](int i, Vec value) OL_LAMBDA {
                                     if (!pixels[i]) return;
                                     value += offset;
                                     if (addend) value += LoadUpTo(addend + (pixels[i] - y) + c, n);
                                     StoreUpTo(pixels[i] + c, Greater(floor, value), n);
                                   });
  });
}

void SquaredNorms(const float* x, int64_t count, int64_t channels, const float* shares, int32_t low_bits,
                  float* norms, float* inexact_norms) {
  for (int64_t i = 0; i < count; ++i, x += channels) {
    Vec squares = Splat(__FLT_MIN__);  // this keeps the sums from being subnormal, which would be slow
    IVec bits{};
    ForChannels(channels, [&](int64_t c, int64_t n) OL_LAMBDA {
      const Vec value = LoadUpTo(x + c, n);
      squares = Fma(value * LoadUpTo(shares + c, n), value, squares);
      bits |= (IVec)value;
    });
    norms[i] = Sum(squares);
    inexact_norms[i] = Sum(__builtin_convertvector(bits & low_bits, Vec)) != 0 ? norms[i] : 0;
  }
}

}  // namespace

extern const WinogradTable kWinogradLoops = {TransformWeights, TransformInput, TransformOutput, SquaredNorms};

}  // namespace onnx_light_cpu::OL_TARGET
