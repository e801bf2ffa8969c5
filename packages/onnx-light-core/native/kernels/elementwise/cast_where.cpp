// Cast and Where, whose inputs and outputs differ in type.
#include <onnx_light/map.h>

#include "../builtins.h"

namespace onnx_light::kernels {
namespace {

template <class To>
struct Convert {
  template <class From>
  To operator()(From value) const {
    constexpr bool kTruncates =
        std::is_floating_point_v<From> && std::is_integral_v<To> && !std::is_same_v<To, bool>;
    if constexpr (kTruncates && sizeof(To) < sizeof(int32_t)) {
      return static_cast<To>(Convert<int32_t>()(value));
    } else if constexpr (kTruncates) {
      // ONNX leaves values out of range open, but C++ makes them undefined. This is what x86 gives.
      constexpr To kLowest = std::numeric_limits<To>::min();
      const bool fits = value >= static_cast<From>(kLowest) && value < -static_cast<From>(kLowest);
      return fits ? static_cast<To>(value) : kLowest;
    } else {
      return static_cast<To>(value);
    }
  }
};

KernelBase* MakeCast(const KernelContext& context) {
  for (const char* name : {"saturate", "round_mode"}) context.Has(name);  // These concern float8 only.
  const auto to = static_cast<DataType>(context.Int("to", kUndefined));
  return WithType<float, double, int32_t, int64_t, int8_t, uint8_t, bool>(to, [&](auto result) {
    return MakeMap<Convert<decltype(result)>, float, double, int32_t, int64_t, int8_t, uint8_t, int16_t,
                   uint32_t, bool>(context);
  });
}

struct Select {
  template <class T>
  T operator()(bool condition, T if_true, T if_false) const {
    return condition ? if_true : if_false;
  }
};

KernelBase* MakeWhere(const KernelContext& context) {
  const DataType dtype = context.input_dtype(1);
  DeclineUnless(dtype != kUndefined && context.input_dtype(2) == dtype, "its branches must have one type");
  MapLoop loop = nullptr;
  WithElementOfSize(Api().element_size(dtype), [&](auto element) {
    loop = MapElements<Select, bool, decltype(element), decltype(element)>;
  });
  return new MapKernel(context, /*arity=*/3, dtype, loop);
}

}  // namespace

void AddCastWhereKernels(KernelList& list) {
  list.Add("Cast", MakeCast)
      .Opsets(6)
      .Dtypes({kFloat, kDouble, kInt32, kInt64, kInt8, kUint8, kInt16, kUint32, kBool})
      .Tunable({ParallelThreshold::Declare(kMapThreshold)},
               R"([{"inputs": [[16384]], "attributes": {"to": 11}},
          {"inputs": [[262144]], "attributes": {"to": 11}}])");
  TunableMap(list.Add("Where", MakeWhere).Dtypes({kBool}), /*arity=*/3);
}

}  // namespace onnx_light::kernels
