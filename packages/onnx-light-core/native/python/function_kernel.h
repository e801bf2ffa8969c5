// Runs a C function, given by its address, as a kernel. No registry lists this kernel, so no model can name
// it: only `onnx_light.c_kernel` offers it nodes.
#pragma once

#include <onnx_light/plugin.h>
#include <onnx_light/strided.h>

#include <cstring>

namespace onnx_light::python {

class FunctionKernel : public core::runtime::KernelBase {
  using KernelCall = core::runtime::KernelCall;
  using Shape = core::runtime::Shape;
  using Tensor = core::runtime::Tensor;

 public:
  explicit FunctionKernel(const core::runtime::KernelContext& context)
      : KernelBase(context),
        address_(static_cast<uintptr_t>(context.Int("address", 0))),
        by_rows_(context.Int("by_rows", 0) != 0),
        arity_(context.num_inputs()) {
    core::runtime::DeclineUnless(arity_ >= 1 && arity_ <= (by_rows_ ? 1 : kMostInputs),
                                 "it has too few or too many inputs");
  }

  static const core::runtime::KernelList& List() {
    static const auto* const list = [] {
      auto* made = new core::runtime::KernelList("onnx_light");
      made->Add<FunctionKernel>("Function");
      return made;
    }();
    return *list;
  }

  void Run(KernelCall& call) const override {
    Shape shape = call.Input(0).shape();
    for (size_t i = 1; i < arity_; ++i) shape = Broadcast(shape, call.Input(i).shape());
    const Tensor y = call.Output(0, call.Input(0).dtype(), shape);
    if (y.size() == 0) return;
    const char* inputs[kMostInputs] = {};
    for (size_t i = 0; i < arity_; ++i) inputs[i] = Expanded(call, call.Input(i), y);

    const int64_t width = by_rows_ && !shape.empty() ? shape.back() : 1;
    const int64_t bytes = width * static_cast<int64_t>(y.element_size());
    call.ParallelRanges(y.size() / width, kElementsPerTask / width, [&](int64_t begin, int64_t end) {
      const auto in = [&](size_t i) -> const void* { return inputs[i] + begin * bytes; };
      void* out = static_cast<char*>(y.data()) + begin * bytes;
      if (by_rows_) return Call(in(0), out, end - begin, width);
      if (arity_ == 1) return Call(in(0), out, end - begin);
      if (arity_ == 2) return Call(in(0), in(1), out, end - begin);
      Call(in(0), in(1), in(2), out, end - begin);
    });
  }

 private:
  static constexpr size_t kMostInputs = 3;
  static constexpr int64_t kElementsPerTask = 8192;  // Such functions mostly do more than one instruction.

  template <class... Arguments>
  void Call(Arguments... arguments) const {
    reinterpret_cast<void (*)(Arguments...)>(address_)(arguments...);
  }

  // Returns the input's elements, repeated where it is broadcast to the shape of the result.
  static const char* Expanded(KernelCall& call, const Tensor& x, const Tensor& y) {
    const auto* from = static_cast<const char*>(x.data());
    if (x.size() == y.size()) return from;
    const auto size = static_cast<int64_t>(x.element_size());
    char* to = call.Scratch<char>(y.size() * size);
    const Shape strides = BroadcastStrides(x.shape(), y.shape());
    core::runtime::ForEachRun<1>(
        y.shape(), &strides, 0, y.size(), [&](const int64_t* at, int64_t first, int64_t count) {
          const int64_t run = strides.back() == 1 ? count : 1;
          for (int64_t i = 0; i < count; i += run)
            std::memcpy(to + (first + i) * size, from + (*at + i * strides.back()) * size, run * size);
        });
    return to;
  }

  uintptr_t address_;
  bool by_rows_;
  size_t arity_;
};

}  // namespace onnx_light::python
