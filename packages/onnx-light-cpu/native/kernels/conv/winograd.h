// 3x3 convolutions by Winograd's F(4x4, 3x3): 36 multiplications for 16 outputs in place of 144.
// Its error is a few millionths of the largest value that a 6x6 tile of the input contributes.
#pragma once

#include "gemm/product.h"
#include "kernels/conv/window.h"

namespace onnx_light_cpu {

class Winograd {
 public:
  // From the direct method's weights, whose rows go by tap and then by channel.
  void Pack(KernelCall& call, const Panels& direct);
  bool packed() const { return weights_ != nullptr; }

  static int64_t Tiles(const Geometry& g) {
    return g.batch * CeilDiv(g.y.output, kWinogradOut) * CeilDiv(g.x.output, kWinogradOut);
  }

  // Takes the output and the epilogue from `result`. Returns false, with the output unusable, if an infinity
  // or a NaN took part: the transforms would spread it to neighbours that it does not belong to.
  bool Run(KernelCall& call, const Geometry& g, const float* x, const Product& result,
           const Blocking& blocking) const;

 private:
  struct Pass;

  float* weights_ = nullptr;
  int64_t channels_ = 0, filters_ = 0, point_step_ = 0;
};

}  // namespace onnx_light_cpu
