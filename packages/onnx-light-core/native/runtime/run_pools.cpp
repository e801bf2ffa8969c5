#include "run_pools.h"

#include <utility>

namespace onnx_light::internal {
namespace {

// A pool is closed once no run has needed it during this many runs in the first pool.
constexpr uint64_t kRunsPerSweep = 64;

thread_local const RunPools::Lease* innermost_lease = nullptr;

}  // namespace

RunPools::RunPools(size_t memory_limit) { slots_[0].pool = std::make_shared<BufferPool>(memory_limit); }

// Outputs may outlive the session, and with them their pools.
RunPools::~RunPools() {
  for (const Slot& slot : slots_) {
    if (slot.pool) slot.pool->Close();
  }
}

RunPools::Slot* RunPools::TakeSlot() {
  if (first()->limited()) return nullptr;
  for (Slot& slot : slots_) {
    if (!slot.TryTake()) continue;
    if (!slot.pool) slot.pool = std::make_shared<BufferPool>();
    slot.was_used = true;
    if (&slot == &slots_[0] && ++runs_of_first_ % kRunsPerSweep == 0) CloseUnusedPools();
    return &slot;
  }
  return nullptr;
}

void RunPools::CloseUnusedPools() {
  for (Slot& slot : slots_) {
    if (!slot.TryTake()) continue;
    if (!std::exchange(slot.was_used, false) && slot.pool) std::exchange(slot.pool, nullptr)->Close();
    slot.Release();
  }
}

RunPools::Lease::Lease(RunPools& pools) : pools_(pools), outer_(innermost_lease) {
  if (outer_ && &outer_->pools_ == &pools) {
    pool_ = outer_->pool_;
  } else {
    taken_ = pools.TakeSlot();
    pool_ = taken_ ? &taken_->pool : &pools.first();
    pool()->BeginRun();
  }
  innermost_lease = this;
}

RunPools::Lease::~Lease() {
  innermost_lease = outer_;
  if (taken_) taken_->Release();
}

}  // namespace onnx_light::internal
