// Kernels with planted faults, beside sound ones.
#include <onnx_light/python.h>

#include <cmath>

namespace rt = onnx_light::core::runtime;

enum class Fault { kNone, kNullPointer, kOverrun, kUnderrun };

template <float (*kFunction)(float), Fault kFault>
struct Unary : rt::KernelBase {
  using KernelBase::KernelBase;

  void Run(rt::KernelCall& call) const override {
    const rt::Tensor x = call.Input(0);
    float* volatile y = call.Output(0, rt::kFloat, x.shape()).AsFloat();
    if (kFault == Fault::kNullPointer) y = nullptr;
    for (int64_t i = 0; i < x.size(); ++i) y[i] = kFunction(x.AsFloat()[i]);
    if (kFault == Fault::kOverrun) y[x.size()] = 0;
    if (kFault == Fault::kUnderrun) y[-1] = 0;
  }
};

void AddKernels(rt::KernelList& list) {
  list.Add<Unary<fabsf, Fault::kNullPointer>>("Abs").Dtypes({rt::kFloat});
  list.Add<Unary<ceilf, Fault::kOverrun>>("Ceil").Dtypes({rt::kFloat});
  list.Add<Unary<floorf, Fault::kUnderrun>>("Floor").Dtypes({rt::kFloat});
  list.Add<Unary<sqrtf, Fault::kNone>>("Sqrt").Dtypes({rt::kFloat}).AnyLayout();
  list.Add<Unary<expf, Fault::kNone>>("Exp").Dtypes({rt::kFloat}).Gpu(1);
}

OL_PYTHON_MODULE(faulty, "faulty", AddKernels)
