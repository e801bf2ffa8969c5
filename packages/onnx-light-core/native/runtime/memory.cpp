#include "memory.h"

#include <onnx_light/api.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <mutex>

#include "thread_pool.h"

#ifndef _WIN32
#include <pthread.h>
#include <sys/mman.h>
#endif

namespace onnx_light::internal {
namespace {

using core::runtime::Fail;

#ifdef __SANITIZE_ADDRESS__
constexpr bool kExact = true;  // every block is its own allocation, so that overruns show
#else
constexpr bool kExact = false;
#endif
#ifdef MADV_HUGEPAGE
constexpr bool kHugePages = !kExact;  // large blocks start in a huge page
#else
constexpr bool kHugePages = false;
#endif
constexpr size_t kLine = 64, kPage = 4096;
constexpr size_t kMapFrom = size_t{128} << 10;  // mapped blocks go back to the system; the heap's may not
constexpr size_t kLargest = size_t{1} << (sizeof(size_t) > 4 ? 46 : 31);
constexpr uint64_t kIdleRuns = 64;
constexpr size_t kMostIdle = 1024;  // blocks; Take looks through them one by one

size_t RoundUp(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

char* Align(char* pointer, size_t unit) {
  return pointer + (unit - reinterpret_cast<uintptr_t>(pointer) % unit) % unit;
}

// One lock for all pools, so that a fork can take it and no child inherits it locked.
std::mutex& Lock() {
  static std::mutex* const lock = [] {
#ifndef _WIN32
    pthread_atfork([] { Lock().lock(); }, [] { Lock().unlock(); }, [] { Lock().unlock(); });
#endif
    return new std::mutex;
  }();
  return *lock;
}

#ifndef _WIN32
size_t MappedBytes(size_t capacity) {
  return capacity + kPage + (capacity >= kHugePage / 2 ? 2 * kHugePage : 0);
}
#endif

// An offset within a page. Blocks that all started on its boundary would fight for the same cache sets.
size_t Colour() {
  static std::atomic<size_t> colour{0};
  return colour.fetch_add(11 * kLine, std::memory_order_relaxed) % kPage;
}

Block Allocate(size_t capacity, bool zeroed) {
  Block block{nullptr, nullptr, capacity};
#ifndef _WIN32
  if (!kExact && capacity >= kMapFrom) {
    void* mapped =
        mmap(nullptr, MappedBytes(capacity), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) Fail("out of memory: cannot allocate ", capacity, " bytes");
    block.data = block.base = static_cast<char*>(mapped);
#ifdef MADV_HUGEPAGE
    if (capacity >= kHugePage / 2) {
      block.data = Align(block.base, kHugePage);
      madvise(block.data, (capacity + kHugePage / 2) / kHugePage * kHugePage, MADV_HUGEPAGE);
    }
#endif
    block.data += Colour();
    return block;
  }
#endif
  const size_t bytes = capacity + (kExact ? kLine - 16 : kLine);
  block.base = static_cast<char*>(zeroed ? std::calloc(bytes, 1) : std::malloc(bytes));
  if (!block.base) Fail("out of memory: cannot allocate ", capacity, " bytes");
  block.data = Align(block.base, kLine);
  return block;
}

void Free(const Block& block) {
#ifndef _WIN32
  if (!kExact && block.capacity >= kMapFrom) {
    munmap(block.base, MappedBytes(block.capacity));
    return;
  }
#endif
  std::free(block.base);
}

// Eight sizes to each doubling, so that a tensor that grows a little still fits its last block.
size_t SizeClass(size_t bytes) {
  size_t step = kLine;
  while (step * 16 <= bytes) step *= 2;
  return kExact ? bytes : RoundUp(bytes, step);
}

}  // namespace

void BufferPool::CheckRoom(size_t bytes) const {
  if (limit_ && (bytes > limit_ || used_bytes_ + bytes > limit_)) {
    Fail("memory_limit of ", limit_, " bytes exceeded: ", used_bytes_, " are in use and ", bytes,
         " more are needed");
  }
  if (bytes > kLargest) Fail("out of memory: cannot allocate ", bytes, " bytes");
}

void BufferPool::Charge(size_t bytes) {
  const std::lock_guard<std::mutex> hold(Lock());
  CheckRoom(bytes);
  used_bytes_ += bytes;
  while (limit_ && !idle_.empty() && used_bytes_ + idle_bytes_ > limit_) DropOldest();
}

void BufferPool::Refund(size_t bytes) {
  const std::lock_guard<std::mutex> hold(Lock());
  used_bytes_ -= bytes;
}

// The most recent idle block that fits closely, or else the smallest that fits loosely.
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
Block BufferPool::Carve(size_t bytes) {
  if (kExact || limit_ || closed_ || runs_ == 0 || bytes < kMapFrom || bytes > PageHeap::kLargest) return {};
  const PageHeap::Pages pages = heap_.Take(bytes + kPage);
  if (!pages.start) return {};
  return {pages.start, pages.start + Colour(), pages.bytes - kPage, 0, pages.mapping};
}

Block BufferPool::Take(size_t bytes) {
  const std::lock_guard<std::mutex> hold(Lock());
  CheckRoom(bytes);
  Block block = Carve(bytes);
  if (!block.data) block = Reuse(bytes);
  if (!block.data) {
    const size_t needed = used_bytes_ + bytes, allowed = limit_ ? limit_ : 2 * std::max(peak_bytes_, needed);
    while (!idle_.empty() && needed + idle_bytes_ > allowed) DropOldest();
    block = Allocate(SizeClass(bytes), false);
  }
  used_bytes_ += block.charged = block.capacity;
  peak_bytes_ = std::max(peak_bytes_, used_bytes_);
  return block;
}

void BufferPool::Give(Block block) {
  const std::lock_guard<std::mutex> hold(Lock());
  used_bytes_ -= block.charged;
  if (block.mapping) {
    heap_.Give({block.base, block.capacity + kPage, block.mapping});
    if (closed_) heap_.Clear();
    return;
  }
  if (closed_ || kExact) return Free(block);
  if (idle_.size() == kMostIdle) DropOldest();
  idle_.push_back({block, runs_});
  idle_bytes_ += block.capacity;
}

void BufferPool::Age() {
  const std::lock_guard<std::mutex> hold(Lock());
  if (++runs_ % kIdleRuns == 0) heap_.Age();
  while (!idle_.empty() && idle_.front().since + kIdleRuns < runs_) DropOldest();
}

void BufferPool::Close() {
  const std::lock_guard<std::mutex> hold(Lock());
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
void Arena::Touch(int threads) {
  const Block& chunk = chunks_.back();
  const size_t skew = reinterpret_cast<uintptr_t>(chunk.data) % kPage;
  if (!kHugePages || threads == 1 || chunk.capacity < kHugePage / 2 || offset_ + skew <= touched_) return;
  const size_t end = std::min(offset_ + (total_ > 2 * kHugePage ? kHugePage : 0), chunk.capacity) + skew;
  const size_t count = RoundUp(end - touched_, kHugePage) / kHugePage;
  ParallelFor(
      threads, static_cast<int64_t>(count),
      [](void* first, int64_t page, int32_t) { static_cast<volatile char*>(first)[page * kHugePage] = 0; },
      chunk.data - skew + touched_);
  touched_ += count * kHugePage;
}

void* Arena::Take(size_t bytes, int threads) {
  if (bytes > kLargest) Fail("out of memory: cannot allocate ", bytes, " bytes");
  if (!kExact) bytes = RoundUp(bytes, kLine);
  if (kExact || chunks_.empty() || offset_ + bytes > chunks_.back().capacity) {
    // Pages that are never touched cost nothing, so chunks may be generous.
    const size_t usual = total_ + bytes < kHugePage / 2 ? std::max(total_, kPage) : 32 * kHugePage;
    chunks_.push_back(Allocate(kExact ? bytes : std::max(bytes, usual), true));
    offset_ = touched_ = 0;
  }
  total_ += bytes;
  offset_ += bytes;
  Touch(threads);
  return chunks_.back().data + offset_ - bytes;
}

}  // namespace onnx_light::internal
