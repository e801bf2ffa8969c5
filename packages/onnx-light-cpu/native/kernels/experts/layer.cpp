#include "kernels/experts/layer.h"

#include <algorithm>

namespace onnx_light_cpu {
namespace {

// A scale for a whole column is repeated for blocks of this many weights.
constexpr int64_t kBlockForWholeColumns = 128;
// A task has at most this many rows, which is a multiple of kQuantizedRows.
constexpr int64_t kMostTaskRows = 96;

bool IsConstant(const KernelContext& context, size_t input, DataType dtype, const Shape& shape) {
  if (!context.is_constant(input) || context.input_dtype(input) != dtype) return false;
  if (context.input_rank(input) != shape.size()) return false;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (context.input_dim(input, axis) != shape[axis]) return false;
  }
  return true;
}

}  // namespace

ExpertLayer::ExpertLayer(const KernelContext& context, const std::string& name, const Inputs& inputs)
    : inputs_(inputs),
      experts_(context.input_dim(inputs.weights, 0)),
      columns_(context.input_dim(inputs.weights, 1)),
      depth_(context.input_dim(inputs.weights, 2)) {
  const bool is_float = inputs.scales == Inputs::kNone;
  DeclineUnless(
      experts_ > 0 && columns_ > 0 && depth_ > 0 &&
          IsConstant(context, inputs.weights, is_float ? kFloat : kUint8, {experts_, columns_, depth_}),
      "it takes constant weights of rank 3 only");
  DeclineUnless(
      !context.has_input(inputs.bias) || IsConstant(context, inputs.bias, kFloat, {experts_, columns_}),
      "a bias is not a float constant with a row for each expert");
  if (is_float) return;

  const int64_t own_bits = context.Int((name + "_expert_weight_bits").c_str(), 0);
  const int64_t shared_bits = context.Int("expert_weight_bits", 4), bits = own_bits ? own_bits : shared_bits;
  if (bits == 4) depth_ *= 2;
  scales_by_block_ = context.input_rank(inputs.scales) == 3;
  int64_t block = context.Int("block_size", 0);
  if (block == 0) block = depth_ / std::max<int64_t>(context.input_dim(inputs.scales, 2), 1);
  format_.emplace(depth_, scales_by_block_ ? block : kBlockForWholeColumns, bits);
  const Shape scales =
      scales_by_block_ ? Shape{experts_, columns_, format_->blocks()} : Shape{experts_, columns_};
  Shape zero_points = scales;
  zero_points.back() = CeilDiv(scales.back() * bits, 8);
  DeclineUnless(IsConstant(context, inputs.scales, kFloat, scales) &&
                    (!context.has_input(inputs.zero_points) ||
                     IsConstant(context, inputs.zero_points, kUint8, zero_points)),
                "the scales and zero points are not constants of the shapes that the weights need");
  quantizes_ = context.Int("accuracy_level", 0) == 4 && scales_by_block_;
}

void ExpertLayer::Pack(KernelCall& call) {
  if (format_) return PackLowBit(call);
  const float* weights = call.Input(inputs_.weights).AsFloat();
  for (int64_t expert = 0; expert < experts_; ++expert) {
    floats_.push_back(Panels::Over(call.Keep<float>(Panels::Floats(depth_, columns_)), depth_, columns_));
    floats_.back().Fill(call, weights + expert * columns_ * depth_, 1, depth_);
  }
  call.ReleaseInput(inputs_.weights);
}

void ExpertLayer::PackLowBit(KernelCall& call) {
  const Tensor codes = call.Input(inputs_.weights), scales = call.Input(inputs_.scales),
               zero_points = call.Input(inputs_.zero_points);
  const int64_t blocks = format_->blocks(), zero_bytes = format_->zero_point_bytes(), bits = format_->bits;
  float* repeated_scales = call.Scratch<float>(columns_ * blocks);
  uint8_t* repeated_zeros = call.Scratch<uint8_t>(columns_ * zero_bytes);
  for (int64_t expert = 0; expert < experts_; ++expert) {
    LowBitSource source;
    source.column_bytes = codes.dim(2);
    source.codes = codes.As<uint8_t>() + expert * columns_ * source.column_bytes;
    source.scales = scales.AsFloat() + expert * (scales.size() / experts_);
    if (zero_points)
      source.zero_points = zero_points.As<uint8_t>() + expert * (zero_points.size() / experts_);
    if (!scales_by_block_) {
      for (int64_t j = 0; j < columns_; ++j) {
        std::fill_n(repeated_scales + j * blocks, blocks, source.scales[j]);
        const uint8_t zero = zero_points ? CodeAt(source.zero_points, j, bits) : 0;
        std::fill_n(repeated_zeros + j * zero_bytes, zero_bytes, bits == 4 ? zero << 4 | zero : zero);
      }
      source.scales = repeated_scales;
      if (zero_points) source.zero_points = repeated_zeros;
    }
    low_bits_.emplace_back(*format_, columns_).Pack(call, source);
  }
  call.ReleaseInput(inputs_.weights);
  call.ReleaseInput(inputs_.scales);
  if (zero_points) call.ReleaseInput(inputs_.zero_points);
}

ExpertLayer::Workspace ExpertLayer::Reserve(KernelCall& call, int64_t most_rows) const {
  if (!quantizes_) return {};
  return {call.Scratch<QuantizedGroup>(CheckedProduct(most_rows, format_->groups())),
          call.Scratch<uint32_t>(call.threads() * format_->scratch_words())};
}

void ExpertLayer::Multiply(KernelCall& call, const std::vector<ExpertRows>& groups, const float* x, float* y,
                           const Workspace& workspace) const {
  std::vector<ExpertRows> blocks;
  int64_t rows = 0;
  for (const ExpertRows& group : groups) {
    for (int64_t done = 0; done < group.count; done += kMostTaskRows)
      blocks.push_back({group.expert, group.first + done, std::min(kMostTaskRows, group.count - done)});
    rows += group.count;
  }
  const auto block_count = static_cast<int64_t>(blocks.size());
  if (quantizes_) {
    call.ParallelRanges(block_count, GrainFor(rows * depth_ / block_count), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        for (int64_t row = blocks[i].first; row < blocks[i].first + blocks[i].count; ++row)
          QuantizeRow(*format_, x + row * depth_, row, workspace.quantized);
      }
    });
  }

  // Where the blocks of rows are too few to keep all threads busy, each is also cut into runs of panels.
  const Threading threading;
  const int64_t panels = CeilDiv(columns_, Gemm().panel_columns);
  const int64_t runs = std::min(panels, CeilDiv(call.threads() * threading.tasks_per_thread, block_count));
  const float* biases = FloatsOrNull(call.Input(inputs_.bias));
  const auto multiply = [&](int64_t task, int thread) {
    const ExpertRows& block = blocks[task / runs];
    const int64_t first_panel = panels * (task % runs) / runs, last_panel = panels * (task % runs + 1) / runs;
    const float *a = x + block.first * depth_, *bias = biases ? biases + block.expert * columns_ : nullptr;
    float* c = y + block.first * columns_;
    if (!format_) {
      Product product{{a, depth_}, floats_[block.expert], c, columns_};
      product.bias = bias;
      return MultiplyBlock(product, Blocking(), 0, block.count, first_panel, last_panel);
    }
    low_bits_[block.expert].Multiply(
        DenseProduct(a, block.count, depth_, bias, c, columns_), first_panel, last_panel,
        quantizes_ ? workspace.quantized + block.first * format_->groups() : nullptr,
        quantizes_ ? workspace.scratch + thread * format_->scratch_words() : nullptr);
  };
  if (rows * columns_ * depth_ >= threading.minimum_work)
    return call.ParallelFor(block_count * runs, multiply);
  for (int64_t task = 0; task < block_count * runs; ++task) multiply(task, 0);
}

}  // namespace onnx_light_cpu
