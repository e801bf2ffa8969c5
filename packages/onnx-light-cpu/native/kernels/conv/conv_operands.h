// What Conv and ConvTranspose share. The channels-last forms, which fusions make, compute
// activation(convolution(input_activation(x), weights) + bias + addend), with the addend as their fourth
// input.
#pragma once

#include <cmath>

#include "gemm/product.h"
#include "kernels/conv/window.h"
#include "kernels/elementwise/activation.h"
#include "simd/arrays.h"

namespace onnx_light_cpu {

class ConvBase : public KernelBase {
 protected:
  ConvBase(const KernelContext& context, Layout layout)
      : KernelBase(context),
        window_(context, context.input_rank(1) - 2, layout, /*most_spatial=*/3),
        groups_(context.Int("group", 1)),
        input_activation_(ReadActivation(context, "input_activation")),
        activation_(ReadActivation(context)),
        blocking_(context) {
    NeedFloats(context);
    DeclineUnless(groups_ >= 1, "group is not positive");
    for (int i = 0; i < context.input_rank(1); ++i)
      DeclineUnless(context.input_dim(1, i) != 0, "the weights are empty");
  }

  // Reads the attribute `slopes`, which stands for a PRelu as the activation, with one slope for each filter.
  void ReadSlopes(const KernelContext& context) {
    slopes_ = context.Floats("slopes");
    if (slopes_.empty()) return;
    DeclineUnless(activation_.kind == Activation::kIdentity, "it takes one activation only");
    activation_.kind = Activation::kPRelu;
    activation_.prelu = OperationNamed("PRelu").binary;
    activation_.slopes = slopes_.data();
  }

  // Returns a product that has its output and its epilogue, but no operands yet.
  Product Result(const KernelCall& call, const Geometry& g, int64_t filters, float* y) const {
    const Tensor bias = call.Input(2), addend = call.Input(3);
    Require(!bias || bias.shape() == Shape{filters}, "the bias must have shape [", filters, "]");
    Require(!addend || (g.channels_last && addend.shape() == g.OutputShape(filters)),
            "the addend must have the output's shape");
    Require(slopes_.empty() || static_cast<int64_t>(slopes_.size()) == filters, "expected ", filters,
            " slopes");
    Product result;
    result.c = y;
    result.c_step = result.addend_step = filters;
    result.bias = FloatsOrNull(bias);
    result.addend = FloatsOrNull(addend);
    result.activation = activation_;
    return result;
  }

  // Returns the part of a result that starts at element `offset`, which is in this column.
  static Product Shifted(Product product, int64_t offset, int64_t column) {
    product.c += offset;
    if (product.addend) product.addend += offset;
    if (product.bias) product.bias += column;
    product.activation = product.activation.FromColumn(column);
    return product;
  }

  // Padding times a weight that is not finite gives NaN, so only finite weights may treat it loosely.
  static bool AllFinite(const Tensor& weights) {
    return std::isfinite(Arrays().sum(weights.AsFloat(), weights.size()));
  }

  Window window_;
  int64_t groups_;
  Activation input_activation_, activation_;
  std::vector<float> slopes_;
  Blocking blocking_;
};

// These read the tuned values of `conv`.
void AddExpandedConvKernels(KernelList& list, const KernelEntry& conv);
void AddConvTransposeKernels(KernelList& list, const KernelEntry& conv);

}  // namespace onnx_light_cpu
