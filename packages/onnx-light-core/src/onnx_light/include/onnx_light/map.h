// The skeleton of element-wise kernels. It checks types, broadcasts, allocates and shares the work between
// threads, so that a kernel is a function of one element of each input, and one line:
//
//   struct Halve {
//     template <class T>
//     T operator()(T x) const { return x / 2; }
//   };
//   AddMap<Halve, float, double>(list, "Halve");
#pragma once

#include <onnx_light/parallel_threshold.h>
#include <onnx_light/strided.h>
#include <onnx_light/with_type.h>

namespace onnx_light::core::runtime {

// Computes `count` neighbouring results. An input's step is 1, or 0 if it repeats one value.
using MapLoop = void (*)(const void* const* inputs, const int64_t* steps, void* output, int64_t count);

// Use this class directly for a loop of your own, or for inputs of different types. Register it with
// TunableMap.
class MapKernel : public KernelBase {
 public:
  static constexpr size_t kMaxInputs = 3;

  // Declines unless the node has `arity` inputs. The caller has chosen `loop` for their element types.
  MapKernel(const KernelContext& context, size_t arity, DataType result, MapLoop loop)
      : KernelBase(context), arity_(arity), result_(result), loop_(loop), threshold_(context) {
    DeclineUnless(context.num_inputs() == arity && arity <= kMaxInputs,
                  "it has no loop for this number of inputs");
    for (size_t i = 0; i < arity; ++i) dtypes_[i] = context.input_dtype(i);
  }

  void Run(KernelCall& call) const override {
    Shape shape = call.Input(0).shape();
    for (size_t i = 1; i < arity_; ++i) shape = Broadcast(shape, call.Input(i).shape());
    const Tensor y = call.Output(0, result_, shape);
    if (y.size() == 0) return;

    Shape strides[kMaxInputs];
    const char* data[kMaxInputs] = {};
    int64_t element_bytes[kMaxInputs] = {}, steps[kMaxInputs] = {};
    for (size_t i = 0; i < arity_; ++i) {
      const Tensor x = call.Input(i);
      Require(x.dtype() == dtypes_[i], "input ", i, " has an unexpected element type");
      strides[i] = BroadcastStrides(x.shape(), shape);
      data[i] = static_cast<const char*>(x.data());
      element_bytes[i] = static_cast<int64_t>(x.element_size());
    }
    for (size_t i = arity_; i < kMaxInputs; ++i) strides[i] = Shape::Filled(shape.size(), 0);
    Coalesce(shape, strides, kMaxInputs);
    for (size_t i = 0; i < arity_; ++i) steps[i] = strides[i].back();

    const auto result_bytes = static_cast<int64_t>(y.element_size());
    const auto run = [&](const int64_t* offsets, int64_t first, int64_t count) {
      const void* inputs[kMaxInputs];
      for (size_t i = 0; i < kMaxInputs; ++i) inputs[i] = data[i] + offsets[i] * element_bytes[i];
      loop_(inputs, steps, static_cast<char*>(y.data()) + first * result_bytes, count);
    };
    threshold_.Ranges(call, y.size(), 1, [&](int64_t begin, int64_t end) {
      ForEachRun<kMaxInputs>(shape, strides, begin, end, run);
    });
  }

 private:
  size_t arity_;
  DataType result_, dtypes_[kMaxInputs] = {};
  MapLoop loop_;
  ParallelThreshold threshold_;
};

namespace detail {

template <class Function, class... In, size_t... kInput>
void MapElements(const void* const* inputs, const int64_t* steps, void* output, int64_t count,
                 std::index_sequence<kInput...>) {
  // With local copies the compiler knows that storing a result changes neither, and can vectorize.
  const void* const data[] = {inputs[kInput]...};
  const int64_t step[] = {sizeof...(In) == 1 ? 1 : steps[kInput]...};
  auto* y = static_cast<Stored<std::invoke_result_t<Function, In...>>*>(output);
  for (int64_t i = 0; i < count; ++i) {
    y[i] = Function()(static_cast<In>(static_cast<const Stored<In>*>(data[kInput])[i * step[kInput]])...);
  }
}

}  // namespace detail

// This MapLoop calls a Function on elements of the types `In`.
template <class Function, class... In>
void MapElements(const void* const* inputs, const int64_t* steps, void* output, int64_t count) {
  detail::MapElements<Function, In...>(inputs, steps, output, count, std::index_sequence_for<In...>());
}

// Makes the kernel of a unary or binary Function whose inputs all have the same one of the types.
template <class Function, class... Types>
KernelBase* MakeMap(const KernelContext& context) {
  for (size_t i = 1; i < context.num_inputs(); ++i) {
    DeclineUnless(context.input_dtype(i) == context.input_dtype(0), "its inputs must have one type");
  }
  return WithType<Types...>(context.input_dtype(0), [&](auto x) {
    using T = decltype(x);
    if constexpr (std::is_invocable_v<Function, T>) {
      return new MapKernel(context, 1, DataTypeOf<decltype(Function()(x))>(), MapElements<Function, T>);
    } else {
      return new MapKernel(context, 2, DataTypeOf<decltype(Function()(x, x))>(), MapElements<Function, T, T>);
    }
  });
}

// A loop of one instruction an element takes about as long on this many as it takes to wake a thread.
constexpr int64_t kMapThreshold = 32768;

// Declares what MapKernel reads, with workloads on both sides of the threshold.
inline KernelEntry& TunableMap(KernelEntry& entry, size_t arity, int64_t threshold = kMapThreshold) {
  static constexpr const char* kWorkloads[MapKernel::kMaxInputs] = {
      R"([{"inputs": [[16384]]}, {"inputs": [[65536]]}, {"inputs": [[262144]]}])",
      R"([{"inputs": [[16384], [16384]]}, {"inputs": [[65536], [65536]]}, {"inputs": [[262144], [262144]]}])",
      R"([{"inputs": [[16384], [16384], [16384]]}, {"inputs": [[262144], [262144], [262144]]}])"};
  return entry.Tunable({ParallelThreshold::Declare(threshold)}, kWorkloads[arity - 1]);
}

template <class Function, class T, class... Others>
KernelEntry& AddMap(KernelList& list, const char* op_type) {
  KernelEntry& entry = list.Add(op_type, MakeMap<Function, T, Others...>);
  entry.Dtypes({DataTypeOf<T>(), DataTypeOf<Others>()...});
  return TunableMap(entry, std::is_invocable_v<Function, T> ? 1 : 2);
}

}  // namespace onnx_light::core::runtime
