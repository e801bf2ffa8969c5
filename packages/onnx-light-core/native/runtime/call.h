// The runtime's side of OlCall, and the table of functions that kernels call on it.
#pragma once

#include <vector>

#include "value.h"

namespace onnx_light::internal {

// A set of the positions of a step's inputs or outputs. Those from 64 on are never in it.
class Positions {
 public:
  void Add(size_t position) {
    if (position < kCapacity) bits_ |= uint64_t{1} << position;
  }
  bool Has(size_t position) const { return position < kCapacity && (bits_ >> position & 1); }

 private:
  static constexpr size_t kCapacity = 64;
  uint64_t bits_ = 0;
};

struct KeptMemory {
  void* data;
  size_t bytes;
};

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
  Positions unread_outputs;  // No later step reads these, so the kernel need not set them.
  Positions last_reads;      // No later step reads these inputs, so the kernel may overwrite them.
  std::vector<Block> scratch;
  std::vector<ValueRef> guarded;  // These outputs are yet to be checked. See guard_bytes.h.

  // These are used only while packing.
  Arena* arena = nullptr;
  const std::vector<ValueRef>* stored = nullptr;  // If it is set, `keep` returns these in turn.
  std::vector<KeptMemory> kept;
  std::vector<size_t> released;
};

extern const OlApi kApi;

}  // namespace onnx_light::internal
