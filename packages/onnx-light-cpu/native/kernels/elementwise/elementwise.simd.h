// Element-wise operations on runs of floats.
#pragma once

#include "simd/target.h"

namespace onnx_light_cpu {

// Binary ones first. kOperationNames has the same order.
enum class Operation {
  kAdd,
  kSub,
  kMul,
  kDiv,
  kMin,
  kMax,
  kPow,
  kPRelu,
  kIdentity,
  kAbs,
  kNeg,
  kExp,
  kLog,
  kSqrt,
  kReciprocal,
  kErf,
  kTanh,
  kSigmoid,
  kSoftplus,
  kRelu,
  kLeakyRelu,
  kClip,
  kHardSigmoid,
  kHardSwish,
  kGelu,
  kGeluTanh,
  kSwish,
  kFloor,
  kCeil,
  kRound,
  kSin,
  kCos,
  kCount
};
constexpr const char* kOperationNames[] = {
    "Add",      "Sub",      "Mul",      "Div",   "Min",       "Max",   "Pow",         "PRelu",
    "Identity", "Abs",      "Neg",      "Exp",   "Log",       "Sqrt",  "Reciprocal",  "Erf",
    "Tanh",     "Sigmoid",  "Softplus", "Relu",  "LeakyRelu", "Clip",  "HardSigmoid", "HardSwish",
    "Gelu",     "GeluTanh", "Swish",    "Floor", "Ceil",      "Round", "Sin",         "Cos"};

// A unary operation with its attributes: ONNX's alpha and beta, or Clip's bounds.
struct Activation {
  Operation operation = Operation::kIdentity;
  float alpha = 0, beta = 0;
};

// An output may be the same memory as an input.
struct ElementwiseTable {
  void (*unary)(const Activation& activation, const float* x, float* y, int64_t count);
  // A step is 1, or 0 for an operand that repeats; they are not both 0 unless `count` is 1.
  void (*binary)(Operation operation, const float* a, int a_step, const float* b, int b_step, float* y,
                 int64_t count);
  // Copies past the caches; `fence` must follow before another thread reads it.
  void (*stream)(const float* from, float* to, int64_t count);
  void (*fence)();
  void (*negate)(const uint8_t* x, uint8_t* y, int64_t count);
  // Between float and IEEE half precision, rounding to nearest even.
  void (*widen)(const uint16_t* x, float* y, int64_t count);
  void (*narrow)(const float* x, uint16_t* y, int64_t count);
};

OL_SIMD_TABLE(ElementwiseTable, Elementwise)

}  // namespace onnx_light_cpu
