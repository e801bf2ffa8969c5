// Softmax and LogSoftmax.
#include <onnx_light/rows.h>

#include "kernels/kernels.h"
#include "kernels/softmax/softmax.simd.h"

namespace onnx_light_cpu {
namespace {

template <bool kLogarithm>
struct Softmax : SoftmaxAxis {
  using SoftmaxAxis::SoftmaxAxis;

  void operator()(const float* x, float* y, const RowBlock& block) const {
    if (block.step == 1) {
      SoftmaxLoops().rows(x, y, block.rows, block.length, kLogarithm);
    } else {
      SoftmaxLoops().columns(x, y, block.length, block.step, block.rows, kLogarithm);
    }
  }
};

}  // namespace

void AddSoftmaxKernels(KernelList& list) {
  AddRows<Softmax<false>, float>(list, "Softmax");
  AddRows<Softmax<true>, float>(list, "LogSoftmax");
}

}  // namespace onnx_light_cpu
