#pragma once

#include <onnx_core/runtime/kernels/kernel_registry.h>
#include <onnx_proto/onnx_helper.h>

#include <map>

namespace onnx_light::core::runtime {

// Takes a node's inputs, which it must not write to, and returns its outputs. Omitted inputs are false.
// It may be called from several threads at once.
using CustomKernelFn = std::function<std::vector<Tensor>(const NodeProto&, const std::vector<Tensor>&)>;

// A checked copy of a graph and its constants.
class ExecutionPlan {
 private:
  friend class RuntimeContext;
  friend class RuntimeSession;
  ExecutionPlan() = default;

  std::shared_ptr<const GraphProto> graph_;
  std::vector<std::string> inputs_;
};

// The named values of a run, and the settings that choose its kernels. For one thread at a time.
class RuntimeContext {
 public:
  // The opset is that of ai.onnx; other domains are at version 1. 0 threads is one for each usable core.
  explicit RuntimeContext(const KernelContext& kernel_context, int threads = 0);

  // The context shares the tensor's memory, and no run writes to it.
  void Set(const std::string& name, const Tensor& value);
  bool Has(const std::string& name) const { return values_.count(name) != 0; }
  const Tensor& Get(const std::string& name) const;

  // For the runs with this context and its later copies, ahead of every registered kernel.
  void RegisterCustomKernel(const std::string& domain, const std::string& op_type, CustomKernelFn kernel);

  // Throws if a value is written twice or read before it is written.
  ExecutionPlan GetExecutionPlan(const GraphProto& graph) const;

 private:
  friend class RuntimeSession;
  using CustomKernels = std::map<std::pair<std::string, std::string>, std::shared_ptr<CustomKernelFn>>;

  int opset_, threads_;
  std::map<std::string, Tensor> values_;
  CustomKernels custom_;
};

}  // namespace onnx_light::core::runtime
