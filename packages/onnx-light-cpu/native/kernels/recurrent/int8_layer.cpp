#include "kernels/recurrent/int8_layer.h"

#include <algorithm>

#include "kernels/int8/operands.h"

namespace onnx_light_cpu {

Int8Layer::Int8Layer(const KernelContext& context, size_t weights, size_t scales)
    : weights_input_(weights),
      scales_input_(scales),
      directions_(context.input_dim(weights, 0)),
      depth_(context.input_dim(weights, 1)),
      columns_(context.input_dim(weights, 2)) {
  const DataType dtype = context.input_dtype(weights);
  DeclineUnless(context.is_constant(weights) && IsByte(dtype) && context.input_rank(weights) == 3 &&
                    directions_ > 0 && depth_ > 0 && columns_ > 0,
                "it takes constant 8-bit weights of rank 3 only");
  const int rank = context.input_rank(scales);
  for (const size_t i : {scales, scales + 1}) {
    DeclineUnless(context.is_constant(i) && context.input_dtype(i) == (i == scales ? kFloat : dtype) &&
                      context.input_rank(i) == rank && context.input_dim(i, 0) == directions_ &&
                      (rank == 1 || (rank == 2 && context.input_dim(i, 1) == columns_)),
                  "the scales and zero points are not constants for each direction or each column");
  }
}

void Int8Layer::Pack(KernelCall& call) {
  const Tensor weights = call.Input(weights_input_), scales = call.Input(scales_input_);
  const uint8_t *zero_points = BytesOf(call.Input(scales_input_ + 1)), flip = WeightFlip(weights.dtype());
  Int8Source source{BytesOf(weights), flip};
  source.count = directions_;
  source.depth = depth_;
  source.columns = columns_;
  weights_ = Int8Weights::Pack(call, source, /*keep=*/true);
  for (int64_t i = 0; i < directions_ * columns_; ++i) {
    const int64_t given = scales.rank() == 1 ? i / columns_ : i;
    scales_.push_back(scales.AsFloat()[given]);
    zero_points_.push_back(static_cast<int8_t>(zero_points[given] ^ flip));
    has_zero_points_ |= zero_points_.back() != 0;
  }
  call.ReleaseInput(weights_input_);
}

Int8Layer::Workspace Int8Layer::Reserve(KernelCall& call, int64_t rows, const float* bias) const {
  const int64_t padded = columns_ + kStripColumns;  // The loops read past the last column.
  Workspace workspace{call.Scratch<uint8_t>(CheckedProduct(rows, depth_)), call.Scratch<int32_t>(padded),
                      call.Scratch<float>(padded), call.Scratch<float>(padded),
                      call.Scratch<Int8Scratch>(call.threads())};
  std::fill_n(workspace.starts, padded, 0);
  std::fill_n(workspace.scales, padded, 0.0f);
  std::fill_n(workspace.bias, padded, 0.0f);
  if (bias) std::copy_n(bias, columns_, workspace.bias);
  for (int i = 0; i < call.threads(); ++i) workspace.threads[i] = Int8Scratch::For(call, rows, depth_);
  return workspace;
}

void Int8Layer::SetColumns(int direction, const Quantization& from, int64_t first, int64_t last,
                           const Workspace& workspace) const {
  const int64_t own = direction * columns_;
  const int32_t *sums = weights_.sums + own, *zero_points = zero_points_.data() + own;
  const float *scales = scales_.data() + own, own_scale = from.scale;
  const auto per_sum = static_cast<uint32_t>(ActiveInt8Method().offset(from.zero_point) - from.zero_point),
             per_zero_point = static_cast<uint32_t>(depth_ * from.zero_point);
  auto* starts = reinterpret_cast<uint32_t*>(workspace.starts);
  for (int64_t j = first; j < last; ++j) workspace.scales[j] = own_scale * scales[j];
  for (int64_t j = first; j < last; ++j) starts[j] = per_sum * sums[j];
  if (!has_zero_points_) return;
  for (int64_t j = first; j < last; ++j) starts[j] += per_zero_point * zero_points[j];
}

Int8Products Int8Layer::Describe(const Int8Product& item, const Quantization& from, int64_t rows, float* y,
                                 const Workspace& workspace) const {
  Int8Products p{};
  p.items = &item;
  p.count = 1;
  p.rows = rows;
  p.a = from;
  p.a_step = depth_;
  p.b = weights_;
  p.terms = {workspace.starts, has_zero_points_ ? zero_points_.data() + item.matrix * columns_ : nullptr};
  p.result.kind = Int8Result::kFloats;
  p.result.y = y;
  p.result.step = columns_;
  p.result.scales = workspace.scales;
  p.result.bias = workspace.bias;
  return p;
}

void Int8Layer::Project(KernelCall& call, int direction, const uint8_t* bytes, const Quantization& from,
                        int64_t rows, const float* bias, float* y) const {
  Int8Product item{};
  item.a = bytes;
  item.matrix = direction;
  const Workspace workspace = Reserve(call, /*rows=*/0, bias);
  SetColumns(direction, from, 0, columns_, workspace);
  Multiply(call, Describe(item, from, rows, y, workspace), kInt8Threading);
}

void Int8Layer::Step(int direction, const float* states, int64_t rows, float* y, const Workspace& workspace,
                     bool backwards, KernelCall* helpers) const {
  Int8Product item{};
  item.a = workspace.bytes;
  item.matrix = direction;
  const Quantization from = QuantizeDynamically(states, rows * depth_, workspace.bytes);
  const Int8Products p = Describe(item, from, rows, y, workspace);

  constexpr int64_t kRunBytes = 128 << 10;  // This much of the weights fits in any second-level cache.
  const int64_t panels = weights_.panels_each, width = ActiveInt8Method().panel_columns;
  const int64_t run = CeilDiv(kRunBytes, depth_ * width);
  const bool is_shared = helpers && rows * depth_ * columns_ >= kInt8Threading.minimum_work;
  const int64_t shares = is_shared ? helpers->threads() : 1;
  const auto multiply = [&](int64_t share, int thread) {
    const int64_t first = panels * share / shares, last = panels * (share + 1) / shares;
    // Each thread sets its own columns, so that they need not cross to another core.
    SetColumns(direction, from, first * width, std::min(last * width, columns_), workspace);
    if (!backwards) return MultiplyHere(p, first, last, workspace.threads[thread]);
    for (int64_t end = last; end > first; end -= run)
      MultiplyHere(p, std::max(end - run, first), end, workspace.threads[thread]);
  };
  is_shared ? helpers->ParallelFor(shares, multiply) : multiply(0, 0);
}

}  // namespace onnx_light_cpu
