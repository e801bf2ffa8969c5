#include "kernels/elementwise/program.h"

#include <onnx_light/strided.h>

#include <algorithm>

namespace onnx_light_cpu {

struct Program::Layout {
  Shape shape, strides[kMaxInputs];
  const float* inputs[kMaxInputs];
  bool whole[kMaxInputs];  // as large as the output, so read straight through
  float* output;
  bool streams;
};

std::vector<Parameter> Program::Parameters(int64_t minimum_elements) {
  return {ParallelThreshold::Declare(minimum_elements),
          {"streaming.minimum_bytes", 24 << 20, 1, int64_t{1} << 50, {6 << 20, 24 << 20, 96 << 20}}};
}

Program::Program(const KernelContext& context, std::vector<Instruction> instructions)
    : KernelBase(context),
      instructions_(std::move(instructions)),
      inputs_(static_cast<int>(context.num_inputs())),
      threshold_(context),
      streaming_bytes_(context.Tuned("streaming.minimum_bytes")) {
  NeedFloats(context);
  const int count = static_cast<int>(instructions_.size());
  DeclineUnless(inputs_ >= 1 && inputs_ <= kMaxInputs && count >= 1 && count <= kMaxInstructions,
                "too many operands");
  std::vector<int> last_read(inputs_ + count, -1), owners;
  for (int i = 0; i < count; ++i) {
    for (const int operand : {instructions_[i].a, instructions_[i].b}) {
      Require(operand >= 0 && operand < inputs_ + i && (operand >= inputs_ || context.has_input(operand)),
              "instruction ", i, " reads operand ", operand, ", which does not exist");
      last_read[operand] = i;
    }
  }
  // A register is free again at the last read of its value, since operations may work in place.
  for (int i = 0; i < count; ++i) {
    auto free = std::find_if(owners.begin(), owners.end(), [&](int owner) { return last_read[owner] <= i; });
    if (free == owners.end()) free = owners.insert(free, 0);
    *free = inputs_ + i;
    registers_.push_back(static_cast<int>(free - owners.begin()));
  }
}

void Program::Run(KernelCall& call) const {
  Layout layout;
  for (int i = 0; i < inputs_; ++i) {
    if (const Tensor x = call.Input(i)) layout.shape = Broadcast(layout.shape, x.shape());
  }
  const int64_t size = layout.shape.Product();
  int reuse = -1, streams = 1;
  for (int i = 0; i < inputs_; ++i) {
    const Tensor x = call.Input(i);
    layout.inputs[i] = FloatsOrNull(x);
    layout.strides[i] = BroadcastStrides(x ? x.shape() : Shape(), layout.shape);
    layout.whole[i] = x && x.size() == size;
    streams += layout.whole[i];
    if (layout.whole[i] && reuse < 0) reuse = i;
  }
  layout.output = call.Output(0, kFloat, layout.shape, reuse).AsFloat();
  if (size == 0) return;
  // An output that will not stay in the caches anyway need not be read into them before it is written.
  layout.streams =
      size * streams * 4 >= streaming_bytes_ && (reuse < 0 || layout.inputs[reuse] != layout.output);
  Coalesce(layout.shape, layout.strides, inputs_);
  threshold_.Ranges(
      call, CeilDiv(size, 64), 64 * std::max<int64_t>(1, instructions_.size() / 2),
      [&](int64_t begin, int64_t end) { RunRange(layout, begin * 64, std::min(size, end * 64)); });
}

void Program::RunRange(const Layout& layout, int64_t begin, int64_t end) const {
  alignas(64) Block registers[kMaxInstructions], expanded[kMaxInputs], staged;
  Operand operands[kMaxInputs + kMaxInstructions];
  const Shape& shape = layout.shape;
  const int64_t width = shape.back();
  // Short rows would leave the loops no room, so there a block spans rows and repeated operands are copied
  // out.
  const bool spans = shape.size() > 1 && width < kBlock / 4;
  const bool blocked = spans || layout.streams || instructions_.size() > 1;
  for (int64_t at = begin, count; at < end; at += count) {
    const int64_t row = shape.size() > 1 ? at / width : 0, column = at - row * width;
    count = std::min({end - at, blocked ? kBlock : end, spans ? kBlock : width - column});
    for (int i = 0; i < inputs_; ++i) {
      const Shape& strides = layout.strides[i];
      const float* x = layout.inputs[i];
      const int step = static_cast<int>(strides.back());
      if (layout.whole[i]) {
        operands[i] = {x + at, 1};
      } else if (!x ||
                 std::all_of(strides.begin(), strides.end(), [](int64_t stride) { return stride == 0; })) {
        operands[i] = {x, 0};
      } else if (!spans) {
        operands[i] = {x + OffsetOf(row, shape, strides, shape.size() - 1) + column * step, step};
      } else {
        ForEachRun<1>(shape, &strides, at, at + count,
                      [&](const int64_t* from, int64_t first, int64_t length) {
                        float* to = expanded[i] + (first - at);
                        step ? std::copy_n(x + *from, length, to) : std::fill_n(to, length, x[*from]);
                      });
        operands[i] = {expanded[i], 1};
      }
    }
    Evaluate(operands, registers, layout.streams ? staged : layout.output + at, count);
    if (layout.streams) Elementwise().stream(staged, layout.output + at, count);
  }
  if (layout.streams) Elementwise().fence();
}

void Program::Evaluate(Operand* operands, Block* registers, float* result, int64_t count) const {
  const ElementwiseTable& simd = Elementwise();
  for (size_t i = 0; i < instructions_.size(); ++i) {
    const Instruction& instruction = instructions_[i];
    const Operand a = operands[instruction.a], b = operands[instruction.b];
    const bool last = i + 1 == instructions_.size();
    const int step = a.step | b.step;
    float* y = last ? result : registers[registers_[i]];
    if (IsBinary(instruction.function.operation)) {
      simd.binary(instruction.function.operation, a.data, a.step, b.data, b.step, y, step ? count : 1);
    } else {
      simd.unary(instruction.function, a.data, y, step ? count : 1);
    }
    if (last && !step) std::fill_n(y, count, *y);
    operands[inputs_ + i] = {y, step};
  }
}

}  // namespace onnx_light_cpu
