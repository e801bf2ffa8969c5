// Choosing a node's kernel without shape inference: from the inputs that it really gets.
#pragma once

#include <onnx_core/runtime/runtime_context.h>

#include <list>
#include <mutex>

#include "../runtime/prepared.h"
#include "registry.h"

namespace onnx_light::internal {

// A step of a plan that forwards each call to the kernel for the types and ranks of that call's inputs.
class Dispatcher {
 public:
  // `constants` has an entry for each input, empty unless it is an initializer.
  Dispatcher(const NodeProto& node, int opset, std::vector<ValueRef> constants,
             std::vector<KernelRef> candidates, std::shared_ptr<Resources> resources);

  // The step refers to this dispatcher, which must outlive it.
  std::shared_ptr<const Prepared> AsStep();
  std::string last_used() const;

 private:
  struct Choice {
    std::vector<std::pair<int32_t, int32_t>> types;  // These are each input's element type and rank.
    std::shared_ptr<Prepared> prepared;
    std::vector<size_t> released;
    std::string name;
  };
  int Run(Call& call);
  const Choice& ChoiceFor(const OlCall& call);
  Choice Choose(const OlCall& call);

  NodeDescription node_;
  std::vector<ValueRef> constants_;
  std::vector<KernelRef> candidates_;
  std::shared_ptr<Resources> resources_;
  mutable std::mutex mutex_;
  std::list<Choice> choices_;  // The most recently used comes first.
};

// The kernel that runs a context's function for one node.
KernelRef CustomKernel(const NodeProto& node, std::shared_ptr<core::runtime::CustomKernelFn> function);

}  // namespace onnx_light::internal
