// A chain of element-wise operations. It runs over blocks that stay in the first-level cache, so that the
// tensors cross memory once.
#pragma once

#include "kernels/elementwise/activation.h"

namespace onnx_light_cpu {

struct Instruction {
  const Operation* operation;
  // Operands are numbered: first the inputs, then the instructions' results. Only `arity` of these are used.
  int operands[3];
  float alpha = 0, beta = 0;
};

// Every value inside a program is a float, and a boolean is 0 or 1. An input of another type is converted as
// Cast would convert it to float, and the last instruction's result is cast to the output's type.
class Program : public KernelBase {
 public:
  // Each input and instruction may take a block of the stack.
  static constexpr int kMaxInputs = 8, kMaxInstructions = 24;

  Program(const KernelContext& context, std::vector<Instruction> instructions, DataType result = kFloat);
  void Run(KernelCall& call) const override;

  static std::vector<Parameter> Parameters(int64_t minimum_elements);

  struct Operand {
    const float* data;
    int step;  // This is 1, or 0 if one value repeats.
  };

 private:
  struct Layout;
  // A block of this many floats is 2 KiB, so a dozen live values fit in the first-level cache.
  static constexpr int64_t kBlock = 512;
  using Block = float[kBlock];

  void AssignRegisters(const KernelContext& context);
  void RunRange(const Layout& layout, int64_t begin, int64_t end) const;
  void Evaluate(Operand* operands, Block* registers, float* result, int64_t count) const;

  std::vector<Instruction> instructions_;
  std::vector<int> registers_;  // Each instruction's result goes to the block of this number.
  int num_inputs_;
  DataType result_;
  ParallelThreshold threshold_;
  int64_t streaming_bytes_;
};

}  // namespace onnx_light_cpu
