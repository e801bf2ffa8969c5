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

constexpr size_t kMapping = 4 * PageHeap::kLargest;

#ifdef _WIN32
size_t PageSize() { return 4096; }
char* Map(size_t) { return nullptr; }
void Unmap(const Pages&) {}
#else
size_t PageSize() {
  static const auto size = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  return size;
}
char* Map(size_t bytes) {
  void* mapped = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return mapped == MAP_FAILED ? nullptr : static_cast<char*>(mapped);
}
void Unmap(const Pages& pages) {
  if (pages.bytes) munmap(pages.start, pages.bytes);
}
#endif

bool Touch(const Pages& a, const Pages& b) { return a.mapping == b.mapping && a.start + a.bytes == b.start; }

}  // namespace

bool PageHeap::Grow() {
  char* start = Map(kMapping);
  if (!start) return false;
  // Huge pages begin half of one in, so that a small model does not pay for a whole one.
  const size_t skipped =
      (kHugePage - (reinterpret_cast<uintptr_t>(start) + kHugePage / 2) % kHugePage) % kHugePage;
  Unmap({start, skipped});
#ifdef MADV_HUGEPAGE
  madvise(start + skipped + kHugePage / 2, kMapping - skipped - kHugePage / 2, MADV_HUGEPAGE);
#endif
  free_.push_back({{start + skipped, kMapping - skipped, ++mappings_}, true});
  return true;
}

Pages PageHeap::Take(size_t bytes) {
  bytes = (bytes + PageSize() - 1) / PageSize() * PageSize();
  for (size_t first = 0, last = 0, found = 0; last < free_.size() || Grow(); ++last) {
    if (last > first && !Touch(free_[last - 1], free_[last])) first = last, found = 0;
    found += free_[last].bytes;
    if (found < bytes) continue;
    const Pages taken{free_[first].start, bytes, free_[first].mapping};
    free_[last].start = taken.start + bytes;
    free_[last].bytes = found - bytes;
    free_.erase(free_.begin() + static_cast<ptrdiff_t>(first),
                free_.begin() + static_cast<ptrdiff_t>(last + (found == bytes)));
    return taken;
  }
  return {};
}

void PageHeap::Give(Pages pages) {
  auto next = std::lower_bound(free_.begin(), free_.end(), pages, [](const Pages& a, const Pages& b) {
    return a.mapping != b.mapping ? a.mapping < b.mapping : a.start < b.start;
  });
  if (next != free_.end() && next->recent && Touch(pages, *next)) {
    pages.bytes += next->bytes;
    next = free_.erase(next);
  }
  if (next != free_.begin() && next[-1].recent && Touch(next[-1], pages)) {
    next[-1].bytes += pages.bytes;
  } else {
    free_.insert(next, {pages, true});
  }
}

void PageHeap::Age() {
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
