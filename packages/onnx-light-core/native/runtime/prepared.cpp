#include "prepared.h"

#include <algorithm>

#include "thread_pool.h"

namespace onnx_light::internal {
namespace {

using core::runtime::Fail;
using core::runtime::Require;

struct OperandViews {
  explicit OperandViews(const std::vector<NodeDescription::Operand>& operands) : infos(operands.size()) {
    for (size_t i = 0; i < operands.size(); ++i) {
      const auto& operand = operands[i];
      infos[i] = {sizeof(OlValueInfo),  operand.dtype,       operand.rank,
                  operand.shape.data(), operand.is_constant, operand.constant.get()};
      pointers.push_back(operand.present ? &infos[i] : nullptr);
    }
  }
  std::vector<OlValueInfo> infos;
  std::vector<const OlValueInfo*> pointers;
};

}  // namespace

Resources::Resources(int thread_count, size_t memory_limit, bool flush_denormals)
    : threads(std::clamp(thread_count, 1, kMaxThreads)),
      pools(memory_limit),
      floating_point(FloatingPointMode::Standard(flush_denormals)) {}

std::shared_ptr<Prepared> Prepared::Offer(const OlKernel& kernel, const NodeDescription& node,
                                          std::string& reason) {
  const size_t count = node.attributes.size();
  std::vector<OlAttribute> attributes(count);
  std::vector<std::vector<const char*>> strings(count);
  std::vector<const OlAttribute*> pointers;
  for (size_t i = 0; i < count; ++i) {
    const auto& attribute = node.attributes[i];
    for (const std::string& text : attribute.strings) strings[i].push_back(text.c_str());
    const size_t values = attribute.ints.size() + attribute.floats.size() + attribute.strings.size() +
                          (attribute.tensor ? 1 : 0);
    attributes[i] = {
        sizeof(OlAttribute),   attribute.name.c_str(),  attribute.type,    values,
        attribute.ints.data(), attribute.floats.data(), strings[i].data(), attribute.tensor.get()};
    pointers.push_back(&attributes[i]);
  }
  const size_t parameters = kernel.tuning ? kernel.tuning->num_parameters : 0;
  Require(node.tuning.empty() || node.tuning.size() == parameters, "expected ", parameters, " tuning values");
  for (size_t i = 0; i < node.tuning.size(); ++i) {
    const OlParameter& parameter = *kernel.tuning->parameters[i];
    Require(node.tuning[i] >= parameter.minimum && node.tuning[i] <= parameter.maximum, "tuning value ",
            node.tuning[i], " is out of range for ", parameter.name);
  }
  const OperandViews inputs(node.inputs), outputs(node.outputs);
  const OlNode described{sizeof(OlNode),
                         node.domain.c_str(),
                         node.op_type.c_str(),
                         node.opset,
                         inputs.pointers.size(),
                         inputs.pointers.data(),
                         outputs.pointers.size(),
                         outputs.pointers.data(),
                         count,
                         pointers.data(),
                         node.tuning.empty() ? nullptr : node.tuning.data()};
  void* state = nullptr;
  const FloatingPointScope mode(FloatingPointMode::Standard(false));
  const int status = kernel.prepare(&kApi, &kernel, &described, &state);
  if (status == OL_OK) return std::make_shared<Prepared>(kernel, state);
  if (status != OL_DECLINED) Fail(kApi.last_error());
  reason = kApi.last_error();
  return nullptr;
}

std::vector<size_t> Prepared::Pack(const Resources& resources, const std::shared_ptr<Arena>& arena,
                                   const std::vector<ValueRef>& constants) {
  if (!kernel_.pack) return {};
  std::vector<const OlTensor*> inputs;
  for (const ValueRef& constant : constants) inputs.push_back(constant.get());
  // Weights, and what it takes to pack them, are outside the memory limit.
  const auto pool =
      resources.pools.first()->limited() ? std::make_shared<BufferPool>() : resources.pools.first();
  Call call(pool, resources.threads);
  call.num_inputs = inputs.size();
  call.inputs = inputs.data();
  arena_ = arena;
  call.arena = arena.get();
  if (!stored_.empty()) call.stored = &stored_;
  const FloatingPointScope mode(resources.floating_point);
  if (kernel_.pack(state_, &call) != OL_OK) Fail(kApi.last_error());
  Require(call.kept.size() >= stored_.size(), "it keeps less memory than when it was stored");
  kept_ = std::move(call.kept);
  resources.pools.first()->Expect(arena->total_bytes());
  return call.released;
}

void CheckAbi(const OlKernelList& list) {
  Require(list.abi_version == OL_ABI_VERSION, "it was built for onnx-light's ABI version ", list.abi_version,
          " and this runtime has ABI version ", OL_ABI_VERSION,
          "; rebuild it against this runtime's headers");
  Require(list.api_size <= sizeof(OlApi), "it was built against a newer onnx-light (a function table of ",
          list.api_size, " bytes; this runtime has ", sizeof(OlApi), "); upgrade onnx-light-core");
}

}  // namespace onnx_light::internal
