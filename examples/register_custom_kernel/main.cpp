// Replaces the built-in Abs with a kernel class of our own, and proves that a session runs it.
#include <onnx_core/runtime/kernels/kernel_registry.h>
#include <onnx_core/runtime/runtime_session.h>
#include <onnx_proto/onnx_helper.h>

#include <atomic>
#include <cmath>
#include <iostream>

namespace rt = onnx_light::core::runtime;

namespace {

class ExampleAbsKernel : public rt::KernelBase {
 public:
  static constexpr const char* name = "example:CPU:ai.onnx:Abs";
  static inline std::atomic<int> runs{0};

  explicit ExampleAbsKernel(const rt::KernelContext& context) : KernelBase(context) {
    // Other element types go on to the built-in kernel.
    rt::DeclineUnless(context.input_dtype(0) == rt::kFloat, "it takes float only");
  }

  void Run(rt::KernelCall& call) const override {
    ++runs;
    const rt::Tensor input = call.Input(0);
    const float* x = input.AsFloat();
    float* y = call.Output(0, rt::kFloat, input.shape()).AsFloat();
    for (int64_t i = 0; i < input.size(); ++i) y[i] = std::fabs(x[i]);
  }
};

void RegisterExampleAbsKernel() {
  rt::RegisterKernelFn("", "Abs", rt::Device::kCPU, [](const rt::KernelContext& context) {
    return std::make_unique<ExampleAbsKernel>(context);
  });
  std::cout << "Registered custom kernel class '" << ExampleAbsKernel::name
            << "' for op_type 'Abs' (default domain, CPU device).\n";
}

std::vector<float> RunAbs(const std::vector<float>& x) {
  onnx_light::GraphProto graph;
  graph.ref_node().push_back(onnx_light::MakeNode("Abs", {"x"}, {"y"}));

  rt::RuntimeContext context(rt::KernelContext(rt::DefaultOpset(18)));
  context.Set("x", rt::Tensor::FromFloat("x", {static_cast<int64_t>(x.size())}, x));
  rt::RuntimeSession session(context.GetExecutionPlan(graph));
  session.Run(context);

  const rt::Tensor& y = context.Get("y");
  return {y.AsFloat(), y.AsFloat() + y.size()};
}

}  // namespace

int main() try {
  // The other order works as well.
  onnx_light::onnx_kernels::RegisterKernelFunctions();
  RegisterExampleAbsKernel();

  const std::vector<float> y = RunAbs({-1.0f, 2.0f, -3.5f, 0.0f});
  std::cout << "y = [";
  for (size_t i = 0; i < y.size(); ++i) std::cout << (i ? ", " : "") << y[i];
  std::cout << "]\n";

  const int runs = ExampleAbsKernel::runs;
  rt::Require(runs == 1, "the custom kernel ran ", runs, " times, and should have run once");
  rt::Require(y == std::vector<float>{1.0f, 2.0f, 3.5f, 0.0f}, "y is not |x|");
  std::cout << "PASS: the custom '" << ExampleAbsKernel::name
            << "' kernel ran and produced the expected output.\n";
  return 0;
} catch (const std::exception& error) {
  std::cerr << "FAIL: " << error.what() << "\n";
  return 1;
}
