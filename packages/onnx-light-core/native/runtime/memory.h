// Memory for tensors and for packed weights.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "page_heap.h"

namespace onnx_light::internal {

struct Block {
  char* base = nullptr;  // as allocated
  char* data = nullptr;  // 64-byte aligned
  size_t capacity = 0;   // from `data` on
  size_t charged = 0;    // what it counts as, while it is in use
  uint64_t mapping = 0;  // of the PageHeap, if it comes from there
};

// Keeps freed blocks for reuse: fresh memory costs a page fault every 4 KiB, and recent memory is in cache.
// One for each session; safe to share between threads.
class BufferPool {
 public:
  // `limit` bounds the bytes in use at once; 0 has no bound.
  explicit BufferPool(size_t limit = 0) : limit_(limit) {}
  BufferPool(const BufferPool&) = delete;
  ~BufferPool() { Close(); }

  Block Take(size_t bytes);
  void Give(Block block);
  // Count memory that comes from elsewhere as in use, and no longer so. Charge throws at the limit.
  void Charge(size_t bytes);
  void Refund(size_t bytes);
  bool limited() const { return limit_ != 0; }
  // Marks the start of a run, and frees what many runs in a row have not needed.
  void Age();
  // Frees what is idle now, and from here on whatever is given back.
  void Close();

 private:
  struct Idle {
    Block block;
    uint64_t since;
  };
  void CheckRoom(size_t bytes) const;
  Block Reuse(size_t bytes);
  Block Carve(size_t bytes);
  void DropOldest();

  PageHeap heap_;           // for sizes in between; the smallest and the largest blocks are kept whole
  std::vector<Idle> idle_;  // oldest first
  size_t limit_, idle_bytes_ = 0, used_bytes_ = 0, peak_bytes_ = 0;
  uint64_t runs_ = 0;
  bool closed_ = false;
};

// Zeroed memory that is freed all at once. Weights share large chunks so that they sit on huge pages.
class Arena {
 public:
  Arena() = default;
  Arena(const Arena&) = delete;
  ~Arena();
  void* Take(size_t bytes, int threads);

 private:
  void Touch(int threads);

  std::vector<Block> chunks_;
  size_t offset_ = 0, touched_ = 0, total_ = 0;
};

}  // namespace onnx_light::internal
