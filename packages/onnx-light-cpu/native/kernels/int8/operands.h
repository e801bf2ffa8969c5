// What the 8-bit products share: where each operator has its scales and zero points, and what they amount to.
//
// The fused operators QuantizedLinear and (ChannelsLast)QuantizedConv take the inputs of QLinearConv, and
// then an addend, its scale and zero point, and those of the total. All but x and the weights are optional:
//   - without scales the result is int32;
//   - without y's scale it is float: activation(product + bias + addend);
//   - else it is bounded by `clip` and quantized. An addend is then 8-bit, and the total of the two is
//     bounded by `total_clip` and quantized again.
// The bias is int32 in the product's scale, or float.
#pragma once

#include "gemm/int8/int8_product.h"
#include "kernels/kernels.h"

namespace onnx_light_cpu {

// The first returns the kernel whose tuned values the other products read.
const KernelEntry& AddInt8MatMulKernels(KernelList& list);
void AddInt8ConvKernels(KernelList& list, const KernelEntry& tuned);
void AddInt8PoolKernels(KernelList& list);
void AddQuantizeKernels(KernelList& list);

constexpr bool IsByte(DataType dtype) { return dtype == kUint8 || dtype == kInt8; }
inline uint8_t* BytesOf(const Tensor& tensor) {
  Require(IsByte(tensor.dtype()), "expected a uint8 or int8 tensor");
  return static_cast<uint8_t*>(tensor.data());
}

// `zero` is the byte as it is stored.
Quantization MakeQuantization(DataType dtype, float scale, uint8_t zero);
// Reads one scale and one zero point, which are 1 and 0 if they are omitted.
Quantization ReadQuantization(DataType dtype, const Tensor& scale, const Tensor& zero);
// Does what DynamicQuantizeLinear does, on all threads.
Quantization QuantizeDynamically(KernelCall& call, const Tensor& x, uint8_t* y);
// Does the same on this thread.
Quantization QuantizeDynamically(const float* x, int64_t count, uint8_t* y);

// The positions of a node's inputs.
struct InputPositions {
  static constexpr size_t kNone = 99;
  size_t x_scale = kNone, x_zero = kNone, w = 1, w_scale = kNone, w_zero = kNone, y_scale = kNone,
         y_zero = kNone, bias = kNone, addend = kNone;

  static InputPositions Of(const std::string& op_type);
};

class Int8Kernel : public KernelBase {
 protected:
  explicit Int8Kernel(const KernelContext& context);

  DataType OutputType(const KernelCall& call) const;
  // Makes the output, if `y` is null; its rows have this many columns.
  Int8Result Result(KernelCall& call, const Quantization& x, const Shape& shape, int64_t columns,
                    void* y = nullptr) const;
  // Returns the weights' zero point for each column, as for signed bytes, or null if all are 0.
  const int32_t* WeightZeroPoints(KernelCall& call, int64_t columns) const;
  // Returns the correction for `count` columns of weights with these sums. With several matrices, `count` is
  // a multiple of the output's `columns`. `zeros` may be null, and `x_offset` is what Int8Method::offset
  // gives.
  ZeroPointTerms Terms(KernelCall& call, const Quantization& x, int32_t x_offset, const int32_t* sums,
                       const int32_t* zeros, int64_t count, int64_t columns, int64_t depth) const;

  InputPositions at_;
  DataType weight_type_;
  bool fused_;
  Threading threading_;

 private:
  Activation activation_;
  std::vector<float> clip_, total_clip_;
};

}  // namespace onnx_light_cpu
