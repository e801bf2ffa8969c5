#include <algorithm>

#include "kernels/kernels.h"
#include "kernels/normalization/rows.simd.h"

namespace onnx_light_cpu {
namespace {

struct Softmax : KernelBase {
  explicit Softmax(const KernelContext& context)
      : KernelBase(context),
        logarithm(context.op_type() == "LogSoftmax"),
        flattens(context.opset() < 13),
        axis(context.Int("axis", flattens ? 1 : -1)),
        threshold(context) {}

  void Run(KernelCall& call) const override {
    const Tensor input = call.Input(0);
    const Shape shape = input.shape();
    const int first = NormalizeAxis(axis, shape.size()), last = flattens ? shape.size() : first + 1;
    const int64_t outer = shape.Product(0, first), length = shape.Product(first, last),
                  inner = shape.Product(last, shape.size());
    const float* x = input.AsFloat();
    float* y = call.Output(0, kFloat, shape, 0).AsFloat();
    if (input.size() == 0) return;
    if (inner == 1) {
      return threshold.Ranges(call, outer, length + 32, [&](int64_t begin, int64_t end) {
        Rows().softmax(x + begin * length, y + begin * length, end - begin, length, logarithm);
      });
    }
    constexpr int64_t kStrip = 64;
    const int64_t strips = CeilDiv(inner, kStrip);
    threshold.Ranges(call, outer * strips, length * kStrip, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t column = i % strips * kStrip, start = i / strips * length * inner + column;
        Rows().softmax_columns(x + start, y + start, length, inner, std::min(kStrip, inner - column),
                               logarithm);
      }
    });
  }

  bool logarithm;
  bool flattens;  // before opset 13, all axes from `axis` on count as one
  int64_t axis;
  ParallelThreshold threshold;
};

}  // namespace

void AddSoftmaxKernels(KernelList& list) {
  for (const char* name : {"Softmax", "LogSoftmax"}) {
    list.Add<Softmax>(name).Dtypes({kFloat}).Tunable(
        {ParallelThreshold::Declare(8192)},
        R"([{"inputs": [[16, 128]]}, {"inputs": [[64, 128]]}, {"inputs": [[256, 128]]}])");
  }
}

}  // namespace onnx_light_cpu
