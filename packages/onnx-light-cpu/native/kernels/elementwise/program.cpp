#include "kernels/elementwise/program.h"

#include <onnx_light/strided.h>
#include <onnx_light/with_type.h>

#include <algorithm>

#include "simd/arrays.h"

namespace onnx_light_cpu {
namespace {

// Converts `count` elements of a tensor, from number `first` on.
using ToFloats = void (*)(const void* data, int64_t first, float* to, int64_t count);

template <class T>
void Convert(const void* data, int64_t first, float* to, int64_t count) {
  const auto* from = static_cast<const Stored<T>*>(data) + first;
  for (int64_t i = 0; i < count; ++i) to[i] = static_cast<float>(static_cast<T>(from[i]));
}

void ConvertHalves(const void* data, int64_t first, float* to, int64_t count) {
  Arrays().widen(static_cast<const uint16_t*>(data) + first, to, count);
}

ToFloats ConverterFrom(DataType dtype) {
  if (dtype == kFloat16) return ConvertHalves;
  return WithType<float, bool, uint8_t, int8_t, int32_t, int64_t>(
      dtype, [](auto zero) -> ToFloats { return Convert<decltype(zero)>; });
}

// Writes `count` elements of the output, from number `first` on. Floats go past the caches.
void StoreBlock(const float* values, DataType dtype, void* output, int64_t first, int64_t count) {
  if (dtype == kFloat) {
    Arrays().stream(values, static_cast<float*>(output) + first, count);
  } else if (dtype == kFloat16) {
    Arrays().narrow(values, static_cast<uint16_t*>(output) + first, count);
  } else {
    uint8_t* booleans = static_cast<uint8_t*>(output) + first;
    for (int64_t i = 0; i < count; ++i) booleans[i] = values[i] != 0;
  }
}

using Operand = Program::Operand;

struct Input {
  // An input has an element for each of the output's, or one for all, or repeats along some axes.
  enum Extent { kWhole, kScalar, kBroadcast };

  const void* data;
  Extent extent;
  bool is_float;
  ToFloats convert;

  // Returns `count` elements from number `first` on, converted into `buffer` unless they are floats.
  Operand Read(int64_t first, int step, int64_t count, float* buffer) const {
    if (is_float) return {static_cast<const float*>(data) + first, step};
    convert(data, first, buffer, step ? count : 1);
    return {buffer, step};
  }

  // Copies the elements that go with `count` of the output's into `buffer`, across the ends of rows.
  Operand Expand(const Shape& shape, const Shape& strides, int64_t start, int64_t count,
                 float* buffer) const {
    const auto for_each_run = [&](const auto& run) {
      ForEachRun<1>(shape, &strides, start, start + count, run);
    };
    const bool repeats = strides.back() == 0;
    if (is_float) {
      for_each_run(
          [=, x = static_cast<const float*>(data)](const int64_t* from, int64_t first, int64_t length) {
            float* to = buffer + (first - start);
            repeats ? std::fill_n(to, length, x[*from]) : std::copy_n(x + *from, length, to);
          });
    } else {
      for_each_run([&](const int64_t* from, int64_t first, int64_t length) {
        float* to = buffer + (first - start);
        convert(data, *from, to, repeats ? 1 : length);
        if (repeats) std::fill_n(to, length, float{*to});
      });
    }
    return {buffer, 1};
  }
};

}  // namespace

struct Program::Layout {
  Shape shape, strides[kMaxInputs];
  Input inputs[kMaxInputs];
  void* output;
  bool converts_inputs;
  bool staged;  // The result is computed into a block, and then converted or streamed to the output.
};

std::vector<Parameter> Program::Parameters(int64_t minimum_elements) {
  constexpr int64_t kCacheBytes = 24 << 20;  // This is a usual size of the last-level cache.
  const Parameter streaming{"streaming.minimum_bytes",
                            kCacheBytes,
                            /*minimum=*/1,
                            /*maximum=*/int64_t{1} << 50,
                            {kCacheBytes / 4, kCacheBytes, kCacheBytes * 4}};
  return {ParallelThreshold::Declare(minimum_elements), streaming};
}

Program::Program(const KernelContext& context, std::vector<Instruction> instructions, DataType result)
    : KernelBase(context),
      instructions_(std::move(instructions)),
      num_inputs_(static_cast<int>(context.num_inputs())),
      result_(result),
      threshold_(context),
      streaming_bytes_(context.Tuned("streaming.minimum_bytes")) {
  DeclineUnless(num_inputs_ >= 1 && num_inputs_ <= kMaxInputs, "too many operands");
  DeclineUnless(!instructions_.empty() && instructions_.size() <= kMaxInstructions, "too many operations");
  DeclineUnless(result == kFloat || result == kFloat16 || result == kBool, "it gives float, float16 or bool");
  for (int i = 0; i < num_inputs_; ++i) {
    if (context.has_input(i)) ConverterFrom(context.input_dtype(i));  // This declines the other types.
  }
  AssignRegisters(context);
}

void Program::AssignRegisters(const KernelContext& context) {
  const int count = static_cast<int>(instructions_.size());
  std::vector<int> last_read(num_inputs_ + count, -1);
  for (int i = 0; i < count; ++i) {
    Instruction& instruction = instructions_[i];
    // Evaluate looks at all three operands, so the unused ones repeat the first.
    std::fill(instruction.operands + instruction.operation->arity, std::end(instruction.operands),
              instruction.operands[0]);
    for (const int operand : instruction.operands) {
      const bool is_result = operand >= num_inputs_ && operand < num_inputs_ + i;
      Require(is_result || (operand >= 0 && context.has_input(operand)), "instruction ", i, " reads operand ",
              operand, ", which does not exist");
      last_read[operand] = i;
    }
  }
  // A register is free again at the last read of its value, since operations may work in place.
  std::vector<int> held;
  for (int i = 0; i < count; ++i) {
    auto free = std::find_if(held.begin(), held.end(), [&](int value) { return last_read[value] <= i; });
    if (free == held.end()) free = held.insert(free, 0);
    *free = num_inputs_ + i;
    registers_.push_back(static_cast<int>(free - held.begin()));
  }
}

void Program::Run(KernelCall& call) const {
  Layout layout;
  for (int i = 0; i < num_inputs_; ++i) {
    if (const Tensor x = call.Input(i)) layout.shape = Broadcast(layout.shape, x.shape());
  }
  const int64_t size = layout.shape.Product();
  int reuse = -1, whole_tensors = 1;
  layout.converts_inputs = false;
  for (int i = 0; i < num_inputs_; ++i) {
    const Tensor x = call.Input(i);
    layout.strides[i] = BroadcastStrides(x ? x.shape() : Shape(), layout.shape);
    Input& input = layout.inputs[i];
    input = {nullptr, Input::kScalar, /*is_float=*/true, nullptr};
    if (!x) continue;
    input.data = x.data();
    if (x.dtype() != kFloat) {
      input.is_float = false;
      input.convert = ConverterFrom(x.dtype());
      layout.converts_inputs = true;
    }
    if (x.size() == size) {
      input.extent = Input::kWhole;
      ++whole_tensors;
      if (reuse < 0 && x.dtype() == result_) reuse = i;
    } else if (x.size() > 1) {
      input.extent = Input::kBroadcast;
    }
  }
  layout.output = call.Output(0, result_, layout.shape, reuse).data();
  if (size == 0) return;
  // An output that will not stay in the caches anyway need not be read into them before it is written.
  const bool in_place = reuse >= 0 && layout.inputs[reuse].data == layout.output;
  const bool streams = !in_place && size * whole_tensors * int64_t{sizeof(float)} >= streaming_bytes_;
  layout.staged = streams || result_ != kFloat;
  Coalesce(layout.shape, layout.strides, num_inputs_);

  constexpr int64_t kUnit = 64;  // Threads take multiples of this many elements, and so share no cache line.
  const int64_t cost = std::max<int64_t>(1, instructions_.size() / 2);  // Two operations cost a pass.
  threshold_.Ranges(call, CeilDiv(size, kUnit), kUnit * cost, [&](int64_t begin, int64_t end) {
    RunRange(layout, begin * kUnit, std::min(size, end * kUnit));
  });
}

void Program::RunRange(const Layout& layout, int64_t begin, int64_t end) const {
  alignas(64) Block registers[kMaxInstructions], buffers[kMaxInputs], staged;
  Operand operands[kMaxInputs + kMaxInstructions];
  const Shape& shape = layout.shape;
  const int64_t width = shape.back();
  // Short rows would make short loops, so there a block spans several rows.
  const bool spans_rows = shape.size() > 1 && width < kBlock / 4;
  const bool needs_blocks = spans_rows || layout.staged || layout.converts_inputs || instructions_.size() > 1;
  for (int64_t at = begin, count; at < end; at += count) {
    const int64_t row = shape.size() > 1 ? at / width : 0, column = at - row * width;
    count = end - at;
    if (needs_blocks) count = std::min(count, kBlock);
    if (!spans_rows) count = std::min(count, width - column);
    for (int i = 0; i < num_inputs_; ++i) {
      const Input& input = layout.inputs[i];
      const Shape& strides = layout.strides[i];
      if (input.extent == Input::kWhole) {
        operands[i] = input.Read(at, /*step=*/1, count, buffers[i]);
      } else if (input.extent == Input::kScalar) {
        operands[i] = input.Read(0, /*step=*/0, count, buffers[i]);
      } else if (spans_rows) {
        operands[i] = input.Expand(shape, strides, at, count, buffers[i]);
      } else {
        const auto step = static_cast<int>(strides.back());
        const int64_t first = OffsetOf(row, shape, strides, shape.size() - 1) + column * step;
        operands[i] = input.Read(first, step, count, buffers[i]);
      }
    }
    Evaluate(operands, registers, layout.staged ? staged : static_cast<float*>(layout.output) + at, count);
    if (layout.staged) StoreBlock(staged, result_, layout.output, at, count);
  }
  if (layout.staged) Arrays().fence();
}

void Program::Evaluate(Operand* operands, Block* registers, float* result, int64_t count) const {
  for (size_t i = 0; i < instructions_.size(); ++i) {
    const Instruction& instruction = instructions_[i];
    const Operation& operation = *instruction.operation;
    const Operand a = operands[instruction.operands[0]], b = operands[instruction.operands[1]],
                  c = operands[instruction.operands[2]];
    const bool last = i + 1 == instructions_.size();
    float* y = last ? result : registers[registers_[i]];
    // An operation on values that repeat is done once.
    const int step = a.step | b.step | c.step;
    const int64_t length = step ? count : 1;
    if (operation.arity == 1) {
      operation.unary(a.data, y, length, instruction.alpha, instruction.beta);
    } else if (operation.arity == 2) {
      operation.binary(a.data, a.step, b.data, b.step, y, length);
    } else {
      operation.ternary(a.data, a.step, b.data, b.step, c.data, c.step, y, length);
    }
    if (last && step == 0) std::fill_n(y, count, float{*y});
    operands[num_inputs_ + i] = {y, step};
  }
}

}  // namespace onnx_light_cpu
