#include "memory.h"

#include <onnx_light/api.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <unordered_set>

#include "thread_pool.h"

#ifndef _WIN32
#include <pthread.h>
#endif

namespace onnx_light::internal {
namespace {

using core::runtime::Fail;

#ifdef __SANITIZE_ADDRESS__
constexpr bool kExact = true;  // Every block is its own allocation, so that overruns show.
#else
constexpr bool kExact = false;
#endif
#ifdef _WIN32
constexpr bool kMaps = false;
#else
constexpr bool kMaps = !kExact;
#endif
constexpr size_t kPage = 4096;
constexpr size_t kMallocAlignment = 16;
constexpr size_t kMapFrom = size_t{128} << 10;  // Mapped blocks go back to the system, and malloc's may not.
constexpr size_t kHugeFrom = kHugePage / 2;     // From here on, a block starts in a huge page.
constexpr size_t kLargest = size_t{1} << (sizeof(size_t) > 4 ? 46 : 31);
constexpr uint64_t kIdleRuns = 64;        // A block is freed after this many runs have not needed it.
constexpr size_t kMostIdleBlocks = 1024;  // Take looks through them one by one.

// The locks of all pools. A fork takes every one, so that no child inherits one that is held.
struct PoolLocks {
  std::mutex mutex;
  std::unordered_set<std::mutex*> locks;

  static PoolLocks& Get() {
    static PoolLocks* const all = [] {
#ifndef _WIN32
      pthread_atfork(LockAll, UnlockAll, UnlockAll);
#endif
      return new PoolLocks;
    }();
    return *all;
  }
  static void LockAll() {
    Get().mutex.lock();
    for (std::mutex* lock : Get().locks) lock->lock();
  }
  static void UnlockAll() {
    for (std::mutex* lock : Get().locks) lock->unlock();
    Get().mutex.unlock();
  }
};

// Returns an offset within a page. Blocks that all started on its boundary would fight for the same cache
// sets.
size_t CacheColour() {
  constexpr size_t kStride = 11 * kCacheLine;  // An odd number of lines visits every line of a page.
  static std::atomic<size_t> colour{0};
  return colour.fetch_add(kStride, std::memory_order_relaxed) % kPage;
}

bool IsMapped(size_t capacity) { return kMaps && capacity >= kMapFrom; }

// The extra page is for the cache colour.
size_t MappedBytes(size_t capacity) {
  return RoundUp(capacity + kPage, capacity >= kHugeFrom ? kHugePage : PageSize());
}

Block Allocate(size_t capacity, bool zeroed) {
  Block block{nullptr, nullptr, capacity};
  if (IsMapped(capacity)) {
    // The last huge page is asked for only if the block fills half of it.
    const size_t huge_bytes = (capacity + kHugeFrom) / kHugePage * kHugePage;
    block.base = MapPages(MappedBytes(capacity), 0, huge_bytes);
    if (block.base) block.data = block.base + CacheColour();
  } else {
    const size_t bytes = capacity + (kExact ? kCacheLine - kMallocAlignment : kCacheLine);
    block.base = static_cast<char*>(zeroed ? std::calloc(bytes, 1) : std::malloc(bytes));
    const auto address = reinterpret_cast<uintptr_t>(block.base);
    block.data = block.base + (RoundUp(address, kCacheLine) - address);
  }
  if (!block.base) Fail("out of memory: cannot allocate ", capacity, " bytes");
  return block;
}

void Free(const Block& block) {
  if (IsMapped(block.capacity)) {
    UnmapPages(block.base, MappedBytes(block.capacity));
  } else {
    std::free(block.base);
  }
}

// There are eight sizes to each doubling, so that a tensor that grows a little still fits its last block.
size_t SizeClass(size_t bytes) {
  size_t step = kCacheLine;
  while (step * 16 <= bytes) step *= 2;
  return kExact ? bytes : RoundUp(bytes, step);
}

}  // namespace

BufferPool::BufferPool(size_t limit) : limit_(limit) {
  const std::lock_guard<std::mutex> hold(PoolLocks::Get().mutex);
  PoolLocks::Get().locks.insert(&mutex_);
}

BufferPool::~BufferPool() {
  Close();
  const std::lock_guard<std::mutex> hold(PoolLocks::Get().mutex);
  PoolLocks::Get().locks.erase(&mutex_);
}

void BufferPool::CheckRoom(size_t bytes) const {
  if (limit_ && (bytes > limit_ || used_bytes_ + bytes > limit_)) {
    Fail("memory_limit of ", limit_, " bytes exceeded: ", used_bytes_, " are in use and ", bytes,
         " more are needed");
  }
  if (bytes > kLargest) Fail("out of memory: cannot allocate ", bytes, " bytes");
}

void BufferPool::Charge(size_t bytes) {
  const std::lock_guard<std::mutex> hold(mutex_);
  CheckRoom(bytes);
  used_bytes_ += bytes;
  while (limit_ && !idle_.empty() && used_bytes_ + idle_bytes_ > limit_) DropOldest();
}

void BufferPool::Refund(size_t bytes) {
  const std::lock_guard<std::mutex> hold(mutex_);
  used_bytes_ -= bytes;
}

// Returns the most recent idle block that is at most half too large, or else the smallest that is at most
// four times the size.
Block BufferPool::Reuse(size_t bytes) {
  size_t found = idle_.size();
  for (size_t i = idle_.size(); i-- > 0;) {
    const size_t capacity = idle_[i].block.capacity;
    if (capacity < bytes || capacity > 4 * bytes || (limit_ && used_bytes_ + capacity > limit_)) continue;
    if (found == idle_.size() || capacity < idle_[found].block.capacity) found = i;
    if (2 * capacity <= 3 * bytes) break;
  }
  if (found == idle_.size()) return {};
  const Block block = idle_[found].block;
  idle_.erase(idle_.begin() + static_cast<ptrdiff_t>(found));
  idle_bytes_ -= block.capacity;
  return block;
}

// The heap's free pages cannot be held to a limit, and only runs make it give them up.
Block BufferPool::TakeFromHeap(size_t bytes) {
  if (kExact || limit_ || closed_ || runs_ == 0 || bytes < kMapFrom || bytes > PageHeap::kLargest) return {};
  const PageHeap::Pages pages = heap_.Take(bytes + kPage);
  if (!pages.start) return {};
  return {pages.start, pages.start + CacheColour(), pages.bytes - kPage, 0, pages.mapping};
}

Block BufferPool::Take(size_t bytes) {
  const std::lock_guard<std::mutex> hold(mutex_);
  CheckRoom(bytes);
  Block block = TakeFromHeap(bytes);
  if (!block.data) block = Reuse(bytes);
  if (!block.data) {
    // Without a limit, idle blocks may double the most that was ever in use.
    const size_t needed = used_bytes_ + bytes;
    const size_t allowed = limit_ ? limit_ : 2 * std::max(peak_bytes_, needed);
    while (!idle_.empty() && needed + idle_bytes_ > allowed) DropOldest();
    block = Allocate(SizeClass(bytes), /*zeroed=*/false);
  }
  block.charged = block.capacity;
  used_bytes_ += block.charged;
  peak_bytes_ = std::max(peak_bytes_, used_bytes_);
  return block;
}

void BufferPool::Give(Block block) {
  const std::lock_guard<std::mutex> hold(mutex_);
  used_bytes_ -= block.charged;
  if (block.mapping) {
    heap_.Give({block.base, block.capacity + kPage, block.mapping});
    if (closed_) heap_.Clear();
    return;
  }
  if (closed_ || kExact) return Free(block);
  if (idle_.size() == kMostIdleBlocks) DropOldest();
  idle_.push_back({block, runs_});
  idle_bytes_ += block.capacity;
}

void BufferPool::BeginRun() {
  const std::lock_guard<std::mutex> hold(mutex_);
  if (++runs_ % kIdleRuns == 0) heap_.ReleaseIdle();
  while (!idle_.empty() && idle_.front().since + kIdleRuns < runs_) DropOldest();
}

void BufferPool::Expect(size_t weight_bytes) {
  const std::lock_guard<std::mutex> hold(mutex_);
  heap_.Expect(kGrowth * weight_bytes);
}

void BufferPool::Close() {
  const std::lock_guard<std::mutex> hold(mutex_);
  closed_ = true;
  heap_.Clear();
  while (!idle_.empty()) DropOldest();
}

void BufferPool::DropOldest() {
  idle_bytes_ -= idle_.front().block.capacity;
  Free(idle_.front().block);
  idle_.erase(idle_.begin());
}

Arena::~Arena() {
  for (const Block& chunk : chunks_) Free(chunk);
}

// A huge page is cleared at its first touch, which can take milliseconds in a virtual machine. Threads that
// pack one weight would each clear the same page, so here they take different ones.
void Arena::Prefault(int threads) {
  const Block& chunk = chunks_.back();
  if (!kMaps || threads == 1 || chunk.capacity < kHugeFrom) return;
  const size_t colour = static_cast<size_t>(chunk.data - chunk.base);
  if (colour + offset_ <= faulted_) return;
  const size_t ahead = total_ > 2 * kHugePage ? kHugePage : 0;  // A large model will need the next page too.
  const size_t end = colour + std::min(offset_ + ahead, chunk.capacity);
  const size_t count = RoundUp(end - faulted_, kHugePage) / kHugePage;
  ParallelFor(
      threads, static_cast<int64_t>(count),
      [](void* first, int64_t page, int32_t) { static_cast<volatile char*>(first)[page * kHugePage] = 0; },
      chunk.base + faulted_);
  faulted_ += count * kHugePage;
}

size_t Arena::NextChunkBytes(size_t needed) const {
  if (kExact) return needed;
  if (total_ + needed < kHugeFrom) return std::max({needed, total_, kPage});
  // Pages that are never touched take no memory, so chunks may be generous.
  const size_t wanted = std::max(needed, std::min(kGrowth * total_, kLargestMapping));
  return RoundUp(wanted + kPage, kHugePage) - kPage;
}

void* Arena::Take(size_t bytes, int threads) {
  if (bytes > kLargest) Fail("out of memory: cannot allocate ", bytes, " bytes");
  if (!kExact) bytes = RoundUp(bytes, kCacheLine);
  if (kExact || chunks_.empty() || offset_ + bytes > chunks_.back().capacity) {
    chunks_.push_back(Allocate(NextChunkBytes(bytes), /*zeroed=*/true));
    offset_ = faulted_ = 0;
  }
  total_ += bytes;
  offset_ += bytes;
  Prefault(threads);
  return chunks_.back().data + offset_ - bytes;
}

}  // namespace onnx_light::internal
