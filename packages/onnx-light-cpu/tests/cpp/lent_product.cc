// A stranger's MatMul on the product that the CPU plugin lends. test_public_sdk.py compiles it.
#include <onnx_light_cpu/plugin.h>

namespace rt = onnx_light::core::runtime;
using onnx_light_cpu::sdk::PackedMatrix;

class MatMul : public rt::KernelBase {
 public:
  explicit MatMul(const rt::KernelContext& node) : KernelBase(node), is_constant_(node.is_constant(1)) {
    rt::DeclineUnless(node.input_rank(0) == 2 && node.input_rank(1) == 2, "it takes matrices");
  }

  void Pack(rt::KernelCall& call) override {
    if (is_constant_) weights_ = PackedMatrix::Keep(call, call.Input(1));
  }

  void Run(rt::KernelCall& call) const override {
    const rt::Tensor a = call.Input(0);
    const PackedMatrix b = is_constant_ ? weights_ : PackedMatrix::Scratch(call, call.Input(1));
    rt::Require(a.dim(1) == b.depth(), "the depths differ");
    float* c = call.Output(0, rt::kFloat, {a.dim(0), b.columns()}).AsFloat();
    b.Multiply(call, a.AsFloat(), a.dim(0), nullptr, c);
  }

 private:
  bool is_constant_;
  PackedMatrix weights_;
};

void AddKernels(rt::KernelList& list) { list.Add<MatMul>("MatMul").Dtypes({rt::kFloat}); }

OL_CPU_PYTHON_MODULE(lent, "lent", AddKernels)
