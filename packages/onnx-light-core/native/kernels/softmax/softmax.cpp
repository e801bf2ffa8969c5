// Softmax in plain C++.
#include <onnx_light/rows.h>

#include <cmath>

#include "../builtins.h"

namespace onnx_light::kernels {
namespace {

struct Softmax : SoftmaxAxis {
  using SoftmaxAxis::SoftmaxAxis;

  template <class T>
  void operator()(const T* x, T* y, const RowBlock& block) const {
    const int64_t step = block.step, end = block.length * step;
    for (int64_t row = 0; row < block.rows; ++row, x += block.row_step, y += block.row_step) {
      T largest = x[0];
      for (int64_t i = 0; i < end; i += step) largest = std::max(largest, x[i]);
      double sum = 0;
      for (int64_t i = 0; i < end; i += step) {
        y[i] = std::exp(x[i] - largest);
        sum += y[i];
      }
      for (int64_t i = 0; i < end; i += step) y[i] /= static_cast<T>(sum);
    }
  }
};

}  // namespace

void AddSoftmaxKernels(KernelList& list) {
  // Calibration also tries lower thresholds than it usually would, because std::exp is slow.
  Parameter threshold = ParallelThreshold::Declare(4 * kRowsThreshold);
  threshold.candidates = ParallelThreshold::Declare(kRowsThreshold).candidates;
  AddRows<Softmax, float, double>(list, "Softmax")
      .Tunable({threshold},
               R"([{"inputs": [[32, 128]]}, {"inputs": [[128, 128]]}, {"inputs": [[512, 128]]}])");
}

}  // namespace onnx_light::kernels
