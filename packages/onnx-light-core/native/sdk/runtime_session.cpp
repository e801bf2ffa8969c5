#include <onnx_core/runtime/runtime_session.h>

#include <deque>
#include <tuple>

#include "../runtime/plan.h"
#include "dispatch.h"
#include "tensors.h"

namespace onnx_light::core::runtime {
namespace {

using internal::KernelRef;
using internal::ValueRef;

// The choice of kernels depends on these settings, and on the inputs.
struct Settings {
  int opset, threads;
  std::shared_ptr<const std::vector<KernelRef>> registered;
  std::map<std::pair<std::string, std::string>, std::shared_ptr<CustomKernelFn>> custom;

  bool operator==(const Settings& other) const {
    return std::tie(opset, threads, registered, custom) ==
           std::tie(other.opset, other.threads, other.registered, other.custom);
  }
  int OpsetOf(const NodeProto& node) const { return node.domain.empty() ? opset : 1; }
};

std::string Describe(const NodeProto& node, size_t index) {
  return "node " + (node.name.empty() ? std::to_string(index) : "'" + node.name + "'") + " (" +
         (node.domain.empty() ? "" : node.domain + ":") + node.op_type + ")";
}

std::vector<KernelRef> Candidates(const NodeProto& node, const Settings& settings) {
  const auto custom = settings.custom.find({node.domain, node.op_type});
  if (custom != settings.custom.end()) return {internal::CustomKernel(node, custom->second)};
  const int opset = settings.OpsetOf(node);
  std::vector<KernelRef> found;
  for (const KernelRef& k : *settings.registered) {
    if (node.op_type == k->op_type && node.domain == internal::CanonicalDomain(k->domain) &&
        k->device == OL_DEVICE_CPU && k->since <= opset && (k->until == 0 || opset <= k->until)) {
      found.push_back(k);
    }
  }
  return found;
}

// Says what to do about a node that has no candidates.
std::string Remedy(const NodeProto& node, const Settings& settings) {
  const auto serves = [&](const OlKernel& k) {
    return node.op_type == k.op_type && node.domain == internal::CanonicalDomain(k.domain);
  };
  bool has_builtins = false, has_cpu_plugin = false;
  for (const KernelRef& k : *settings.registered) {
    if (serves(*k) && k->device != OL_DEVICE_CPU)
      return KernelName(*k) + " is for another device, and these sessions run on the CPU";
    if (serves(*k)) return KernelName(*k) + " is for other opsets";
    has_builtins |= std::string(k->library) == "onnx_light";
    has_cpu_plugin |= std::string(k->library) == "onnx_light_cpu";
  }
  const std::string own = "give it a kernel with RegisterKernelFn, or run the model from Python";
  if (has_cpu_plugin) return own;
  if (has_builtins) return "onnx_light_cpu::RegisterAllKernels() adds more operators; otherwise " + own;
  return "onnx_kernels::RegisterKernelFunctions() adds the built-in kernels, and "
         "onnx_light_cpu::RegisterAllKernels() also those of networks, such as Conv";
}

// A graph on the executor, under one set of settings.
struct Lowered {
  Lowered(const GraphProto& graph, const std::vector<std::string>& inputs, Settings chosen)
      : settings(std::move(chosen)),
        resources(std::make_shared<internal::Resources>(settings.threads)),
        plan(resources) {
    std::map<std::string, int> slots{{"", internal::kNoSlot}};
    std::map<std::string, ValueRef> initializers;
    for (const std::string& name : inputs) slots[name] = plan.AddInput();
    for (const TensorProto& initializer : graph.ref_initializer()) {
      const ValueRef value = initializers[initializer.name] = internal::ToValue(initializer.value.get());
      slots[initializer.name] = plan.AddConstant(value);
    }
    for (const NodeProto& node : graph.ref_node()) {
      std::vector<KernelRef> candidates = Candidates(node, settings);
      if (candidates.empty()) {
        Fail("no kernel is registered for ", Describe(node, nodes.size()), " at opset ",
             settings.OpsetOf(node), "; ", Remedy(node, settings));
      }
      std::vector<int> operands;
      std::vector<ValueRef> constants;
      for (const std::string& name : node.input) {
        operands.push_back(slots.at(name));
        constants.push_back(initializers[name]);
      }
      nodes.emplace_back(node, settings.OpsetOf(node), std::move(constants), std::move(candidates),
                         resources);
      int slot = plan.AddStep(nodes.back().AsStep(), operands, std::vector<int32_t>(node.output.size()));
      for (const std::string& name : node.output) slots.emplace(name, slot++);
    }
    std::vector<int> results;
    for (const std::string& name : graph.ref_output()) results.push_back(slots.at(name));
    plan.Finish(results);
  }

  Settings settings;
  std::shared_ptr<internal::Resources> resources;
  std::deque<internal::Dispatcher> nodes;
  internal::Plan plan;
};

}  // namespace

struct RuntimeSession::State {
  explicit State(ExecutionPlan given) : plan(std::move(given)) {}

  // Contexts with different settings may take turns, so a few are kept.
  std::shared_ptr<const Lowered> LoweredFor(Settings settings) {
    const std::lock_guard<std::mutex> hold(mutex);
    for (auto entry = recent.begin(); entry != recent.end(); ++entry) {
      if (!((*entry)->settings == settings)) continue;
      recent.splice(recent.begin(), recent, entry);
      return *entry;
    }
    recent.push_front(std::make_shared<Lowered>(*plan.graph_, plan.inputs_, std::move(settings)));
    if (recent.size() > kKept) recent.pop_back();
    return recent.front();
  }

  static constexpr size_t kKept = 4;
  const ExecutionPlan plan;
  std::mutex mutex;
  std::list<std::shared_ptr<const Lowered>> recent;  // The most recently used comes first.
};

RuntimeSession::RuntimeSession(ExecutionPlan plan) : state_(std::make_shared<State>(std::move(plan))) {}

void RuntimeSession::Run(RuntimeContext& context) const {
  const GraphProto& graph = *state_->plan.graph_;
  std::vector<ValueRef> inputs, results;
  for (const std::string& name : state_->plan.inputs_) {
    Require(context.Has(name), "the graph's input '", name, "' is not set in the context");
    inputs.push_back(internal::ToValue(context.Get(name).get()));
  }
  const auto lowered =
      state_->LoweredFor({context.opset_, context.threads_, internal::RegisteredKernels(), context.custom_});
  try {
    results = lowered->plan.Run(inputs);
  } catch (const internal::StepError& error) {
    Fail(Describe(graph.ref_node()[error.step], error.step), ": ", error.what());
  }
  for (ValueRef& result : results) {
    if (result->strides || !result->exclusive())
      result = DenseCopy(lowered->resources->pools.first(), *result);
  }
  for (size_t i = 0; i < results.size(); ++i) {
    context.Set(graph.ref_output()[i], internal::ToTensor(results[i]));
  }
}

std::vector<std::string> RuntimeSession::UsedKernels() const {
  std::vector<std::string> names(state_->plan.graph_->ref_node().size());
  std::unique_lock<std::mutex> hold(state_->mutex);
  const auto lowered = state_->recent.empty() ? nullptr : state_->recent.front();
  hold.unlock();
  for (size_t i = 0; lowered && i < names.size(); ++i) names[i] = lowered->nodes[i].last_used();
  return names;
}

}  // namespace onnx_light::core::runtime
