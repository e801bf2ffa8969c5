#include "page_heap.h"

#include <algorithm>
#include <utility>

#ifndef _WIN32
#include <sys/mman.h>
#include <unistd.h>
#endif

namespace onnx_light::internal {
namespace {

using Pages = PageHeap::Pages;

bool Adjacent(const Pages& a, const Pages& b) {
  return a.mapping == b.mapping && a.start + a.bytes == b.start;
}

}  // namespace

#ifdef _WIN32
size_t PageSize() { return 4096; }
char* MapPages(size_t, size_t, size_t) { return nullptr; }
void UnmapPages(char*, size_t) {}
#else
size_t PageSize() {
  static const auto size = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  return size;
}

char* MapPages(size_t bytes, size_t offset, size_t huge_bytes) {
  const size_t slack = huge_bytes > 0 ? kHugePage : 0;
  void* mapped = mmap(nullptr, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  char* start = static_cast<char*>(mapped);
  if (huge_bytes == 0) return start;
  const uintptr_t boundary = reinterpret_cast<uintptr_t>(start) + offset;
  const size_t skipped = RoundUp(boundary, kHugePage) - boundary;
  UnmapPages(start, skipped);
  start += skipped;
  UnmapPages(start + bytes, slack - skipped);
#ifdef MADV_HUGEPAGE
  madvise(start + offset, huge_bytes, MADV_HUGEPAGE);
#endif
  return start;
}

void UnmapPages(char* start, size_t bytes) {
  if (bytes > 0) munmap(start, bytes);
}
#endif

bool PageHeap::Grow(size_t needed) {
  // Huge pages begin half of one in, so that a small model does not pay for a whole one.
  constexpr size_t kOffset = kHugePage / 2;
  const size_t wanted = std::max({kGrowth * needed, kGrowth * mapped_bytes_, expected_bytes_, kHugePage});
  const size_t huge_bytes = RoundUp(std::min(wanted, kLargestMapping) - kOffset, kHugePage);
  char* start = MapPages(kOffset + huge_bytes, kOffset, huge_bytes);
  if (!start) return false;
  mapped_bytes_ += kOffset + huge_bytes;
  free_.push_back({{start, kOffset + huge_bytes, ++mappings_}, true});
  return true;
}

void PageHeap::Unmap(const Pages& pages) {
  UnmapPages(pages.start, pages.bytes);
  mapped_bytes_ -= pages.bytes;
}

Pages PageHeap::Take(size_t bytes) {
  bytes = RoundUp(bytes, PageSize());
  // The entries from `first` to `last` are adjacent, and have `found` bytes together.
  size_t first = 0, found = 0;
  for (size_t last = 0; last < free_.size() || Grow(bytes); ++last) {
    if (last > first && !Adjacent(free_[last - 1], free_[last])) {
      first = last;
      found = 0;
    }
    found += free_[last].bytes;
    if (found < bytes) continue;
    const Pages taken{free_[first].start, bytes, free_[first].mapping};
    free_[last].start = taken.start + bytes;
    free_[last].bytes = found - bytes;
    const size_t used_up = found == bytes ? last + 1 : last;
    free_.erase(free_.begin() + static_cast<ptrdiff_t>(first),
                free_.begin() + static_cast<ptrdiff_t>(used_up));
    return taken;
  }
  return {};
}

void PageHeap::Give(Pages pages) {
  auto next = std::lower_bound(free_.begin(), free_.end(), pages, [](const Pages& a, const Pages& b) {
    return a.mapping != b.mapping ? a.mapping < b.mapping : a.start < b.start;
  });
  if (next != free_.end() && next->recent && Adjacent(pages, *next)) {
    pages.bytes += next->bytes;
    next = free_.erase(next);
  }
  if (next != free_.begin() && next[-1].recent && Adjacent(next[-1], pages)) {
    next[-1].bytes += pages.bytes;
  } else {
    free_.insert(next, {pages, true});
  }
}

void PageHeap::ReleaseIdle() {
  size_t kept = 0;
  for (const Free& pages : free_) {
    if (pages.recent) {
      free_[kept++] = {pages, false};
    } else {
      Unmap(pages);
    }
  }
  free_.resize(kept);
}

void PageHeap::Clear() {
  for (const Free& pages : std::exchange(free_, {})) Unmap(pages);
}

}  // namespace onnx_light::internal
