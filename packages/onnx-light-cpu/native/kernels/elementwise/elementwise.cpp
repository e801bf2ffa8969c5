// Element-wise operators: each float one is a Program.
#include <limits>

#include "kernels/elementwise/program.h"

namespace onnx_light_cpu {
namespace {

KernelBase* MakeUnary(const KernelContext& context) {
  DeclineUnless(context.num_inputs() == 1, "it takes one input");
  Activation function{OperationNamed(context.op_type())};
  switch (function.operation) {
    case Operation::kLeakyRelu:
      function.alpha = context.Float("alpha", 0.01f);
      break;
    case Operation::kSwish:
      function.alpha = context.Float("alpha", 1);
      break;
    case Operation::kHardSigmoid:
      function.alpha = context.Float("alpha", 0.2f);
      function.beta = context.Float("beta", 0.5f);
      break;
    case Operation::kGelu: {
      const std::string approximation = context.String("approximate", "none");
      DeclineUnless(approximation == "none" || approximation == "tanh", "the approximation is unknown");
      if (approximation == "tanh") function.operation = Operation::kGeluTanh;
      break;
    }
    default:
      break;
  }
  return new Program(context, {{function, 0, 0}});
}

// From the left, for as many inputs as there are.
KernelBase* MakeBinary(const KernelContext& context) {
  const int inputs = static_cast<int>(context.num_inputs());
  const Activation function{context.op_type() == "Sum" ? Operation::kAdd : OperationNamed(context.op_type())};
  std::vector<Instruction> instructions;
  for (int i = 1; i < inputs; ++i) instructions.push_back({function, i == 1 ? 0 : inputs + i - 2, i});
  if (instructions.empty()) instructions.push_back({{}, 0, 0});
  return new Program(context, instructions);
}

KernelBase* MakeClip(const KernelContext& context) {
  if (context.opset() < 11) {
    constexpr float kMost = std::numeric_limits<float>::max();
    return new Program(
        context, {{{Operation::kClip, context.Float("min", -kMost), context.Float("max", kMost)}, 0, 0}});
  }
  const int inputs = static_cast<int>(context.num_inputs());
  std::vector<Instruction> instructions;
  for (const int bound : {1, 2}) {
    if (!context.has_input(bound)) continue;
    DeclineUnless(context.input_rank(bound) == 0, "it takes scalar bounds only");
    instructions.push_back(
        {{bound == 1 ? Operation::kMax : Operation::kMin}, instructions.empty() ? 0 : inputs, bound});
  }
  if (instructions.empty()) instructions.push_back({{}, 0, 0});
  return new Program(context, instructions);
}

// For each instruction: a name in `operations`, two `operands`, and two `parameters`.
KernelBase* MakeChain(const KernelContext& context) {
  const auto names = context.Strings("operations");
  const auto operands = context.Ints("operands");
  const auto parameters = context.Floats("parameters");
  Require(operands.size() == 2 * names.size() && parameters.size() == operands.size(),
          "the program is malformed");
  std::vector<Instruction> instructions;
  for (size_t i = 0; i < names.size(); ++i) {
    const Operation operation = OperationNamed(names[i]);
    instructions.push_back({{operation, parameters[2 * i], parameters[2 * i + 1]},
                            static_cast<int>(operands[2 * i]),
                            static_cast<int>(operands[2 * i + IsBinary(operation)])});
  }
  return new Program(context, instructions);
}

struct Not : KernelBase {
  explicit Not(const KernelContext& context) : KernelBase(context), threshold(context) {}
  void Run(KernelCall& call) const override {
    const Tensor x = call.Input(0);
    const auto* from = reinterpret_cast<const uint8_t*>(x.As<bool>());
    auto* to = static_cast<uint8_t*>(call.Output(0, kBool, x.shape()).data());
    threshold.Ranges(call, x.size(), 1, [&](int64_t begin, int64_t end) {
      Elementwise().negate(from + begin, to + begin, end - begin);
    });
  }
  ParallelThreshold threshold;
};

struct HalfCast : KernelBase {
  explicit HalfCast(const KernelContext& context)
      : KernelBase(context), widens(context.input_dtype(0) == kFloat16) {
    for (const char* name : {"saturate", "round_mode"}) context.Has(name);  // they concern float8 only
    DeclineUnless(context.Int("to", 0) == (widens ? kFloat : kFloat16),
                  "it casts between float and float16 only");
  }
  void Run(KernelCall& call) const override {
    const Tensor x = call.Input(0), y = call.Output(0, widens ? kFloat : kFloat16, x.shape());
    Require(x.dtype() == (widens ? kFloat16 : kFloat), "the input has an unexpected element type");
    auto* halves = static_cast<uint16_t*>((widens ? x : y).data());
    float* floats = (widens ? y : x).AsFloat();
    call.ParallelRanges(x.size(), 32768, [&](int64_t begin, int64_t end) {
      widens ? Elementwise().widen(halves + begin, floats + begin, end - begin)
             : Elementwise().narrow(floats + begin, halves + begin, end - begin);
    });
  }
  bool widens;
};

constexpr const char* kUnaryWork =
    R"([{"inputs": [[8192]]}, {"inputs": [[32768]]}, {"inputs": [[131072]]}, {"inputs": [[1048576]]}])";
constexpr const char* kBinaryWork = R"([{"inputs": [[8192], [8192]]}, {"inputs": [[32768], [32768]]},
    {"inputs": [[131072], [131072]]}, {"inputs": [[1048576], [1048576]]}])";
constexpr int64_t kCheap = 32768, kCostly = 8192;  // elements that are worth a second thread

}  // namespace

void AddElementwiseKernels(KernelList& list) {
  for (const char* name :
       {"Abs", "Neg", "Relu", "LeakyRelu", "HardSigmoid", "HardSwish", "Floor", "Ceil", "Round"}) {
    list.Add(name, MakeUnary).Dtypes({kFloat}).Tunable(Program::Parameters(kCheap), kUnaryWork);
  }
  for (const char* name : {"Exp", "Log", "Sqrt", "Reciprocal", "Erf", "Tanh", "Sigmoid", "Softplus", "Gelu",
                           "Swish", "Sin", "Cos"}) {
    list.Add(name, MakeUnary).Dtypes({kFloat}).Tunable(Program::Parameters(kCostly), kUnaryWork);
  }
  const KernelEntry& add = list.Add("Add", MakeBinary)
                               .Opsets(7)
                               .Dtypes({kFloat})
                               .Tunable(Program::Parameters(kCheap), kBinaryWork);
  for (const char* name : {"Sub", "Mul", "Div", "Min", "Max", "Sum", "Pow", "PRelu"}) {
    list.Add(name, MakeBinary).Opsets(7).Dtypes({kFloat}).Tunable(Program::Parameters(kCheap), kBinaryWork);
  }
  list.Add("Clip", MakeClip).Opsets(6).Dtypes({kFloat}).Tunable(Program::Parameters(kCheap), kUnaryWork);
  list.Add("Elementwise", MakeChain).Domain(kDomain).Dtypes({kFloat}).TunedLike(add);
  list.Add<Not>("Not").Dtypes({kBool}).Tunable({ParallelThreshold::Declare(4 * kCheap)}, kUnaryWork);
  list.Add<HalfCast>("Cast").Opsets(6).Dtypes({kFloat, kFloat16});
}

}  // namespace onnx_light_cpu
