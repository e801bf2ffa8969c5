// Layer, RMS and instance normalisation, with or without a residual.
#include <algorithm>

#include "kernels/elementwise/elementwise.simd.h"
#include "kernels/kernels.h"
#include "kernels/normalization/rows.simd.h"

namespace onnx_light_cpu {
namespace {

// Whether a scale or bias has one value for each normalised element, in their order.
bool Spans(const Shape& operand, const Shape& shape, int axis) {
  bool spans = operand.size() <= shape.size() && operand.Product() == shape.Product(axis, shape.size());
  for (int i = 1; spans && i <= operand.size(); ++i) {
    spans = operand[operand.size() - i] == (shape.size() - i >= axis ? shape[shape.size() - i] : 1);
  }
  return spans;
}

// The standard operators take (x, scale, bias). Microsoft's Skip forms take (x, skip, scale, bias, x's bias),
// have no second of those if simplified, and give the sum as their fourth output.
struct LayerNorm : KernelBase {
  explicit LayerNorm(const KernelContext& context)
      : KernelBase(context),
        skips(context.op_type().rfind("Skip", 0) == 0),
        centres(context.op_type() == "LayerNormalization" || context.op_type() == "SkipLayerNormalization"),
        axis(skips ? -1 : context.Int("axis", -1)),
        epsilon(context.Float("epsilon", skips ? 1e-12f : 1e-5f)),
        threshold(context) {
    NeedFloats(context);
    DeclineUnless(context.Int("stash_type", kFloat) == kFloat, "it computes in float only");
    DeclineUnless(centres || context.num_inputs() <= (skips ? 4u : 2u), "it has too many inputs");
    DeclineUnless(skips || centres || context.num_outputs() == 1, "it gives no statistics");
    const int rank = context.input_rank(0);
    for (size_t i = 1 + skips; i < context.num_inputs(); ++i) {
      // A vector along the last axis is the usual case; the rank of x may well be unknown.
      const int64_t length = context.input_dim(i, 0);
      const bool vector =
          context.input_rank(i) == 1 && (length > 1 || (length == 1 && context.input_dim(0, rank - 1) == 1));
      DeclineUnless(
          !context.has_input(i) || ((axis == -1 || axis == rank - 1) && vector) || KnownToSpan(context, i),
          "its scale or bias is not known to have the normalised shape");
    }
  }

  bool KnownToSpan(const KernelContext& context, size_t input) const {
    const int rank = context.input_rank(0);
    if (context.input_rank(input) < 0 || axis < -rank || axis >= rank) return false;
    const int first = NormalizeAxis(axis, rank);
    Shape operand, shape = Shape::Filled(first, 1);
    for (int i = 0; i < context.input_rank(input); ++i) operand.push_back(context.input_dim(input, i));
    for (int i = first; i < rank; ++i) shape.push_back(context.input_dim(0, i));
    const auto known = [](const Shape& s) {
      return std::all_of(s.begin(), s.end(), [](int64_t dim) { return dim > 0; });
    };
    return known(operand) && known(shape) && Spans(operand, shape, first);
  }

  void Run(KernelCall& call) const override {
    const Tensor input = call.Input(0), skip = skips ? call.Input(1) : Tensor();
    const Shape shape = input.shape();
    const int first = NormalizeAxis(axis, shape.size());
    const int64_t rows = shape.Product(0, first), length = shape.Product(first, shape.size());
    const auto operand = [&](size_t i) {
      const Tensor tensor = call.Input(i);
      if (tensor && !Spans(tensor.shape(), shape, first))
        Fail("input ", i, " has shape ", tensor.shape(), ", which does not suit ", shape);
      return FloatsOrNull(tensor);
    };
    const float *x = input.AsFloat(), *scale = operand(1 + skips),
                *bias = centres ? operand(2 + skips) : nullptr;
    const float* x_bias = skips ? operand(centres ? 4 : 3) : nullptr;
    Require(scale != nullptr && length > 0, "there is no scale, or nothing to normalise");
    Require(!skips || skip.shape() == shape || (shape.size() == 3 && Spans(skip.shape(), shape, 1)),
            "the skip input must have shape ", shape);

    float* y = call.Output(0, kFloat, shape, 0).AsFloat();
    float* sums = skips && call.Wanted(3) ? call.Output(3, kFloat, shape, 1).AsFloat() : y;
    Shape reduced = shape;
    for (int i = first; i < shape.size(); ++i) reduced[i] = 1;
    float* means = call.Wanted(1) ? call.Output(1, kFloat, reduced).AsFloat() : nullptr;
    float* inverses = call.Wanted(2) ? call.Output(2, kFloat, reduced).AsFloat() : nullptr;
    threshold.Ranges(call, rows, length, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin, at = begin * length; row < end; ++row, at += length) {
        const float* source = x + at;
        if (skips) {
          Elementwise().binary(Operation::kAdd, source, 1, skip.AsFloat() + at % skip.size(), 1, sums + at,
                               length);
          if (x_bias) Elementwise().binary(Operation::kAdd, sums + at, 1, x_bias, 1, sums + at, length);
          source = sums + at;
        }
        const Moments moments = Rows().moments(source, length, epsilon, centres);
        Rows().normalize(source, y + at, length, moments, scale, bias);
        if (means) means[row] = moments.mean;
        if (inverses) inverses[row] = moments.inverse_deviation;
      }
    });
  }

  bool skips, centres;
  int64_t axis;
  float epsilon;
  ParallelThreshold threshold;
};

struct InstanceNorm : KernelBase {
  explicit InstanceNorm(const KernelContext& context)
      : KernelBase(context), epsilon(context.Float("epsilon", 1e-5f)), threshold(context) {
    NeedFloats(context);
  }

  void Run(KernelCall& call) const override {
    const Tensor input = call.Input(0), scale = call.Input(1), bias = call.Input(2);
    const int64_t channels = input.dim(1), length = input.shape().Product(2, input.rank());
    Require(scale.size() == channels && bias.size() == channels, "the scale and the bias must have ",
            channels, " values");
    float* y = call.Output(0, kFloat, input.shape(), 0).AsFloat();
    if (input.size() == 0) return;
    threshold.Ranges(call, input.size() / length, length, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const float* x = input.AsFloat() + row * length;
        const Moments moments = Rows().moments(x, length, epsilon, true);
        const float factor = moments.inverse_deviation * scale.AsFloat()[row % channels];
        for (int64_t at = 0; at < length; at += 1024) {
          const int64_t count = std::min<int64_t>(1024, length - at);
          float* block = y + row * length + at;
          Elementwise().binary(Operation::kSub, x + at, 1, &moments.mean, 0, block, count);
          Elementwise().binary(Operation::kMul, block, 1, &factor, 0, block, count);
          Elementwise().binary(Operation::kAdd, block, 1, bias.AsFloat() + row % channels, 0, block, count);
        }
      }
    });
  }

  float epsilon;
  ParallelThreshold threshold;
};

}  // namespace

void AddNormalizationKernels(KernelList& list) {
  const KernelEntry& layer = list.Add<LayerNorm>("LayerNormalization")
                                 .Dtypes({kFloat})
                                 .Tunable({ParallelThreshold::Declare(16384)}, R"(
      [{"inputs": [[16, 384], [384]]}, {"inputs": [[64, 384], [384]]}, {"inputs": [[256, 384], [384]]}])");
  for (const char* name : {"RMSNormalization", "SimplifiedLayerNormalization"}) {
    list.Add<LayerNorm>(name).Dtypes({kFloat}).TunedLike(layer);
  }
  for (const char* name : {"SkipLayerNormalization", "SkipSimplifiedLayerNormalization"}) {
    list.Add<LayerNorm>(name).Domain("com.microsoft").Dtypes({kFloat}).TunedLike(layer);
  }
  list.Add<InstanceNorm>("InstanceNormalization").Opsets(6).Dtypes({kFloat}).TunedLike(layer);
}

}  // namespace onnx_light_cpu
