// A plugin for the headers beside it, which are those of release 0.1.0. Neither may ever change.
#include <onnx_light/python.h>

#include <algorithm>
#include <cmath>

namespace rt = onnx_light::core::runtime;

struct Abs : rt::KernelBase {
  using KernelBase::KernelBase;

  void Run(rt::KernelCall& call) const override {
    const rt::Tensor input = call.Input(0);
    const float* x = input.AsFloat();
    float* y = call.Output(0, rt::kFloat, input.shape()).AsFloat();
    call.ParallelRanges(input.size(), 64, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) y[i] = std::fabs(x[i]);
    });
  }
};

// It keeps its constant second operand, and goes through scratch memory.
struct Add : rt::KernelBase {
  explicit Add(const rt::KernelContext& node) : KernelBase(node) {
    rt::DeclineUnless(node.is_constant(1) && node.input_rank(1) == 0, "it adds a constant scalar");
  }

  void Pack(rt::KernelCall& call) override {
    float* kept = call.Keep<float>(1);
    *kept = call.Input(1).AsFloat()[0];
    term = kept;
  }

  void Run(rt::KernelCall& call) const override {
    const rt::Tensor input = call.Input(0);
    float* sums = call.Scratch<float>(input.size());
    for (int64_t i = 0; i < input.size(); ++i) sums[i] = input.AsFloat()[i] + *term;
    std::copy_n(sums, input.size(), call.Output(0, rt::kFloat, input.shape()).AsFloat());
  }

  const float* term = nullptr;
};

PyMODINIT_FUNC PyInit_released() {
  static PyModuleDef definition = {
      PyModuleDef_HEAD_INIT, "released", nullptr, -1, nullptr, nullptr, nullptr, nullptr, nullptr};
  auto* list = new rt::KernelList("released");
  list->Add<Abs>("Abs").Dtypes({rt::kFloat});
  list->Add<Add>("Add").Dtypes({rt::kFloat}).Opsets(7, 21);
  PyObject* module = PyModule_Create(&definition);
  PyModule_AddObject(module, "kernels", rt::ExportKernels(*list));
  return module;
}
