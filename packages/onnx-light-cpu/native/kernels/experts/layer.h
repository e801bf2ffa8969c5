// One linear layer of all the experts of a mixture, with float weights or with weights of 4 or 8 bits.
#pragma once

#include <optional>

#include "kernels/low_bit/weights.h"

namespace onnx_light_cpu {

// The rows that one expert works on, within a matrix that has all experts' rows. `first` is a multiple of
// kQuantizedRows.
struct ExpertRows {
  int64_t expert, first, count;
};

class ExpertLayer {
 public:
  // Where a node has a layer's tensors. A float layer has no scales and no zero points.
  struct Inputs {
    static constexpr size_t kNone = 99;
    size_t weights, bias, scales = kNone, zero_points = kNone;
  };

  // The memory for Multiply, which a run takes once.
  struct Workspace {
    QuantizedGroup* quantized = nullptr;
    uint32_t* scratch = nullptr;
  };

  // `name` is how the node's attributes call the layer. Declines unless the weights are constants.
  ExpertLayer(const KernelContext& context, const std::string& name, const Inputs& inputs);

  int64_t experts() const { return experts_; }
  int64_t columns() const { return columns_; }
  int64_t depth() const { return depth_; }

  void Pack(KernelCall& call);
  Workspace Reserve(KernelCall& call, int64_t most_rows) const;
  // Sets each group's rows of y to those of x times its expert's weights, plus the bias.
  void Multiply(KernelCall& call, const std::vector<ExpertRows>& groups, const float* x, float* y,
                const Workspace& workspace) const;

 private:
  void PackLowBit(KernelCall& call);

  Inputs inputs_;
  int64_t experts_, columns_, depth_;
  std::optional<LowBitFormat> format_;  // A float layer has none.
  bool scales_by_block_ = false;
  bool quantizes_ = false;  // This says whether x is quantized to 8 bits, as accuracy_level 4 allows.
  std::vector<Panels> floats_;
  std::vector<LowBitWeights> low_bits_;
};

}  // namespace onnx_light_cpu
