// The runtime's side of OlCall, and the table of functions that kernels call on it.
#pragma once

#include <vector>

#include "value.h"

namespace onnx_light::internal {

struct Call : OlCall {
  Call(const std::shared_ptr<BufferPool>& buffers, int thread_count) : OlCall{}, pool(buffers) {
    struct_size = sizeof(OlCall);
    threads = thread_count;
  }
  Call(const Call&) = delete;
  ~Call() { FreeScratch(); }

  const Value* input(size_t i) const { return static_cast<const Value*>(inputs[i]); }
  void FreeScratch() {
    for (; !scratch.empty(); scratch.pop_back()) pool->Give(scratch.back());
  }

  const std::shared_ptr<BufferPool>& pool;
  ValueRef* outputs = nullptr;
  uint64_t unwanted = 0;  // bit i: nothing reads output i
  uint64_t dying = 0;     // bit i: this is the last read of input i
  std::vector<Block> scratch;

  // While packing only.
  Arena* arena = nullptr;
  std::vector<size_t> released;
};

extern const OlApi kApi;

}  // namespace onnx_light::internal
