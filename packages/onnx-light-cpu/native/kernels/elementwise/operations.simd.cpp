// To add a unary operator, write its function of a vector and give it a line in kTable. From that it gets its
// kernel, its place in chains and in the products' epilogues, and its entry in Python's `_cpu.operations()`.
#include "kernels/elementwise/operations.simd.h"

#include <type_traits>

#include <onnx_light_cpu/simd/loops.h>
#include <onnx_light_cpu/simd/vec_math.h>
#include "simd/half.h"

namespace onnx_light_cpu::OL_TARGET {
namespace {

// A unary function takes its attributes, if it has any, after the vector. simd/vec_math.h has more of them.
OL_INLINE Vec Identity(Vec x) { return x; }
OL_INLINE Vec Neg(Vec x) { return -x; }
OL_INLINE Vec Reciprocal(Vec x) { return 1.0f / x; }
OL_INLINE Vec Relu(Vec x) { return Greater(Vec{}, x); }
OL_INLINE Vec LeakyRelu(Vec x, float alpha) { return x < 0.0f ? x * alpha : x; }
OL_INLINE Vec HardSigmoid(Vec x, float alpha, float beta) { return Clamp(x * alpha + beta, 0, 1); }
OL_INLINE Vec HardSwish(Vec x) { return x * HardSigmoid(x, 1.0f / 6, 0.5f); }
OL_INLINE Vec Swish(Vec x, float alpha) { return x * Sigmoid(x * alpha); }
OL_INLINE Vec Mish(Vec x) { return x * Tanh(Softplus(x)); }
OL_INLINE Vec Elu(Vec x, float alpha) { return x < 0.0f ? ExpMinusOne(x) * alpha : x; }
OL_INLINE Vec Selu(Vec x, float alpha, float gamma) { return Elu(x, alpha) * gamma; }
OL_INLINE Vec Celu(Vec x, float alpha) { return x < 0.0f ? ExpMinusOne(x / alpha) * alpha : x; }
OL_INLINE Vec Softsign(Vec x) { return x / (Abs(x) + 1.0f); }
OL_INLINE Vec ThresholdedRelu(Vec x, float alpha) { return x > alpha ? x : Vec{}; }
OL_INLINE Vec Shrink(Vec x, float bias, float bound) {
  return x < -bound ? x + bias : x > bound ? x - bias : Vec{};
}
OL_INLINE Vec Sign(Vec x) { return x > 0.0f ? Splat(1) : x < 0.0f ? Splat(-1) : x + 0.0f; }
// This is HardSwish as Paddle spells it, with the scale and shift that often follow it there.
OL_INLINE Vec AffineHardSwish(Vec x, float scale, float shift) {
  return Fma(x * Clamp(x + 3.0f, 0, 6) / 6.0f, scale, shift);
}

// Rounds to the nearest even. Floats from 2^23 on have no fraction, so adding that number drops it.
OL_INLINE Vec Round(Vec x) { return Abs(x) < 0x1p23f ? CopySign(Abs(x) + 0x1p23f - 0x1p23f, x) : x; }
OL_INLINE Vec Floor(Vec x) { return Round(x) > x ? Round(x) - 1.0f : Round(x); }
OL_INLINE Vec Ceil(Vec x) { return -Floor(-x); }

OL_INLINE float Sin(float x) { return __builtin_sinf(x); }
OL_INLINE float Cos(float x) { return __builtin_cosf(x); }
OL_INLINE float Tan(float x) { return __builtin_tanf(x); }
OL_INLINE float Asin(float x) { return __builtin_asinf(x); }
OL_INLINE float Acos(float x) { return __builtin_acosf(x); }
OL_INLINE float Atan(float x) { return __builtin_atanf(x); }
OL_INLINE float Sinh(float x) { return __builtin_sinhf(x); }
OL_INLINE float Cosh(float x) { return __builtin_coshf(x); }
OL_INLINE float Asinh(float x) { return __builtin_asinhf(x); }
OL_INLINE float Acosh(float x) { return __builtin_acoshf(x); }
OL_INLINE float Atanh(float x) { return __builtin_atanhf(x); }
OL_INLINE float Log1p(float x) { return __builtin_log1pf(x); }

OL_INLINE Vec Add(Vec a, Vec b) { return a + b; }
OL_INLINE Vec Sub(Vec a, Vec b) { return a - b; }
OL_INLINE Vec Mul(Vec a, Vec b) { return a * b; }
OL_INLINE Vec Div(Vec a, Vec b) { return a / b; }
OL_INLINE Vec PRelu(Vec x, Vec slope) { return x < 0.0f ? x * slope : x; }

// A boolean is the float 0 or 1.
OL_INLINE Vec Boolean(IVec mask) { return (Vec)(mask & (IVec)Splat(1)); }
OL_INLINE Vec IsEqual(Vec a, Vec b) { return Boolean(a == b); }
OL_INLINE Vec IsLess(Vec a, Vec b) { return Boolean(a < b); }
OL_INLINE Vec IsLessOrEqual(Vec a, Vec b) { return Boolean(a <= b); }
OL_INLINE Vec IsGreater(Vec a, Vec b) { return Boolean(a > b); }
OL_INLINE Vec IsGreaterOrEqual(Vec a, Vec b) { return Boolean(a >= b); }
OL_INLINE Vec Differs(Vec a, Vec b) { return Boolean(a != b); }
OL_INLINE Vec IsZero(Vec x) { return Boolean(x == 0.0f); }
OL_INLINE Vec IsNotZero(Vec x) { return Boolean(x != 0.0f); }

OL_INLINE Vec RoundToHalf(Vec x) {
  uint16_t halves[kLanes];
  StoreHalves(halves, x);
  return LoadHalves(halves);
}

template <auto kFunction, int kUnroll>
void UnaryLoopOf(const float* x, float* y, int64_t count, [[maybe_unused]] float alpha,
                 [[maybe_unused]] float beta) {
  using Function = decltype(kFunction);
  if constexpr (std::is_same_v<Function, float (*)(float)>) {
    for (int64_t i = 0; i < count; ++i) y[i] = kFunction(x[i]);
  } else if constexpr (std::is_same_v<Function, Vec (*)(Vec)>) {
    Map<kUnroll>(x, y, count, [](Vec value) OL_LAMBDA { return kFunction(value); });
  } else if constexpr (std::is_same_v<Function, Vec (*)(Vec, float)>) {
    Map<kUnroll>(x, y, count, [=](Vec value) OL_LAMBDA { return kFunction(value, alpha); });
  } else {
    Map<kUnroll>(x, y, count, [=](Vec value) OL_LAMBDA { return kFunction(value, alpha, beta); });
  }
}

template <Vec (*kFunction)(Vec, Vec)>
void BinaryLoopOf(const float* a, int a_step, const float* b, int b_step, float* y, int64_t count) {
  if (b_step == 0) {
    Map(a, y, count, [right = Splat(*b)](Vec left) OL_LAMBDA { return kFunction(left, right); });
  } else if (a_step == 0) {
    Map(b, y, count, [left = Splat(*a)](Vec right) OL_LAMBDA { return kFunction(left, right); });
  } else {
    Zip(a, b, y, count, [](Vec left, Vec right) OL_LAMBDA { return kFunction(left, right); });
  }
}

void PowLoop(const float* a, int a_step, const float* b, int b_step, float* y, int64_t count) {
  const float base = *a, power = *b;  // These are read first, since the output may overwrite them.
  if (b_step == 0 && power == 2) return Map(a, y, count, [](Vec x) OL_LAMBDA { return x * x; });
  if (b_step == 0 && power == 3) return Map(a, y, count, [](Vec x) OL_LAMBDA { return x * x * x; });
  for (int64_t i = 0; i < count; ++i) y[i] = __builtin_powf(a_step ? a[i] : base, b_step ? b[i] : power);
}

void WhereLoop(const float* condition, int condition_step, const float* yes, int yes_step, const float* no,
               int no_step, float* y, int64_t count) {
  // These are read first, since the output may overwrite them.
  const Vec first_condition = Splat(*condition), first_yes = Splat(*yes), first_no = Splat(*no);
  Generate(y, count, [=](int64_t i, int64_t n) OL_LAMBDA {
    const Vec chosen = condition_step ? LoadUpTo(condition + i, n) : first_condition;
    const Vec if_true = yes_step ? LoadUpTo(yes + i, n) : first_yes;
    const Vec if_false = no_step ? LoadUpTo(no + i, n) : first_no;
    return chosen != 0.0f ? if_true : if_false;
  });
}

// A function of one instruction gains from a kUnroll of 4, and one that needs many registers from 1.
template <auto kFunction, int kUnroll = 2>
constexpr Operation Unary(const char* name, Operation::Role role, Operation::Attribute alpha = {},
                          Operation::Attribute beta = {}) {
  return {name, role, /*arity=*/1, {alpha, beta}, UnaryLoopOf<kFunction, kUnroll>, nullptr, nullptr};
}
constexpr Operation Binary(const char* name, Operation::Role role, BinaryLoop loop) {
  return {name, role, /*arity=*/2, {}, nullptr, loop, nullptr};
}
template <Vec (*kFunction)(Vec, Vec)>
constexpr Operation Binary(const char* name, Operation::Role role) {
  return Binary(name, role, BinaryLoopOf<kFunction>);
}

constexpr auto kCheap = Operation::kCheap, kCostly = Operation::kCostly, kInternal = Operation::kInternal;

constexpr Operation kTable[] = {
    Unary<Abs, 4>("Abs", kCheap),
    Unary<Neg>("Neg", kCheap),
    Unary<Relu, 4>("Relu", kCheap),
    Unary<LeakyRelu>("LeakyRelu", kCheap, {"alpha", 0.01f}),
    Unary<HardSigmoid>("HardSigmoid", kCheap, {"alpha", 0.2f}, {"beta", 0.5f}),
    Unary<HardSwish>("HardSwish", kCheap),
    Unary<ThresholdedRelu>("ThresholdedRelu", kCheap, {"alpha", 1}),
    Unary<Shrink>("Shrink", kCheap, {"bias", 0}, {"lambd", 0.5f}),
    Unary<Sign>("Sign", kCheap),
    Unary<Floor>("Floor", kCheap),
    Unary<Ceil>("Ceil", kCheap),
    Unary<Round>("Round", kCheap),
    Unary<Exp>("Exp", kCostly),
    Unary<Log>("Log", kCostly),
    Unary<Sqrt>("Sqrt", kCostly),
    Unary<Reciprocal>("Reciprocal", kCostly),
    Unary<Erf>("Erf", kCostly),
    Unary<Tanh>("Tanh", kCostly),
    Unary<Sigmoid>("Sigmoid", kCostly),
    Unary<Softplus, 1>("Softplus", kCostly),
    Unary<Gelu>("Gelu", kCostly),
    Unary<Swish>("Swish", kCostly, {"alpha", 1}),
    Unary<Mish, 1>("Mish", kCostly),
    Unary<Elu, 1>("Elu", kCostly, {"alpha", 1}),
    Unary<Selu, 1>("Selu", kCostly, {"alpha", 1.67326319f}, {"gamma", 1.05070102f}),
    Unary<Celu, 1>("Celu", kCostly, {"alpha", 1}),
    Unary<Softsign>("Softsign", kCostly),
    Unary<ExpMinusOne, 1>("Expm1", kCostly),
    Unary<Sin>("Sin", kCostly),
    Unary<Cos>("Cos", kCostly),
    Unary<Tan>("Tan", kCostly),
    Unary<Asin>("Asin", kCostly),
    Unary<Acos>("Acos", kCostly),
    Unary<Atan>("Atan", kCostly),
    Unary<Sinh>("Sinh", kCostly),
    Unary<Cosh>("Cosh", kCostly),
    Unary<Asinh>("Asinh", kCostly),
    Unary<Acosh>("Acosh", kCostly),
    Unary<Atanh>("Atanh", kCostly),
    Unary<Log1p>("Log1p", kCostly),

    Binary<Add>("Add", kCheap),
    Binary<Sub>("Sub", kCheap),
    Binary<Mul>("Mul", kCheap),
    Binary<Div>("Div", kCheap),
    Binary<Min>("Min", kCheap),
    Binary<Max>("Max", kCheap),
    Binary<PRelu>("PRelu", kCheap),
    Binary("Pow", kCheap, PowLoop),

    Unary<Identity>("Identity", kInternal),
    Unary<Clamp>("Clip", kInternal),  // Alpha and beta are the bounds.
    Unary<GeluTanh>("GeluTanh", kInternal),
    Unary<AffineHardSwish>("AffineHardSwish", kInternal, {"alpha", 1}, {"beta", 0}),
    Unary<IsNotZero>("CastToBool", kInternal),
    Unary<RoundToHalf>("CastToFloat16", kInternal),
    Binary<IsEqual>("Equal", kInternal),
    Binary<IsLess>("Less", kInternal),
    Binary<IsLessOrEqual>("LessOrEqual", kInternal),
    Binary<IsGreater>("Greater", kInternal),
    Binary<IsGreaterOrEqual>("GreaterOrEqual", kInternal),
    Unary<IsZero>("Not", kInternal),
    Binary<Mul>("And", kInternal),
    Binary<Max>("Or", kInternal),
    Binary<Differs>("Xor", kInternal),
    {"Where", kInternal, /*arity=*/3, {}, nullptr, nullptr, WhereLoop},
};

}  // namespace

extern const OperationsTable kOperations = {kTable, kTable + sizeof kTable / sizeof *kTable};

}  // namespace onnx_light_cpu::OL_TARGET
