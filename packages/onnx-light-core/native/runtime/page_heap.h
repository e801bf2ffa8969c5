// Whole pages, cut from a few large mappings and joined again when they come back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace onnx_light::internal {

constexpr size_t kHugePage = size_t{2} << 20;

// What one large tensor leaves serves several smaller ones, and the other way round, so a run touches little
// more than it needs at once. Pages that are out stay mapped whatever happens to the heap. Not thread-safe.
class PageHeap {
 public:
  struct Pages {
    char* start = nullptr;
    size_t bytes = 0;
    uint64_t mapping = 0;  // counted from 1
  };
  static constexpr size_t kLargest = size_t{16} << 20;

  PageHeap() = default;
  PageHeap(const PageHeap&) = delete;
  ~PageHeap() { Clear(); }

  // The first that fit, which keeps the rest untouched. `start` is null if the system gives none.
  Pages Take(size_t bytes);
  void Give(Pages pages);
  // Returns to the system what has stayed free since before the last call.
  void Age();
  void Clear();

 private:
  struct Free : Pages {
    bool recent;
  };
  bool Grow();

  std::vector<Free> free_;  // by mapping and address; neighbours are joined if they are equally recent
  uint64_t mappings_ = 0;
};

}  // namespace onnx_light::internal
