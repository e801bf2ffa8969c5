#include "call.h"

#include <algorithm>
#include <cstdio>

#include "guard_bytes.h"
#include "thread_pool.h"

namespace onnx_light::internal {
namespace {

using core::runtime::Require;

thread_local char error_text[1024];

void SetError(const char* message) {
  if (message != error_text) std::snprintf(error_text, sizeof error_text, "%s", message ? message : "");
}

// No exception may reach a plugin.
template <class Action>
auto OrNull(const Action& action) -> decltype(action()) {
  try {
    return action();
  } catch (const std::exception& error) {
    SetError(error.what());
    return nullptr;
  }
}

Call& Of(OlCall* call) { return static_cast<Call&>(*call); }

const OlTensor* Store(Call& call, size_t index, ValueRef value) {
  Require(index < call.num_outputs, "the kernel set output ", index, " but the node has ", call.num_outputs);
  return (call.outputs[index] = std::move(value)).get();
}

const OlTensor* TensorCreate(int32_t dtype, int32_t rank, const int64_t* shape) {
  return OrNull([&] {
    static const auto* const pool = [] {
      auto* made = new std::shared_ptr<BufferPool>(std::make_shared<BufferPool>());
      (*made)->Close();  // No run would ever free its idle blocks, so it must keep none.
      return made;
    }();
    return NewTensor(*pool, dtype, rank, shape).Detach();
  });
}

int OutputWanted(OlCall* call, size_t index) {
  return index < call->num_outputs && !Of(call).unread_outputs.Has(index);
}

const OlTensor* Output(OlCall* raw, size_t index, int32_t dtype, int32_t rank, const int64_t* shape,
                       int32_t reuse) {
  return OrNull([&] {
    Call& call = Of(raw);
    if (reuse >= 0 && call.last_reads.Has(reuse)) {
      const Value& old = *call.input(reuse);
      if (old.exclusive() && !old.strides && !old.state && ElementSize(old.dtype) == ElementSize(dtype) &&
          old.size == Shape(shape, shape + rank).Product()) {
        return Store(call, index, NewView(old, dtype, rank, shape, nullptr, 0));
      }
    }
    if (guards_outputs.load(std::memory_order_relaxed))
      return Store(call, index, call.guarded.emplace_back(NewGuardedTensor(call.pool, dtype, rank, shape)));
    return Store(call, index, NewTensor(call.pool, dtype, rank, shape));
  });
}

const OlTensor* OutputView(OlCall* call, size_t index, const OlTensor* base, int32_t rank,
                           const int64_t* shape, const int64_t* strides, int64_t offset) {
  return OrNull([&] {
    Require(base != nullptr, "a required tensor is missing");
    return Store(Of(call), index,
                 NewView(static_cast<const Value&>(*base), base->dtype, rank, shape, strides, offset));
  });
}

bool InputExists(OlCall* call, size_t input) { return input < call->num_inputs && call->inputs[input]; }

int InputIsState(OlCall* call, size_t input) {
  return InputExists(call, input) && Of(call).input(input)->state;
}

const OlTensor* OutputGrown(OlCall* call, size_t index, size_t input, int32_t axis, int64_t extra) {
  return OrNull([&] {
    Require(InputIsState(call, input), "input ", input, " is not state");
    return Store(Of(call), index, Grow(Of(call).pool, *Of(call).input(input), axis, extra));
  });
}

void* Scratch(OlCall* call, size_t bytes) {
  return OrNull([&]() -> void* {
    return Of(call).scratch.emplace_back(Of(call).pool->Take(std::max(bytes, kCacheLine))).data;
  });
}

void* Keep(OlCall* packing, size_t bytes) {
  return OrNull([&] {
    Call& call = Of(packing);
    Require(call.arena != nullptr, "memory can be kept only while packing");
    const size_t next = call.kept.size();
    Require(!call.stored || (next < call.stored->size() && (*call.stored)[next]->bytes() == bytes),
            "it keeps other memory than when it was stored");
    void* data = call.stored ? (*call.stored)[next]->data : call.arena->Take(bytes, call.threads);
    call.kept.push_back({data, bytes});
    return data;
  });
}

}  // namespace

const OlApi kApi = {
    sizeof(OlApi),
    OL_ABI_VERSION,
    SetError,
    []() -> const char* { return error_text; },
    ElementSize,
    TensorCreate,
    [](const OlTensor* tensor) { Retain(static_cast<const Value*>(tensor)); },
    [](const OlTensor* tensor) { Release(static_cast<const Value*>(tensor)); },
    OutputWanted,
    Output,
    OutputView,
    InputIsState,
    OutputGrown,
    Scratch,
    [](OlCall* call, int64_t count, OlTask task, void* data) {
      ParallelFor(call->threads, count, task, data);
    },
    Keep,
    [](OlCall* call, size_t input) {
      if (Of(call).arena && InputExists(call, input)) Of(call).released.push_back(input);
    },
    [](OlCall* call) -> int { return Of(call).stored != nullptr; },
};

}  // namespace onnx_light::internal

extern "C" const OlApi* OlGetApi(uint32_t abi_version) {
  return abi_version == OL_ABI_VERSION ? &onnx_light::internal::kApi : nullptr;
}
