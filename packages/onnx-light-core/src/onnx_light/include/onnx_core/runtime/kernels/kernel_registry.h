// The kernels of a program that links the runtime. A node goes to the first that accepts it: its context's
// custom kernel, the explicit registration, the libraries by name, the built-ins. The order of the calls
// below makes no difference, and any thread may make them.
#pragma once

#include <onnx_light/plugin.h>

#include <functional>
#include <memory>

namespace onnx_light::core::runtime {

enum class Device : int32_t { kUndefined = OL_DEVICE_UNDEFINED, kCPU = OL_DEVICE_CPU, kGPU0 = 0 };

// Makes the kernel for one node, or throws Declined.
using KernelFn = std::function<std::unique_ptr<KernelBase>(const KernelContext&)>;

// Replaces any earlier call for the same domain, operator and device, from each session's next run on.
// "" and "ai.onnx" are the same domain. Sessions use the kernels of Device::kCPU.
void RegisterKernelFn(const std::string& domain, const std::string& op_type, Device device, KernelFn factory);

// Adds a library's kernels, which must live as long as the program. Adding a list again changes nothing.
// Throws if the list was built for another ABI.
void RegisterKernelList(const OlKernelList& list);

// Returns the name of each registered kernel, built-in ones included, in order of preference.
std::vector<std::string> RegisteredKernelNames();

}  // namespace onnx_light::core::runtime

namespace onnx_light::onnx_kernels {

// Adds the built-in kernels, behind all others.
void RegisterKernelFunctions();

}  // namespace onnx_light::onnx_kernels
