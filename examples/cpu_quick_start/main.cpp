// A dense layer and a Relu on the CPU plugin's SIMD kernels.
#include <onnx_core/runtime/kernels/kernel_context.h>
#include <onnx_core/runtime/memory/simple_tensor.h>
#include <onnx_core/runtime/runtime_context.h>
#include <onnx_core/runtime/runtime_session.h>
#include <onnx_light_cpu/kernels/register_kernels.h>
#include <onnx_proto/onnx_helper.h>

#include <iostream>

namespace rt = ONNX_LIGHT_NAMESPACE::core::runtime;
using ONNX_LIGHT_NAMESPACE::MakeNode;

int main() {
  onnx_light_cpu::RegisterAllKernels();

  ONNX_LIGHT_NAMESPACE::GraphProto graph;
  graph.ref_initializer().push_back({"w", rt::Tensor::FromFloat("w", {2, 2}, {1, 2, -3, -4})});
  graph.ref_node().push_back(MakeNode("Gemm", {"x", "w"}, {"product"}, {{"transB", 1}}));
  graph.ref_node().push_back(MakeNode("Relu", {"product"}, {"y"}));

  rt::RuntimeContext context(rt::KernelContext(rt::DefaultOpset(18)));
  context.Set("x", rt::Tensor::FromFloat("x", {1, 2}, {1, 1}));
  rt::RuntimeSession session(context.GetExecutionPlan(graph));
  session.Run(context);

  const float* y = context.Get("y").AsFloat();
  std::cout << "y = [" << y[0] << ", " << y[1] << "]\n";
  for (const std::string& kernel : session.UsedKernels()) std::cout << kernel << "\n";
}
