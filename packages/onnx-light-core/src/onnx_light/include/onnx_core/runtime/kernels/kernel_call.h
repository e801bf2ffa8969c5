#pragma once

#include <onnx_core/runtime/memory/simple_tensor.h>

#include <atomic>

namespace onnx_light::core::runtime {

// One use of a kernel: its inputs, and the way to outputs, scratch memory and threads. See abi.h for the
// rules behind each function.
class KernelCall {
 public:
  explicit KernelCall(OlCall* call) : call_(call) {}

  OlCall* get() const { return call_; }
  size_t num_inputs() const { return call_->num_inputs; }
  size_t num_outputs() const { return call_->num_outputs; }
  int threads() const { return call_->threads; }
  // The tensor tests false if the input is omitted.
  Tensor Input(size_t i) const { return Tensor::Borrow(i < num_inputs() ? call_->inputs[i] : nullptr); }

  bool Wanted(size_t i) const { return Api().output_wanted(call_, i) != 0; }
  Tensor Output(size_t i, DataType dtype, const Shape& shape, int reuse = -1) {
    return Tensor::Borrow(Checked(Api().output(call_, i, dtype, shape.size(), shape.begin(), reuse)));
  }
  void OutputView(size_t i, const Tensor& base, const Shape& shape, int64_t offset = 0) {
    Checked(Api().output_view(call_, i, base.get(), shape.size(), shape.begin(), nullptr, offset));
  }
  bool IsState(size_t input) const { return Api().input_is_state(call_, input) != 0; }
  Tensor OutputGrown(size_t i, size_t input, int axis, int64_t extra) {
    return Tensor::Borrow(Checked(Api().output_grown(call_, i, input, axis, extra)));
  }

  template <class T>
  T* Scratch(int64_t count) {
    return static_cast<T*>(Checked(Api().scratch(call_, CheckedProduct(count, sizeof(T)))));
  }
  // These four are for KernelBase::Pack.
  template <class T>
  T* Keep(int64_t count) {
    return static_cast<T*>(Checked(Api().keep(call_, CheckedProduct(count, sizeof(T)))));
  }
  void ReleaseInput(size_t i) { Api().release_input(call_, i); }
  bool Restoring() const { return Api().is_restoring(call_) != 0; }
  // Returns what `decide` says of the weights. While restoring, it returns what that said at first.
  template <class Decide>
  bool Remember(const Decide& decide) {
    bool* answer = Keep<bool>(1);
    if (!Restoring()) *answer = decide();
    return *answer;
  }

  // Calls body(task, thread) for tasks 0 to count - 1. The first exception is thrown again here.
  template <class Body>
  void ParallelFor(int64_t count, const Body& body) {
    Loop loop{&body, [](const void* self, int64_t task, int thread) {
                (*static_cast<const Body*>(self))(task, thread);
              }};
    loop.Run(call_, count);
  }

  // Calls body(begin, end) on pieces of 0 to count - 1, each at least `grain` long if there are several.
  template <class Body>
  void ParallelRanges(int64_t count, int64_t grain, const Body& body) {
    constexpr int kPiecesPerThread = 4;  // With several, the others can relieve a thread that is held up.
    const int64_t most = threads() > 1 ? kPiecesPerThread * threads() : 1;
    int64_t pieces = count / (grain > 1 ? grain : 1);
    if (pieces > most) pieces = most;
    if (pieces < 1) pieces = 1;
    // The first `longer` pieces have one item more.
    const int64_t length = count / pieces, longer = count % pieces;
    ParallelFor(count > 0 ? pieces : 0, [&](int64_t piece, int) {
      const int64_t begin = piece * length + (piece < longer ? piece : longer);
      body(begin, begin + (piece < longer ? length + 1 : length));
    });
  }

 private:
  struct Loop {
    const void* body;
    void (*invoke)(const void* body, int64_t task, int thread);
    std::atomic<bool> failed{false};
    std::string message{};

    void Run(OlCall* call, int64_t count) {
      if (count == 1) return invoke(body, 0, 0);
      Api().parallel_for(call, count, &Loop::Task, this);
      if (failed) throw Error(message);
    }
    static void Task(void* data, int64_t task, int32_t thread) {
      Loop& loop = *static_cast<Loop*>(data);
      try {
        loop.invoke(loop.body, task, thread);
      } catch (const std::exception& error) {
        if (!loop.failed.exchange(true)) loop.message = error.what();
      } catch (...) {
        if (!loop.failed.exchange(true)) loop.message = "a task threw an exception of an unknown type";
      }
    }
  };

  OlCall* call_;
};

}  // namespace onnx_light::core::runtime
