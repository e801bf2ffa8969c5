// Element-wise operations by name, as the fusions spell them.
#pragma once

#include "kernels/elementwise/elementwise.simd.h"
#include "kernels/kernels.h"

namespace onnx_light_cpu {

inline Operation OperationNamed(const std::string& name) {
  for (int i = 0; i < static_cast<int>(Operation::kCount); ++i) {
    if (name == kOperationNames[i]) return static_cast<Operation>(i);
  }
  Fail("there is no element-wise operation '", name, "'");
}

constexpr bool IsBinary(Operation operation) { return operation < Operation::kIdentity; }

// From the attributes `<name>` and `<name>_parameters`, which is [alpha, beta].
inline Activation ReadActivation(const KernelContext& context, const std::string& name = "activation") {
  std::vector<float> parameters = context.Floats((name + "_parameters").c_str());
  parameters.resize(2);
  const Operation operation = OperationNamed(context.String(name.c_str(), "Identity"));
  Require(!IsBinary(operation), "an activation takes one input");
  return {operation, parameters[0], parameters[1]};
}

}  // namespace onnx_light_cpu
