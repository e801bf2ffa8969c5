// The buffer pools of one session.
#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "memory.h"

namespace onnx_light::internal {

// Each of the runs that go on at once has a pool to itself, so none waits for another's allocations. A memory
// limit holds for all runs together, so under one they share a single pool.
class RunPools {
  struct alignas(kCacheLine) Slot {
    std::atomic<bool> is_taken{false};
    bool was_used = false;  // since the last sweep
    std::shared_ptr<BufferPool> pool;

    bool TryTake() { return !is_taken.load(std::memory_order_relaxed) && !is_taken.exchange(true); }
    void Release() { is_taken.store(false, std::memory_order_release); }
  };

 public:
  explicit RunPools(size_t memory_limit);
  RunPools(const RunPools&) = delete;
  ~RunPools();

  // The pool of a run that has the session to itself, and of all work outside runs.
  const std::shared_ptr<BufferPool>& first() const { return slots_[0].pool; }

  // A run's hold on its pool. The subgraphs of a run get the pool that it has.
  class Lease {
   public:
    explicit Lease(RunPools& pools);
    Lease(const Lease&) = delete;
    ~Lease();

    const std::shared_ptr<BufferPool>& pool() const { return *pool_; }

   private:
    const RunPools& pools_;
    const Lease* outer_;
    Slot* taken_ = nullptr;
    const std::shared_ptr<BufferPool>* pool_;
  };

 private:
  Slot* TakeSlot();
  void CloseUnusedPools();

  static constexpr size_t kSlots = 64;  // Further runs share the first pool.
  std::array<Slot, kSlots> slots_;
  uint64_t runs_of_first_ = 0;  // It belongs to the run that has taken the first slot.
};

}  // namespace onnx_light::internal
