// The registry of a program that links the runtime.
#pragma once

#include <onnx_core/runtime/kernels/kernel_registry.h>

#include <vector>

namespace onnx_light::internal {

inline std::string CanonicalDomain(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

using KernelRef = std::shared_ptr<const OlKernel>;

// A kernel whose factory may hold state, which a KernelEntry's cannot.
KernelRef KernelFromFactory(const char* library, const std::string& domain, const std::string& op_type,
                            core::runtime::Device device, core::runtime::KernelFn factory);

// Every registered kernel, in order of preference. A registration makes a new list and leaves this one alone.
std::shared_ptr<const std::vector<KernelRef>> RegisteredKernels();

}  // namespace onnx_light::internal
