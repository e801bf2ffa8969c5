#include "dispatch.h"

#include "tensors.h"

namespace onnx_light::internal {
namespace {

using namespace core::runtime;

constexpr size_t kVisibleConstantBytes = 16384;  // OlValueInfo.constant promises this size.

std::pair<int32_t, int32_t> TypeOf(const OlTensor* tensor) {
  return tensor ? std::pair(tensor->dtype, tensor->rank) : std::pair(0, -1);
}

// The kernel is kept for inputs of other sizes, which the ABI allows: dimensions are hints.
NodeDescription::Operand Describe(const OlTensor* tensor, const ValueRef& constant) {
  NodeDescription::Operand operand;
  if (!tensor) return operand;
  operand.present = true;
  operand.is_constant = static_cast<bool>(constant);
  operand.dtype = tensor->dtype;
  operand.rank = tensor->rank;
  operand.shape.assign(tensor->shape, tensor->shape + tensor->rank);
  if (constant && constant->bytes() <= kVisibleConstantBytes) operand.constant = constant;
  return operand;
}

struct FunctionKernel : KernelBase {
  FunctionKernel(const KernelContext& context, NodeProto proto, std::shared_ptr<CustomKernelFn> body)
      : KernelBase(context), node(std::move(proto)), function(std::move(body)) {
    for (const AttributeProto& attribute : node.attribute) context.Has(attribute.name.c_str());
  }

  void Run(KernelCall& call) const override {
    std::vector<Tensor> inputs;
    for (size_t i = 0; i < call.num_inputs(); ++i) inputs.push_back(call.Input(i).Retained());
    const std::vector<Tensor> outputs = (*function)(node, inputs);
    Require(outputs.size() == call.num_outputs(), "the custom kernel returned ", outputs.size(),
            " outputs, and the node has ", call.num_outputs());
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (call.Wanted(i)) call.OutputView(i, outputs[i], outputs[i].shape());
    }
  }

  NodeProto node;
  std::shared_ptr<CustomKernelFn> function;
};

}  // namespace

Dispatcher::Dispatcher(const NodeProto& node, int opset, std::vector<ValueRef> constants,
                       std::vector<KernelRef> candidates, std::shared_ptr<Resources> resources)
    : constants_(std::move(constants)), candidates_(std::move(candidates)), resources_(std::move(resources)) {
  node_.domain = node.domain;
  node_.op_type = node.op_type;
  node_.opset = opset;
  for (const std::string& name : node.output) node_.outputs.emplace_back().present = !name.empty();
  for (const AttributeProto& a : node.attribute) {
    node_.attributes.push_back({a.name, a.type, a.ints, a.floats, a.strings, ToValue(a.tensor.get())});
  }
}

std::shared_ptr<const Prepared> Dispatcher::AsStep() {
  static const OlKernel forwarding = [] {
    OlKernel kernel{};
    kernel.run = [](const void* state, OlCall* call) -> int {
      try {
        return static_cast<Dispatcher*>(const_cast<void*>(state))->Run(static_cast<Call&>(*call));
      } catch (const std::exception& error) {
        kApi.set_error(error.what());
        return OL_FAILED;
      }
    };
    kernel.release = [](void*) {};
    return kernel;
  }();
  return std::make_shared<Prepared>(forwarding, this);
}

std::string Dispatcher::last_used() const {
  const std::lock_guard<std::mutex> hold(mutex_);
  return choices_.empty() ? "" : choices_.front().name;
}

int Dispatcher::Run(Call& call) {
  const Choice& choice = ChoiceFor(call);
  if (choice.released.empty()) return choice.prepared->Run(call);
  // Kernels tell from a missing input that they have packed it.
  std::vector<const OlTensor*> inputs(call.inputs, call.inputs + call.num_inputs);
  for (const size_t i : choice.released) inputs[i] = nullptr;
  const OlTensor* const* given = std::exchange(call.inputs, inputs.data());
  const int status = choice.prepared->Run(call);
  call.inputs = given;
  return status;
}

const Dispatcher::Choice& Dispatcher::ChoiceFor(const OlCall& call) {
  const std::lock_guard<std::mutex> hold(mutex_);
  for (auto choice = choices_.begin(); choice != choices_.end(); ++choice) {
    bool same = true;
    for (size_t i = 0; same && i < call.num_inputs; ++i) same = choice->types[i] == TypeOf(call.inputs[i]);
    if (!same) continue;
    choices_.splice(choices_.begin(), choices_, choice);
    return *choice;
  }
  return choices_.emplace_front(Choose(call));
}

Dispatcher::Choice Dispatcher::Choose(const OlCall& call) {
  Choice choice;
  node_.inputs.clear();
  for (size_t i = 0; i < call.num_inputs; ++i) {
    choice.types.push_back(TypeOf(call.inputs[i]));
    node_.inputs.push_back(Describe(call.inputs[i], constants_[i]));
  }
  const int32_t dtype = choice.types.empty() ? 0 : choice.types[0].first;
  std::string declined;
  for (const KernelRef& kernel : candidates_) {
    choice.name = core::runtime::KernelName(*kernel);
    std::string reason = "it does not take ONNX element type " + std::to_string(dtype);
    if (kernel->dtypes == 0 || (kernel->dtypes >> dtype & 1)) {
      choice.prepared = Prepared::Offer(*kernel, node_, reason);
    }
    if (choice.prepared) {
      // Released constants are not freed: a kernel for other input types may need them.
      choice.released = choice.prepared->Pack(*resources_, std::make_shared<Arena>(), constants_);
      return choice;
    }
    declined += (declined.empty() ? "" : "; ") + choice.name + " declined: " + reason;
  }
  Fail("no kernel takes it: ", declined);
}

KernelRef CustomKernel(const NodeProto& node, std::shared_ptr<CustomKernelFn> function) {
  return KernelFromFactory("custom", node.domain, node.op_type, Device::kCPU,
                           [node, function](const KernelContext& context) {
                             return std::make_unique<FunctionKernel>(context, node, function);
                           });
}

}  // namespace onnx_light::internal
