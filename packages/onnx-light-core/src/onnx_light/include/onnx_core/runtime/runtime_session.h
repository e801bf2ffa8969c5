#pragma once

#include <onnx_core/runtime/runtime_context.h>

namespace onnx_light::core::runtime {

// Runs a plan. A node's kernel is chosen and prepared when it first meets inputs of some element types and
// ranks, and kept until the kernels on offer or the context's settings change.
class RuntimeSession {
 public:
  explicit RuntimeSession(ExecutionPlan plan);

  // Reads the inputs from the context and stores the results there, dense and in memory of their own.
  // Threads may share a session if each has its own context. On an Error the context is unchanged.
  void Run(RuntimeContext& context) const;

  // Returns "<library>:CPU:<domain>:<op_type>" for each node as it last ran, or "" if it has not run.
  std::vector<std::string> UsedKernels() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace onnx_light::core::runtime
