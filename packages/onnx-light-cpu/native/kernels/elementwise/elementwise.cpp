// The element-wise kernels. Each one on floats is a Program.
#include <onnx_light/map.h>

#include <limits>

#include "kernels/elementwise/program.h"
#include "simd/arrays.h"

namespace onnx_light_cpu {
namespace {

// Without instructions, the program gives its first input.
KernelBase* MakeFloatProgram(const KernelContext& context, std::vector<Instruction> instructions) {
  NeedFloats(context);
  if (instructions.empty()) instructions.push_back({&OperationNamed("Identity"), {0}});
  return new Program(context, std::move(instructions));
}

KernelBase* MakeUnary(const KernelContext& context) {
  DeclineUnless(context.num_inputs() == 1, "it takes one input");
  std::string name = context.op_type();
  DeclineUnless(name != "Selu" || context.opset() >= 6, "Selu had other defaults before opset 6");
  if (name == "Gelu") {
    const std::string approximation = context.String("approximate", "none");
    DeclineUnless(approximation == "none" || approximation == "tanh", "the approximation is unknown");
    if (approximation == "tanh") name = "GeluTanh";
  }
  const Operation& operation = OperationNamed(name);
  const auto read = [&](const Operation::Attribute& attribute) {
    return attribute.name ? context.Float(attribute.name, attribute.default_value) : 0.0f;
  };
  return MakeFloatProgram(context,
                          {{&operation, {0}, read(operation.attributes[0]), read(operation.attributes[1])}});
}

// Combines any number of inputs, from the left.
KernelBase* MakeBinary(const KernelContext& context) {
  const int inputs = static_cast<int>(context.num_inputs());
  const Operation& operation = OperationNamed(context.op_type() == "Sum" ? "Add" : context.op_type());
  std::vector<Instruction> instructions;
  for (int i = 1, so_far = 0; i < inputs; ++i) {
    instructions.push_back({&operation, {so_far, i}});
    so_far = inputs + i - 1;
  }
  return MakeFloatProgram(context, instructions);
}

KernelBase* MakeClip(const KernelContext& context) {
  if (context.opset() < 11) {
    constexpr float kLargest = std::numeric_limits<float>::max();
    const float low = context.Float("min", -kLargest), high = context.Float("max", kLargest);
    return MakeFloatProgram(context, {{&OperationNamed("Clip"), {0}, low, high}});
  }
  std::vector<Instruction> instructions;
  int so_far = 0;
  for (const int bound : {1, 2}) {
    if (!context.has_input(bound)) continue;
    DeclineUnless(context.input_rank(bound) == 0, "it takes scalar bounds only");
    instructions.push_back({&OperationNamed(bound == 1 ? "Max" : "Min"), {so_far, bound}});
    so_far = static_cast<int>(context.num_inputs());
  }
  return MakeFloatProgram(context, instructions);
}

// Each instruction has a name in `operations`, two `parameters`, and an equal share of `operands`, of which
// it uses as many as it needs. `to` is the output's type.
KernelBase* MakeChain(const KernelContext& context) {
  const auto names = context.Strings("operations");
  const auto operands = context.Ints("operands");
  const auto parameters = context.Floats("parameters");
  Require(!names.empty() && operands.size() % names.size() == 0 && parameters.size() == 2 * names.size(),
          "the program is malformed");
  const auto share = static_cast<int>(operands.size() / names.size());
  std::vector<Instruction> instructions;
  for (size_t i = 0; i < names.size(); ++i) {
    const Operation& operation = OperationNamed(names[i]);
    Require(operation.arity <= share, "the program is malformed: ", names[i], " has too few operands");
    Instruction instruction{&operation, {}, parameters[2 * i], parameters[2 * i + 1]};
    for (int k = 0; k < operation.arity; ++k)
      instruction.operands[k] = static_cast<int>(operands[share * i + k]);
    instructions.push_back(instruction);
  }
  return new Program(context, instructions, static_cast<DataType>(context.Int("to", kFloat)));
}

void WidenHalves(const void* const* inputs, const int64_t*, void* output, int64_t count) {
  Arrays().widen(static_cast<const uint16_t*>(inputs[0]), static_cast<float*>(output), count);
}

void NarrowFloats(const void* const* inputs, const int64_t*, void* output, int64_t count) {
  Arrays().narrow(static_cast<const float*>(inputs[0]), static_cast<uint16_t*>(output), count);
}

KernelBase* MakeHalfCast(const KernelContext& context) {
  for (const char* name : {"saturate", "round_mode"}) context.Has(name);  // These concern float8 only.
  const bool widens = context.input_dtype(0) == kFloat16;
  const DataType result = widens ? kFloat : kFloat16;
  DeclineUnless(context.Int("to", 0) == result, "it casts between float and float16 only");
  return new MapKernel(context, /*arity=*/1, result, widens ? WidenHalves : NarrowFloats);
}

struct Not {
  bool operator()(bool x) const { return !x; }
};

constexpr const char* kUnaryWorkloads =
    R"([{"inputs": [[8192]]}, {"inputs": [[32768]]}, {"inputs": [[131072]]}, {"inputs": [[1048576]]}])";
constexpr const char* kBinaryWorkloads = R"([{"inputs": [[8192], [8192]]}, {"inputs": [[32768], [32768]]},
    {"inputs": [[131072], [131072]]}, {"inputs": [[1048576], [1048576]]}])";

// A costly operation takes about four times as long as a cheap one, and one on bytes a quarter as long.
constexpr int64_t kCheapThreshold = kMapThreshold, kCostlyThreshold = kMapThreshold / 4,
                  kByteThreshold = kMapThreshold * 4;

KernelEntry& AddProgram(KernelList& list, const char* op_type, KernelEntry::Factory factory,
                        const Operation& operation) {
  const int64_t threshold = operation.role == Operation::kCostly ? kCostlyThreshold : kCheapThreshold;
  KernelEntry& entry = list.Add(op_type, factory).Dtypes({kFloat});
  if (operation.arity == 1) return entry.Tunable(Program::Parameters(threshold), kUnaryWorkloads);
  // Before opset 7, broadcasting followed other rules.
  return entry.Opsets(7).Tunable(Program::Parameters(threshold), kBinaryWorkloads);
}

}  // namespace

void AddElementwiseKernels(KernelList& list) {
  const Operation& addition = OperationNamed("Add");
  const KernelEntry& add = AddProgram(list, "Add", MakeBinary, addition);
  for (const Operation* operation = Operations().first; operation != Operations().last; ++operation) {
    if (operation->role == Operation::kInternal || operation == &addition) continue;
    AddProgram(list, operation->name, operation->arity == 1 ? MakeUnary : MakeBinary, *operation);
  }
  AddProgram(list, "Sum", MakeBinary, addition);
  AddProgram(list, "Clip", MakeClip, OperationNamed("Clip")).Opsets(6);
  list.Add("AffineHardSwish", MakeUnary).Domain(kDomain).Dtypes({kFloat}).TunedLike(add);
  list.Add("Elementwise", MakeChain)
      .Domain(kDomain)
      .Dtypes({kFloat, kFloat16, kBool, kUint8, kInt8, kInt32, kInt64})
      .TunedLike(add);
  list.Add("Cast", MakeHalfCast).Opsets(6).Dtypes({kFloat, kFloat16}).TunedLike(add);
  AddMap<Not, bool>(list, "Not").Tunable({ParallelThreshold::Declare(kByteThreshold)}, kUnaryWorkloads);
}

}  // namespace onnx_light_cpu
