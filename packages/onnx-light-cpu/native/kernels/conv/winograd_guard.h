// Decides where Winograd's method is as good as the direct one.
//
// The method mixes all 36 pixels of a tile and all 9 taps of a filter, so every output gets a rounding error
// in proportion to the largest of them, even to those that it does not depend on. It also rounds where a
// direct sum is exact. The guard therefore refuses, at load, filters that are sparse, lopsided or made of
// round numbers; and, in each run, tiles in which a window is far smaller than the rest or holds only round
// numbers. What passes has an error below 1e-5 of the norm of its own filter times that of its own window.
#pragma once

#include "gemm/panels.h"
#include "kernels/conv/window.h"

namespace onnx_light_cpu {

class WinogradGuard {
 public:
  // Takes the direct method's weights, whose rows go by tap and then by channel. Only Pack may call this.
  bool AcceptsFilters(KernelCall& call, const Panels& weights);

  // Returns the tiles that need the direct method, in ascending order.
  std::vector<int64_t> RefusedTiles(KernelCall& call, const Geometry& g, const float* x) const;

 private:
  // Sets the channels' shares, and returns whether the filters suit the method.
  bool ExamineFilters(KernelCall& call, const Panels& weights);

  // For each channel, the largest share that it has in any filter's squared norm. It puts channels of
  // different units on one scale.
  float* channel_shares_ = nullptr;
};

}  // namespace onnx_light_cpu
