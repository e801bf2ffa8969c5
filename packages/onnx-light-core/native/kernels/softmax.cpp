// Softmax in plain C++.
#include <cmath>

#include "builtins.h"

namespace onnx_light::kernels {
namespace {

struct Softmax : KernelBase {
  explicit Softmax(const KernelContext& context)
      : KernelBase(context),
        flattens(context.opset() < 13),
        axis(context.Int("axis", flattens ? 1 : -1)),
        minimum_elements(context.Tuned("parallel.minimum_elements")) {}

  void Run(KernelCall& call) const override {
    call.Input(0).dtype() == kDouble ? Normalize<double>(call) : Normalize<float>(call);
  }

  template <class T>
  void Normalize(KernelCall& call) const {
    const Tensor input = call.Input(0);
    const Shape shape = input.shape();
    const int first = flattens && axis == shape.size() ? shape.size() : NormalizeAxis(axis, shape.size());
    const int last = flattens ? shape.size() : first + 1;
    const int64_t length = shape.Product(first, last), step = shape.Product(last, shape.size());
    T* output = call.Output(0, input.dtype(), shape).As<T>();
    if (input.size() == 0) return;
    const int64_t rows = input.size() / length;
    const int64_t grain = input.size() < minimum_elements ? rows : minimum_elements / 2 / length;
    call.ParallelRanges(rows, grain, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t start = row / step * step * length + row % step;
        const T* x = input.As<T>() + start;
        T* y = output + start;
        T largest = x[0];
        for (int64_t i = 1; i < length; ++i) largest = x[i * step] > largest ? x[i * step] : largest;
        double sum = 0;
        for (int64_t i = 0; i < length; ++i) sum += y[i * step] = std::exp(x[i * step] - largest);
        for (int64_t i = 0; i < length; ++i) y[i * step] /= static_cast<T>(sum);
      }
    });
  }

  bool flattens;  // before opset 13, all axes from `axis` on count as one
  int64_t axis, minimum_elements;
};

}  // namespace

void AddSoftmaxKernels(KernelList& list) {
  list.Add<Softmax>("Softmax")
      .Dtypes({kFloat, kDouble})
      .Tunable({{"parallel.minimum_elements", 32768, 1, int64_t{1} << 40, {2048, 8192, 32768, 131072}}},
               R"([{"inputs": [[32, 128]]}, {"inputs": [[128, 128]]}, {"inputs": [[512, 128]]}])");
}

}  // namespace onnx_light::kernels
