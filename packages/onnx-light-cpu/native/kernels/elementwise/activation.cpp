#include "kernels/elementwise/activation.h"

namespace onnx_light_cpu {

const Operation& OperationNamed(std::string_view name) {
  for (const Operation* operation = Operations().first; operation != Operations().last; ++operation) {
    if (name == operation->name) return *operation;
  }
  Fail("there is no element-wise operation '", std::string(name), "'");
}

Activation ActivationNamed(const std::string& name, float alpha, float beta) {
  if (name == "Identity") return {};
  const Operation& operation = OperationNamed(name);
  Require(operation.arity == 1, "an activation takes one input");
  Activation activation{Activation::kOther, operation.unary, alpha, beta};
  if (name == "Relu") activation.kind = Activation::kRelu;
  if (name == "Clip") activation.kind = Activation::kClip;
  return activation;
}

Activation ReadActivation(const KernelContext& context, const std::string& name) {
  std::vector<float> parameters = context.Floats((name + "_parameters").c_str());
  parameters.resize(2);
  return ActivationNamed(context.String(name.c_str(), "Identity"), parameters[0], parameters[1]);
}

}  // namespace onnx_light_cpu
