// Whole pages, cut from a few large mappings and joined again when they come back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace onnx_light::internal {

constexpr size_t kHugePage = size_t{2} << 20;

// Heaps start small, so that a small model reserves little address space. Each further mapping is kGrowth
// times what the heap has so far, so that a large model soon gets to kLargestMapping.
constexpr size_t kGrowth = 4, kLargestMapping = 32 * kHugePage;

constexpr size_t RoundUp(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

// Maps zeroed memory in which the byte at `offset` starts a huge page, and asks for huge pages for
// `huge_bytes` from there on. All three sizes are whole pages. Returns null if the system gives no memory.
char* MapPages(size_t bytes, size_t offset, size_t huge_bytes);
void UnmapPages(char* start, size_t bytes);
size_t PageSize();

// What one large tensor leaves serves several smaller ones, and the other way round, so a run touches little
// more than it needs at once. Pages that are out stay mapped whatever happens to the heap. Not thread-safe.
class PageHeap {
 public:
  struct Pages {
    char* start = nullptr;
    size_t bytes = 0;
    uint64_t mapping = 0;  // Mappings are counted from 1.
  };
  static constexpr size_t kLargest = size_t{16} << 20;

  PageHeap() = default;
  PageHeap(const PageHeap&) = delete;
  ~PageHeap() { Clear(); }

  // Returns the first pages that fit, which keeps the rest untouched. `start` is null if the system gives
  // none.
  Pages Take(size_t bytes);
  void Give(Pages pages);
  // Returns to the system what has stayed free since before the last call.
  void ReleaseIdle();
  void Clear();
  // Lets the heap skip the mappings that are smaller than this.
  void Expect(size_t bytes) { expected_bytes_ = bytes; }

 private:
  struct Free : Pages {
    bool recent;  // It has been in use since the last ReleaseIdle.
  };
  bool Grow(size_t needed);
  void Unmap(const Pages& pages);

  // These are sorted by mapping and address. Neighbours are joined if they are equally recent.
  std::vector<Free> free_;
  uint64_t mappings_ = 0;
  size_t mapped_bytes_ = 0, expected_bytes_ = 0;
};

}  // namespace onnx_light::internal
