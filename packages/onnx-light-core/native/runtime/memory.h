// Memory for tensors and for packed weights.
#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <vector>

#include "page_heap.h"

namespace onnx_light::internal {

constexpr size_t kCacheLine = 64;

struct Block {
  char* base = nullptr;  // This is where the allocation starts.
  char* data = nullptr;  // This is aligned to a cache line.
  size_t capacity = 0;   // It counts from `data` on.
  size_t charged = 0;    // This much counts against the pool's limit while the block is in use.
  uint64_t mapping = 0;  // It is the PageHeap's number, or 0 if the block is not from there.
};

// Keeps freed blocks for reuse: fresh memory costs a page fault every 4 KiB, and recent memory is in cache.
// One run at a time takes from it (see RunPools), but any thread may give back the block of an output.
class BufferPool {
 public:
  // `limit` bounds the bytes in use at once; 0 has no bound.
  explicit BufferPool(size_t limit = 0);
  BufferPool(const BufferPool&) = delete;
  ~BufferPool();

  Block Take(size_t bytes);
  void Give(Block block);
  // Charge counts memory from elsewhere as in use, and throws at the limit. Refund undoes that.
  void Charge(size_t bytes);
  void Refund(size_t bytes);
  bool limited() const { return limit_ != 0; }
  // Marks the start of a run, and frees what many runs in a row have not needed.
  void BeginRun();
  // Tells it the size of the packed weights. A large model then starts with one large mapping for its
  // tensors.
  void Expect(size_t weight_bytes);
  // Frees what is idle now, and from here on whatever is given back.
  void Close();

 private:
  struct Idle {
    Block block;
    uint64_t since;
  };
  void CheckRoom(size_t bytes) const;
  Block Reuse(size_t bytes);
  Block TakeFromHeap(size_t bytes);
  void DropOldest();

  std::mutex mutex_;
  PageHeap heap_;           // It serves the middle sizes. The others are kept as whole blocks.
  std::vector<Idle> idle_;  // The oldest is first.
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
  size_t total_bytes() const { return total_; }

 private:
  size_t NextChunkBytes(size_t needed) const;
  void Prefault(int threads);

  std::vector<Block> chunks_;
  size_t offset_ = 0, faulted_ = 0;  // Both are within the last chunk.
  size_t total_ = 0;
};

}  // namespace onnx_light::internal
