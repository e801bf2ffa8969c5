// The tuning parameter that decides when a kernel uses more than one thread.
#pragma once

#include <onnx_light/plugin.h>

namespace onnx_light::core::runtime {

// Work on fewer elements than `parallel.minimum_elements` stays on one thread.
class ParallelThreshold {
 public:
  static constexpr const char* kName = "parallel.minimum_elements";

  // Declares the parameter, for KernelEntry::Tunable.
  static Parameter Declare(int64_t usual) {
    constexpr int64_t kNever = int64_t{1} << 40;  // No tensor is this large.
    return {kName, usual, /*minimum=*/1, /*maximum=*/kNever, {usual / 4, usual, usual * 4, usual * 16}};
  }

  explicit ParallelThreshold(const KernelContext& context) : minimum_(context.Tuned(kName)) {}
  // A kernel that is not tuned gives the number itself.
  explicit constexpr ParallelThreshold(int64_t minimum_elements) : minimum_(minimum_elements) {}

  // Calls body(begin, end) on ranges of `count` items, each of which costs as much as `size` elements.
  template <class Body>
  void Ranges(KernelCall& call, int64_t count, int64_t size, const Body& body) const {
    // At the threshold there are two ranges, so the grain is half of it.
    const int64_t grain = count * size < minimum_ ? count : minimum_ / 2 / (size > 0 ? size : 1);
    call.ParallelRanges(count, grain, body);
  }

 private:
  int64_t minimum_;
};

}  // namespace onnx_light::core::runtime
