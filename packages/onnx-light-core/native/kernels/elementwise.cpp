// Arithmetic, comparisons and logic, mostly for the integers of shapes and masks.
#include <cmath>

#include "pointwise.h"

namespace onnx_light::kernels {
namespace {

// Integers wrap, which signed arithmetic does not promise.
template <class T>
using Wrapping =
    typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>, std::common_type<T>>::type;

template <class T>
struct Math {
  using U = Wrapping<T>;
  static T Add(T a, T b) { return static_cast<T>(U(a) + U(b)); }
  static T Sub(T a, T b) { return static_cast<T>(U(a) - U(b)); }
  static T Mul(T a, T b) { return static_cast<T>(U(a) * U(b)); }
  static T Neg(T a) { return std::is_integral_v<T> ? static_cast<T>(U(0) - U(a)) : -a; }
  static T Div(T a, T b) {
    if constexpr (std::is_integral_v<T>) {
      if (b == 0) Fail("integer division by zero");
      if (b == -1) return Neg(a);
    }
    return a / b;
  }
  static T Abs(T a) {
    if constexpr (std::is_integral_v<T>) return a < 0 ? Neg(a) : a;
    return static_cast<T>(std::fabs(a));
  }
  static T Min(T a, T b) { return a < b || a != a ? a : b; }
  static T Max(T a, T b) { return a > b || a != a ? a : b; }
  static uint8_t Equal(T a, T b) { return a == b; }
  static uint8_t Less(T a, T b) { return a < b; }
  static uint8_t LessOrEqual(T a, T b) { return a <= b; }
  static uint8_t Greater(T a, T b) { return a > b; }
  static uint8_t GreaterOrEqual(T a, T b) { return a >= b; }
};

// Any byte but 0 is true.
uint8_t Not(uint8_t a) { return !a; }
uint8_t And(uint8_t a, uint8_t b) { return (a != 0) & (b != 0); }
uint8_t Or(uint8_t a, uint8_t b) { return (a | b) != 0; }

struct Operation {
  const char* name;
  int arity;
  bool predicate;
  RowFunction row;
};

template <class T>
constexpr Operation kOperations[] = {
    {"Abs", 1, false, UnaryRow<T, T, Math<T>::Abs>},
    {"Neg", 1, false, UnaryRow<T, T, Math<T>::Neg>},
    {"Add", 2, false, BinaryRow<T, T, Math<T>::Add>},
    {"Sub", 2, false, BinaryRow<T, T, Math<T>::Sub>},
    {"Mul", 2, false, BinaryRow<T, T, Math<T>::Mul>},
    {"Div", 2, false, BinaryRow<T, T, Math<T>::Div>},
    {"Min", 2, false, BinaryRow<T, T, Math<T>::Min>},
    {"Max", 2, false, BinaryRow<T, T, Math<T>::Max>},
    {"Equal", 2, true, BinaryRow<T, uint8_t, Math<T>::Equal>},
    {"Less", 2, true, BinaryRow<T, uint8_t, Math<T>::Less>},
    {"LessOrEqual", 2, true, BinaryRow<T, uint8_t, Math<T>::LessOrEqual>},
    {"Greater", 2, true, BinaryRow<T, uint8_t, Math<T>::Greater>},
    {"GreaterOrEqual", 2, true, BinaryRow<T, uint8_t, Math<T>::GreaterOrEqual>},
};

constexpr Operation kLogic[] = {
    {"Not", 1, true, UnaryRow<uint8_t, uint8_t, Not>},
    {"And", 2, true, BinaryRow<uint8_t, uint8_t, And>},
    {"Or", 2, true, BinaryRow<uint8_t, uint8_t, Or>},
};

template <size_t kCount>
KernelBase* Find(const KernelContext& context, const Operation (&table)[kCount]) {
  const DataType dtype = context.input_dtype(0);
  for (const Operation& operation : table) {
    if (context.op_type() != operation.name) continue;
    DeclineUnless(operation.arity == 1 || context.input_dtype(1) == dtype, "its inputs must have one type");
    return new Pointwise(context, operation.arity, operation.predicate ? kBool : dtype, operation.row);
  }
  throw Declined("it has no loop for this element type");
}

KernelBase* Make(const KernelContext& context) {
  switch (context.input_dtype(0)) {
    case kFloat:
      return Find(context, kOperations<float>);
    case kDouble:
      return Find(context, kOperations<double>);
    case kInt32:
      return Find(context, kOperations<int32_t>);
    case kInt64:
      return Find(context, kOperations<int64_t>);
    default:
      DeclineUnless(context.input_dtype(0) == kBool, "it has no loop for this element type");
      return Find(context, kLogic);
  }
}

KernelEntry& Add(KernelList& list, const Operation& operation) {
  const char* unary = R"([{"inputs": [[16384]]}, {"inputs": [[65536]]}, {"inputs": [[262144]]}])";
  const char* binary = R"([{"inputs": [[16384], [16384]]}, {"inputs": [[65536], [65536]]},
                           {"inputs": [[262144], [262144]]}])";
  return list.Add(operation.name, Make)
      .Tunable({PointwiseThreshold()}, operation.arity == 1 ? unary : binary);
}

}  // namespace

void AddElementwiseKernels(KernelList& list) {
  for (const Operation& operation : kOperations<float>) {
    Add(list, operation).Dtypes({kFloat, kDouble, kInt32, kInt64});
  }
  for (const Operation& operation : kLogic) {
    Add(list, operation).Dtypes({kBool});
  }
}

}  // namespace onnx_light::kernels
