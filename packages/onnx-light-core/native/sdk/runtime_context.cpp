#include <onnx_core/runtime/runtime_context.h>

#include <algorithm>
#include <set>

#include "../runtime/cores.h"
#include "../runtime/thread_pool.h"
#include "registry.h"
#include "tensors.h"

namespace onnx_light::core::runtime {
namespace {

int DefaultThreads() {
  static const int cores = internal::CountPhysicalCores();
  return std::min(cores, internal::UsableProcessors());
}

}  // namespace
namespace {

// Kernels repack constants, so the plan must not see what the caller writes to them later.
Tensor Copied(const Tensor& tensor, const char* kind, const std::string& name) {
  Require(static_cast<bool>(tensor), kind, " '", name, "' holds no tensor");
  const auto pool = std::make_shared<internal::BufferPool>();
  return internal::ToTensor(internal::DenseCopy(pool, *internal::ToValue(tensor.get())));
}

void Normalize(NodeProto& node) {
  node.domain = internal::CanonicalDomain(node.domain);
  while (!node.input.empty() && node.input.back().empty()) node.input.pop_back();
  std::set<std::string> names;
  for (AttributeProto& a : node.attribute) {
    Require(names.insert(a.name).second, "a ", node.op_type, " node has attribute '", a.name, "' twice");
    if (a.type == OL_ATTRIBUTE_TENSOR) a.tensor = Copied(a.tensor, "attribute", a.name);
    const int kinds[] = {
        a.ints.empty() ? a.type : OL_ATTRIBUTE_INTS, a.floats.empty() ? a.type : OL_ATTRIBUTE_FLOATS,
        a.strings.empty() ? a.type : OL_ATTRIBUTE_STRINGS, !a.tensor ? a.type : OL_ATTRIBUTE_TENSOR};
    Require(std::count(kinds, kinds + 4, a.type) == 4, "attribute '", a.name, "' has values of another type");
  }
}

}  // namespace

RuntimeContext::RuntimeContext(const KernelContext& kernel_context, int threads)
    : opset_(kernel_context.opset()), threads_(threads ? threads : DefaultThreads()) {
  Require(opset_ >= 1, "the opset must be 1 or more, got ", opset_);
  Require(threads >= 0, "the number of threads must be 0 or more, got ", threads);
}

void RuntimeContext::Set(const std::string& name, const Tensor& value) {
  Require(static_cast<bool>(value), "the value for '", name, "' holds no tensor");
  values_[name] = value.Retained();
}

const Tensor& RuntimeContext::Get(const std::string& name) const {
  Require(Has(name), "the context has no value '", name, "'");
  return values_.at(name);
}

void RuntimeContext::RegisterCustomKernel(const std::string& domain, const std::string& op_type,
                                          CustomKernelFn kernel) {
  Require(!op_type.empty() && kernel != nullptr, "a custom kernel needs an operator name and a function");
  custom_[{internal::CanonicalDomain(domain), op_type}] = std::make_shared<CustomKernelFn>(std::move(kernel));
}

ExecutionPlan RuntimeContext::GetExecutionPlan(const GraphProto& source) const {
  const auto graph = std::make_shared<GraphProto>(source);
  std::set<std::string> written, inputs;
  const auto write = [&](const std::string& name) {
    Require(!inputs.count(name), "'", name, "' is read before it is written; nodes run in the graph's order");
    Require(written.insert(name).second, "'", name, "' is written twice");
  };
  for (TensorProto& initializer : graph->ref_initializer()) {
    Require(!initializer.name.empty(), "an initializer has no name");
    write(initializer.name);
    initializer.value = Copied(initializer.value, "initializer", initializer.name);
  }
  std::vector<std::string>& results = graph->ref_output();
  const bool keep_all = results.empty();
  for (NodeProto& node : graph->ref_node()) {
    Normalize(node);
    for (const std::string& name : node.input) {
      if (!name.empty() && !written.count(name)) inputs.insert(name);
    }
    for (const std::string& name : node.output) {
      if (name.empty()) continue;
      write(name);
      if (keep_all) results.push_back(name);
    }
  }
  for (const std::string& name : results) {
    Require(written.count(name) || inputs.count(name), "nothing in the graph gives its output '", name, "'");
  }
  ExecutionPlan plan;
  plan.graph_ = graph;
  plan.inputs_.assign(inputs.begin(), inputs.end());
  return plan;
}

}  // namespace onnx_light::core::runtime
