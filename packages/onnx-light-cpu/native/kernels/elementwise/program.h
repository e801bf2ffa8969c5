// A chain of element-wise operations, run over blocks that stay in the first-level cache, so that the
// tensors cross memory once.
#pragma once

#include "kernels/elementwise/activation.h"

namespace onnx_light_cpu {

struct Instruction {
  Activation function;
  // Operands count the inputs first, then the instructions' results. A unary one has the same twice.
  int a, b;
};

class Program : public KernelBase {
 public:
  static constexpr int kMaxInputs = 8, kMaxInstructions = 24;

  // The last instruction gives the output.
  Program(const KernelContext& context, std::vector<Instruction> instructions);
  void Run(KernelCall& call) const override;

  static std::vector<Parameter> Parameters(int64_t minimum_elements);

 private:
  struct Operand {
    const float* data;
    int step;  // 1, or 0 if it is one value
  };
  struct Layout;
  static constexpr int64_t kBlock = 512;
  using Block = float[kBlock];

  void RunRange(const Layout& layout, int64_t begin, int64_t end) const;
  void Evaluate(Operand* operands, Block* registers, float* result, int64_t count) const;

  std::vector<Instruction> instructions_;
  std::vector<int> registers_;  // where each instruction's result goes
  int inputs_;
  ParallelThreshold threshold_;
  int64_t streaming_bytes_;
};

}  // namespace onnx_light_cpu
