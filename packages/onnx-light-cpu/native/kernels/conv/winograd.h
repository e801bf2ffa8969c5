// 3x3 convolutions by Winograd's F(4x4, 3x3): 36 multiplications for 16 outputs in place of 144.
// winograd_guard.h decides where that is accurate enough.
#pragma once

#include <algorithm>

#include "gemm/product.h"
#include "kernels/conv/window.h"
#include "kernels/conv/winograd.simd.h"

namespace onnx_light_cpu {

// The tiles that cover the output, numbered by image, row and column.
struct WinogradTiles {
  // The outputs of one tile. Those at the far edges may have fewer than 4 rows or columns.
  struct Place {
    int64_t image, top, left, rows, columns;
  };

  explicit WinogradTiles(const Geometry& g)
      : height(g.y.output),
        width(g.x.output),
        down(CeilDiv(height, kWinogradOut)),
        across(CeilDiv(width, kWinogradOut)),
        count(g.batch * down * across) {}

  Place PlaceOf(int64_t tile) const {
    const int64_t line = tile / across, top = line % down * kWinogradOut, left = tile % across * kWinogradOut;
    return {line / down, top, left, std::min<int64_t>(kWinogradOut, height - top),
            std::min<int64_t>(kWinogradOut, width - left)};
  }

  int64_t height, width, down, across, count;
};

class Winograd {
 public:
  // Takes the direct method's weights, whose rows go by tap and then by channel.
  void Pack(KernelCall& call, const Panels& direct);
  bool packed() const { return weights_ != nullptr; }

  // Takes the output and the epilogue from `result`.
  void Run(KernelCall& call, const Geometry& g, const float* x, const Product& result,
           const Blocking& blocking) const;

 private:
  struct Pass;

  float* weights_ = nullptr;
  int64_t channels_ = 0, filters_ = 0, point_step_ = 0;
};

}  // namespace onnx_light_cpu
