#include "kernels/elementwise/elementwise.simd.h"

#include "simd/half.h"
#include "simd/vec_math.h"

namespace onnx_light_cpu::OL_TARGET {
namespace {

// kWays vectors at a time, so that long chains of dependent instructions overlap. The tail goes through the
// same arithmetic, so a result does not depend on its position.
template <int kWays = 2, class Function>
OL_INLINE void Map(const float* x, float* y, int64_t count, const Function& function) {
  int64_t i = 0;
  for (; i + kWays * kLanes <= count; i += kWays * kLanes) {
    Vec values[kWays];
    OL_UNROLL for (int w = 0; w < kWays; ++w) values[w] = function(Load(x + i + w * kLanes));
    OL_UNROLL for (int w = 0; w < kWays; ++w) Store(y + i + w * kLanes, values[w]);
  }
  for (; i < count; i += kLanes) StoreUpTo(y + i, function(LoadUpTo(x + i, count - i)), count - i);
}

template <class Function>
OL_INLINE void Zip(const float* a, int a_step, const float* b, int b_step, float* y, int64_t count,
                   const Function& function) {
  if (b_step == 0)
    return Map(a, y, count, [&, other = Splat(*b)](Vec x) OL_LAMBDA { return function(x, other); });
  if (a_step == 0)
    return Map(b, y, count, [&, other = Splat(*a)](Vec x) OL_LAMBDA { return function(other, x); });
  int64_t i = 0;
#pragma GCC unroll 2
  for (; i + kLanes <= count; i += kLanes) Store(y + i, function(Load(a + i), Load(b + i)));
  if (i < count)
    StoreFirst(y + i, function(LoadFirst(a + i, count - i), LoadFirst(b + i, count - i)), count - i);
}

// To the nearest even. Floats from 2^23 on are whole already.
OL_INLINE Vec Round(Vec x) { return Abs(x) < 8388608.0f ? CopySign(Abs(x) + 8388608.0f - 8388608.0f, x) : x; }
OL_INLINE Vec Floor(Vec x) { return Round(x) > x ? Round(x) - 1.0f : Round(x); }

#define OL_OF_X(expression) [=](Vec x) OL_LAMBDA { return expression; }
#define OL_OF_AB(expression) [](Vec a, Vec b) OL_LAMBDA { return expression; }

void Unary(const Activation& activation, const float* in, float* y, int64_t count) {
  const float alpha = activation.alpha, beta = activation.beta;
  switch (activation.operation) {
    case Operation::kAbs:
      return Map<4>(in, y, count, OL_OF_X(Abs(x)));
    case Operation::kNeg:
      return Map(in, y, count, OL_OF_X(-x));
    case Operation::kExp:
      return Map(in, y, count, OL_OF_X(Exp(x)));
    case Operation::kLog:
      return Map(in, y, count, OL_OF_X(Log(x)));
    case Operation::kSqrt:
      return Map(in, y, count, OL_OF_X(Sqrt(x)));
    case Operation::kReciprocal:
      return Map(in, y, count, OL_OF_X(1.0f / x));
    case Operation::kErf:
      return Map(in, y, count, OL_OF_X(Erf(x)));
    case Operation::kTanh:
      return Map(in, y, count, OL_OF_X(Tanh(x)));
    case Operation::kSigmoid:
      return Map(in, y, count, OL_OF_X(Sigmoid(x)));
    case Operation::kSoftplus:
      return Map<1>(in, y, count, OL_OF_X(Softplus(x)));
    case Operation::kRelu:
      return Map<4>(in, y, count, OL_OF_X(Greater(Vec{}, x)));
    case Operation::kLeakyRelu:
      return Map(in, y, count, OL_OF_X(x < 0.0f ? x * alpha : x));
    case Operation::kClip:
      return Map(in, y, count, OL_OF_X(Clamp(x, alpha, beta)));
    case Operation::kHardSigmoid:
      return Map(in, y, count, OL_OF_X(Clamp(x * alpha + beta, 0, 1)));
    case Operation::kHardSwish:
      return Map(in, y, count, OL_OF_X(x * Clamp(x * (1.0f / 6) + 0.5f, 0, 1)));
    case Operation::kGelu:
      return Map(in, y, count, OL_OF_X(Gelu(x)));
    case Operation::kGeluTanh:
      return Map(in, y, count, OL_OF_X(GeluTanh(x)));
    case Operation::kSwish:
      return Map(in, y, count, OL_OF_X(x * Sigmoid(x * alpha)));
    case Operation::kFloor:
      return Map(in, y, count, OL_OF_X(Floor(x)));
    case Operation::kCeil:
      return Map(in, y, count, OL_OF_X(-Floor(-x)));
    case Operation::kRound:
      return Map(in, y, count, OL_OF_X(Round(x)));
    case Operation::kSin:
      for (int64_t i = 0; i < count; ++i) y[i] = __builtin_sinf(in[i]);
      return;
    case Operation::kCos:
      for (int64_t i = 0; i < count; ++i) y[i] = __builtin_cosf(in[i]);
      return;
    default:
      if (in != y) __builtin_memcpy(y, in, count * sizeof(float));
  }
}

void Pow(const float* a, int a_step, const float* b, int b_step, float* y, int64_t count) {
  if (b_step == 0 && *b == 2) return Map(a, y, count, OL_OF_X(x * x));
  if (b_step == 0 && *b == 3) return Map(a, y, count, OL_OF_X(x * x * x));
  const float base = *a, power = *b;  // the output may be where they are
  for (int64_t i = 0; i < count; ++i) y[i] = __builtin_powf(a_step ? a[i] : base, b_step ? b[i] : power);
}

void Binary(Operation operation, const float* p, int p_step, const float* q, int q_step, float* y,
            int64_t count) {
  switch (operation) {
    case Operation::kAdd:
      return Zip(p, p_step, q, q_step, y, count, OL_OF_AB(a + b));
    case Operation::kSub:
      return Zip(p, p_step, q, q_step, y, count, OL_OF_AB(a - b));
    case Operation::kMul:
      return Zip(p, p_step, q, q_step, y, count, OL_OF_AB(a * b));
    case Operation::kDiv:
      return Zip(p, p_step, q, q_step, y, count, OL_OF_AB(a / b));
    case Operation::kMin:
      return Zip(p, p_step, q, q_step, y, count, OL_OF_AB(Min(a, b)));
    case Operation::kMax:
      return Zip(p, p_step, q, q_step, y, count, OL_OF_AB(Max(a, b)));
    case Operation::kPRelu:
      return Zip(p, p_step, q, q_step, y, count, OL_OF_AB(a < 0.0f ? a * b : a));
    default:
      return Pow(p, p_step, q, q_step, y, count);
  }
}

void StreamCopy(const float* from, float* to, int64_t count) {
  int64_t i = 0;
  for (; i < count && reinterpret_cast<uintptr_t>(to + i) % sizeof(Vec) != 0; ++i) to[i] = from[i];
  for (; i + kLanes <= count; i += kLanes) Stream(to + i, Load(from + i));
  for (; i < count; ++i) to[i] = from[i];
}

void Fence() { StreamFence(); }

void Negate(const uint8_t* x, uint8_t* y, int64_t count) {
  for (int64_t i = 0; i < count; ++i) y[i] = x[i] == 0;
}

void Widen(const uint16_t* x, float* y, int64_t count) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) Store(y + i, LoadHalves(x + i));
  if (i == count) return;
  uint16_t rest[kLanes] = {};
  __builtin_memcpy(rest, x + i, (count - i) * sizeof *x);
  StoreFirst(y + i, LoadHalves(rest), count - i);
}

void Narrow(const float* x, uint16_t* y, int64_t count) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) StoreHalves(y + i, Load(x + i));
  if (i == count) return;
  uint16_t rest[kLanes];
  StoreHalves(rest, LoadFirst(x + i, count - i));
  __builtin_memcpy(y + i, rest, (count - i) * sizeof *y);
}

}  // namespace

extern const ElementwiseTable kElementwise = {Unary, Binary, StreamCopy, Fence, Negate, Widen, Narrow};

}  // namespace onnx_light_cpu::OL_TARGET
