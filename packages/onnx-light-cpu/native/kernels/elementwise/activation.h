// Finds element-wise operations by name, as the fusions spell them.
#pragma once

#include <string_view>

#include "kernels/elementwise/operations.simd.h"
#include "kernels/kernels.h"

namespace onnx_light_cpu {

// These two search the table, so keep the result rather than calling them in a loop.
const Operation& OperationNamed(std::string_view name);
Activation ActivationNamed(const std::string& name, float alpha = 0, float beta = 0);

// Reads the attributes `<name>` and `<name>_parameters`, which is [alpha, beta].
Activation ReadActivation(const KernelContext& context, const std::string& name = "activation");

}  // namespace onnx_light_cpu
