// Cast and Where.
#include <onnx_light/strided.h>

#include "pointwise.h"

namespace onnx_light::kernels {
namespace {

template <class From, class To>
To Convert(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> && !std::is_same_v<To, bool>) {
    // ONNX leaves values out of range open, but C++ makes them undefined. This is what x86 gives.
    using Wide = std::conditional_t<sizeof(To) == 8, int64_t, int32_t>;
    constexpr Wide lowest = std::numeric_limits<Wide>::min();
    const bool fits = value >= static_cast<From>(lowest) && value < -static_cast<From>(lowest);
    return static_cast<To>(fits ? static_cast<Wide>(value) : lowest);
  } else {
    return static_cast<To>(value);
  }
}

template <class To>
To ConvertBool(uint8_t value) {
  return static_cast<To>(value != 0);
}

template <class To>
RowFunction CastTo(DataType from) {
  switch (from) {
    case kFloat:
      return UnaryRow<float, To, Convert<float, To>>;
    case kDouble:
      return UnaryRow<double, To, Convert<double, To>>;
    case kInt32:
      return UnaryRow<int32_t, To, Convert<int32_t, To>>;
    case kInt64:
      return UnaryRow<int64_t, To, Convert<int64_t, To>>;
    case kUint8:
      return UnaryRow<uint8_t, To, Convert<uint8_t, To>>;
    case kBool:
      return UnaryRow<uint8_t, To, ConvertBool<To>>;
    default:
      return nullptr;
  }
}

KernelBase* MakeCast(const KernelContext& context) {
  for (const char* name : {"saturate", "round_mode"}) context.Has(name);  // they concern float8 only
  const DataType from = context.input_dtype(0);
  const int64_t to = context.Int("to", 0);
  const RowFunction row = to == kFloat    ? CastTo<float>(from)
                          : to == kDouble ? CastTo<double>(from)
                          : to == kInt32  ? CastTo<int32_t>(from)
                          : to == kInt64  ? CastTo<int64_t>(from)
                          : to == kBool   ? CastTo<bool>(from)
                                          : nullptr;
  return new Pointwise(context, 1, static_cast<DataType>(row ? to : 0), row);
}

template <class T>
void WhereRow(const void* const* inputs, const int64_t* steps, void* output, int64_t count) {
  const auto* condition = static_cast<const uint8_t*>(inputs[0]);
  const T *yes = static_cast<const T*>(inputs[1]), *no = static_cast<const T*>(inputs[2]);
  for (int64_t i = 0; i < count; ++i) {
    const T a = yes[i * steps[1]], b = no[i * steps[2]];
    static_cast<T*>(output)[i] = condition[i * steps[0]] ? a : b;
  }
}

KernelBase* MakeWhere(const KernelContext& context) {
  const DataType dtype = context.input_dtype(1);
  DeclineUnless(dtype != kUndefined && context.input_dtype(2) == dtype, "its branches must have one type");
  RowFunction row = nullptr;
  WithElementOfSize(Api().element_size(dtype), [&](auto element) { row = WhereRow<decltype(element)>; });
  return new Pointwise(context, 3, dtype, row);
}

}  // namespace

void AddSelectionKernels(KernelList& list) {
  KernelEntry& cast =
      list.Add("Cast", MakeCast).Opsets(6).Dtypes({kFloat, kDouble, kInt32, kInt64, kUint8, kBool});
  cast.Tunable({PointwiseThreshold()}, R"([{"inputs": [[16384]], "attributes": {"to": 11}},
                                            {"inputs": [[262144]], "attributes": {"to": 11}}])");
  list.Add("Where", MakeWhere).Dtypes({kBool}).Tunable({PointwiseThreshold()}, R"(
      [{"inputs": [[16384], [16384], [16384]]}, {"inputs": [[262144], [262144], [262144]]}])");
}

}  // namespace onnx_light::kernels
