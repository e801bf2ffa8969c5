// Comparisons, tests, and operations on booleans and bits.
#include <onnx_light/map.h>

#include <cmath>
#include <functional>

#include "../builtins.h"

namespace onnx_light::kernels {
namespace {

// C++ widens small integers before it computes. This narrows the result again.
template <class Operator>
struct OnBits {
  template <class T>
  T operator()(T a, T b) const {
    return static_cast<T>(Operator()(a, b));
  }
};

struct Complement {
  template <class T>
  T operator()(T a) const {
    return static_cast<T>(~a);
  }
};

template <bool kLeft>
struct Shift {
  template <class T>
  T operator()(T a, T count) const {
    if (count >= 8 * sizeof(T)) return 0;
    return static_cast<T>(kLeft ? uint64_t{a} << count : a >> count);
  }
};

KernelBase* MakeBitShift(const KernelContext& context) {
  const std::string direction = context.String("direction", "");
  if (direction == "LEFT") return MakeMap<Shift<true>, uint8_t, uint32_t, uint64_t>(context);
  DeclineUnless(direction == "RIGHT", "the direction is unknown");
  return MakeMap<Shift<false>, uint8_t, uint32_t, uint64_t>(context);
}

struct IsNaN {
  template <class T>
  bool operator()(T a) const {
    return a != a;
  }
};

template <bool kNegative, bool kPositive>
struct IsInf {
  template <class T>
  bool operator()(T a) const {
    return std::isinf(a) && (a < 0 ? kNegative : kPositive);
  }
};

KernelBase* MakeIsInf(const KernelContext& context) {
  const bool negative = context.Int("detect_negative", 1), positive = context.Int("detect_positive", 1);
  if (negative && positive) return MakeMap<IsInf<true, true>, float, double>(context);
  if (negative) return MakeMap<IsInf<true, false>, float, double>(context);
  if (positive) return MakeMap<IsInf<false, true>, float, double>(context);
  return MakeMap<IsInf<false, false>, float, double>(context);
}

template <class Function>
void AddComparison(KernelList& list, const char* op_type) {
  AddMap<Function, float, double, int32_t, int64_t, uint8_t>(list, op_type);
}

template <class Function>
void AddBitwise(KernelList& list, const char* op_type) {
  AddMap<Function, int32_t, int64_t, uint8_t>(list, op_type);
}

}  // namespace

void AddLogicKernels(KernelList& list) {
  AddMap<std::equal_to<>, float, double, int32_t, int64_t, uint8_t, bool>(list, "Equal");
  AddComparison<std::less<>>(list, "Less");
  AddComparison<std::less_equal<>>(list, "LessOrEqual");
  AddComparison<std::greater<>>(list, "Greater");
  AddComparison<std::greater_equal<>>(list, "GreaterOrEqual");
  const KernelEntry& is_nan = AddMap<IsNaN, float, double>(list, "IsNaN");
  list.Add("IsInf", MakeIsInf).Dtypes({kFloat, kDouble}).TunedLike(is_nan);
  AddMap<std::logical_not<bool>, bool>(list, "Not");
  const KernelEntry& conjunction = AddMap<std::bit_and<bool>, bool>(list, "And");
  AddMap<std::bit_or<bool>, bool>(list, "Or");
  AddMap<std::not_equal_to<bool>, bool>(list, "Xor").Opsets(7);
  AddBitwise<OnBits<std::bit_and<>>>(list, "BitwiseAnd");
  AddBitwise<OnBits<std::bit_or<>>>(list, "BitwiseOr");
  AddBitwise<OnBits<std::bit_xor<>>>(list, "BitwiseXor");
  AddBitwise<Complement>(list, "BitwiseNot");
  list.Add("BitShift", MakeBitShift).Dtypes({kUint8, kUint32, kUint64}).TunedLike(conjunction);
}

}  // namespace onnx_light::kernels
