#include <random>

#include "../../native/runtime/page_heap.h"
#include "check.h"

#ifndef _WIN32

using onnx_light::internal::PageHeap;

namespace {

constexpr size_t kMegabyte = size_t{1} << 20;

TEST(FreedPagesAreJoinedAndCut) {
  PageHeap heap;
  const auto a = heap.Take(3 * kMegabyte), b = heap.Take(2 * kMegabyte), c = heap.Take(kMegabyte);
  heap.Give(a);
  heap.ReleaseIdle();
  heap.Give(b);
  const auto large = heap.Take(4 * kMegabyte), small = heap.Take(kMegabyte);
  CHECK(large.start == a.start && small.start + small.bytes == c.start);
  for (const auto& pages : {large, small, c}) heap.Give(pages);
}

// Each holder's mark would be overwritten if two overlapped, and unreadable if its pages were unmapped.
TEST(PagesThatAreOutStayWhole) {
  PageHeap heap;
  std::mt19937 random(0);
  std::vector<PageHeap::Pages> held(24);
  for (int turn = 0; turn < 3000; ++turn) {
    const size_t slot = random() % held.size();
    PageHeap::Pages& pages = held[slot];
    if (pages.start) {
      CHECK(pages.start[0] == static_cast<char>(slot) && pages.start[pages.bytes - 1] == pages.start[0]);
      heap.Give(pages);
    }
    const size_t bytes = 1 + random() % (turn % 3 ? kMegabyte : PageHeap::kLargest);
    pages = heap.Take(bytes);
    CHECK(pages.start && pages.bytes >= bytes);
    pages.start[0] = pages.start[pages.bytes - 1] = static_cast<char>(slot);
    for (const auto& other : held) {
      CHECK(&other == &pages || other.start + other.bytes <= pages.start ||
            pages.start + pages.bytes <= other.start);
    }
    if (turn % 97 == 0) heap.ReleaseIdle();
    if (turn % 1001 == 0) heap.Clear();
  }
  for (const auto& pages : held) heap.Give(pages);
}

}  // namespace

#endif
