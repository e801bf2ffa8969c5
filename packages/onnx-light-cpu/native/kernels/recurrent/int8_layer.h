// The weights W or R of a quantized LSTM, which multiply an operand that is quantized for each product.
#pragma once

#include "gemm/int8/int8_product.h"

namespace onnx_light_cpu {

class Int8Layer {
 public:
  // The memory for one direction's products, so that the steps through time need not allocate any.
  struct Workspace {
    uint8_t* bytes;
    int32_t* starts;
    float *scales, *bias;
    Int8Scratch* threads;
  };

  // Declines unless these inputs are constant weights of (directions, depth, columns), and their scales and
  // zero points for each direction or each column. The zero points are the input after the scales.
  Int8Layer(const KernelContext& context, size_t weights, size_t scales);

  // Returns the shape that a float LSTM's weights would have.
  Shape shape() const { return {directions_, columns_, depth_}; }

  void Pack(KernelCall& call);

  // `bias` is null, or has a value for each column.
  Workspace Reserve(KernelCall& call, int64_t rows, const float* bias) const;

  // Sets y = x * weights + bias for the quantized rows `bytes`, on all threads.
  void Project(KernelCall& call, int direction, const uint8_t* bytes, const Quantization& from, int64_t rows,
               const float* bias, float* y) const;

  // Quantizes the states and does the same. If `helpers` is given, its threads are free to help. Reading the
  // weights backwards in every other step starts with the part that is still in the cache.
  void Step(int direction, const float* states, int64_t rows, float* y, const Workspace& workspace,
            bool backwards, KernelCall* helpers) const;

 private:
  // Sets the scales and the corrections for zero points of columns `first` to `last` - 1.
  void SetColumns(int direction, const Quantization& from, int64_t first, int64_t last,
                  const Workspace& workspace) const;
  Int8Products Describe(const Int8Product& item, const Quantization& from, int64_t rows, float* y,
                        const Workspace& workspace) const;

  size_t weights_input_, scales_input_;
  int64_t directions_, depth_, columns_;
  Int8Weights weights_;
  // These have an entry for each direction and column. The zero points are as for signed bytes.
  std::vector<float> scales_;
  std::vector<int32_t> zero_points_;
  bool has_zero_points_ = false;
};

}  // namespace onnx_light_cpu
