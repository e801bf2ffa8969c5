// Layer and RMS normalization, with or without a residual.
#include <onnx_light/rows.h>

#include <algorithm>

#include "kernels/normalization/channels.h"
#include "kernels/normalization/normalization.simd.h"
#include "simd/arrays.h"

namespace onnx_light_cpu {
namespace {

// Returns whether an operand has one value for each element of the axes from `axis` on, in their order.
bool Spans(const Shape& operand, const Shape& shape, int axis) {
  if (operand.size() > shape.size() || operand.Product() != shape.Product(axis, shape.size())) return false;
  const int skipped = shape.size() - operand.size();
  for (int i = skipped; i < shape.size(); ++i) {
    if (operand[i - skipped] != (i >= axis ? shape[i] : 1)) return false;
  }
  return true;
}

// The operators differ in whether they subtract the mean, and in whether they first add a residual:
//
//   LayerNormalization                 x, scale, bias
//   RMSNormalization                   x, scale
//   SkipLayerNormalization             x, skip, scale, bias, x's bias
//   SkipSimplifiedLayerNormalization   x, skip, scale, x's bias
//
// Output 0 is the result, 1 the mean, 2 the inverse deviation, and 3 the sum with the residual.
class LayerNorm : public KernelBase {
 public:
  struct Form {
    bool centres, has_skip;
  };

  LayerNorm(const KernelContext& context, Form form)
      : KernelBase(context),
        centres_(form.centres),
        has_skip_(form.has_skip),
        scale_input_(has_skip_ ? 2 : 1),
        axis_(has_skip_ ? -1 : context.Int("axis", -1)),
        epsilon_(context.Float("epsilon", has_skip_ ? 1e-12f : 1e-5f)),
        threshold_(context) {
    NeedFloats(context);
    DeclineUnless(context.Int("stash_type", kFloat) == kFloat, "it computes in float only");
    DeclineUnless(centres_ || context.num_inputs() <= (has_skip_ ? 4u : 2u), "it has too many inputs");
    DeclineUnless(has_skip_ || centres_ || context.num_outputs() == 1, "it gives no statistics");
    for (size_t i = scale_input_; i < context.num_inputs(); ++i) {
      DeclineUnless(!context.has_input(i) || IsVectorOfLastAxis(context, i) || IsKnownToSpan(context, i),
                    "its scale or bias is not known to have the normalised shape");
    }
  }

  void Run(KernelCall& call) const override {
    const Tensor input = call.Input(0);
    const Shape shape = input.shape();
    const int first = NormalizeAxis(axis_, shape.size());
    const int64_t rows = shape.Product(0, first), length = shape.Product(first, shape.size());
    const auto operand = [&](size_t i) {
      const Tensor tensor = call.Input(i);
      if (tensor && !Spans(tensor.shape(), shape, first)) {
        Fail("input ", i, " has shape ", tensor.shape(), ", which does not suit ", shape);
      }
      return FloatsOrNull(tensor);
    };
    Require(static_cast<bool>(call.Input(scale_input_)), "there is no scale");
    const float* x = input.AsFloat();
    const float* scale = operand(scale_input_);
    const float* bias = centres_ ? operand(scale_input_ + 1) : nullptr;
    const float* x_bias = has_skip_ ? operand(centres_ ? 4 : 3) : nullptr;
    const Tensor skip = has_skip_ ? call.Input(1) : Tensor();
    Require(!has_skip_ || skip.shape() == shape || (shape.size() == 3 && Spans(skip.shape(), shape, 1)),
            "the skip input must have shape ", shape);
    const int64_t skip_size = has_skip_ ? std::max<int64_t>(skip.size(), 1) : 1;

    float* y = call.Output(0, kFloat, shape, /*reuse=*/0).AsFloat();
    float* sums = has_skip_ && call.Wanted(3) ? call.Output(3, kFloat, shape, /*reuse=*/1).AsFloat() : y;
    Shape reduced = shape;
    for (int i = first; i < shape.size(); ++i) reduced[i] = 1;
    float* means = call.Wanted(1) ? call.Output(1, kFloat, reduced).AsFloat() : nullptr;
    float* inverses = call.Wanted(2) ? call.Output(2, kFloat, reduced).AsFloat() : nullptr;
    threshold_.Ranges(call, rows, length, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t at = row * length;
        const float* source = x + at;
        if (has_skip_) {
          Arrays().add(source, skip.AsFloat() + at % skip_size, sums + at, length);
          if (x_bias) Arrays().add(sums + at, x_bias, sums + at, length);
          source = sums + at;
        }
        const Moments moments = NormalizationLoops().moments(source, length, epsilon_, centres_);
        NormalizationLoops().normalize(source, y + at, length, moments, scale, bias);
        if (means) means[row] = moments.mean;
        if (inverses) inverses[row] = 1 / moments.deviation;
      }
    });
  }

 private:
  // This is the usual case, and holds even if the rank of x is unknown. A vector of one value may be meant to
  // broadcast, unless the axis is known to be as short.
  bool IsVectorOfLastAxis(const KernelContext& context, size_t input) const {
    const int last = context.input_rank(0) - 1;
    if (context.input_rank(input) != 1 || (axis_ != -1 && axis_ != last)) return false;
    const int64_t length = context.input_dim(input, 0);
    return length > 1 || (length == 1 && context.input_dim(0, last) == 1);
  }

  bool IsKnownToSpan(const KernelContext& context, size_t input) const {
    const int rank = context.input_rank(0);
    if (context.input_rank(input) < 0 || axis_ < -rank || axis_ >= rank) return false;
    const int first = NormalizeAxis(axis_, rank);
    Shape operand, shape = Shape::Filled(first, 1);
    for (int i = 0; i < context.input_rank(input); ++i) operand.push_back(context.input_dim(input, i));
    for (int i = first; i < rank; ++i) shape.push_back(context.input_dim(0, i));
    const auto known = [](const Shape& dims) {
      return std::all_of(dims.begin(), dims.end(), [](int64_t dim) { return dim > 0; });
    };
    return known(operand) && known(shape) && Spans(operand, shape, first);
  }

  bool centres_, has_skip_;
  size_t scale_input_;
  int64_t axis_;
  float epsilon_;
  ParallelThreshold threshold_;
};

template <bool kCentres, bool kHasSkip>
KernelBase* MakeLayerNorm(const KernelContext& context) {
  return new LayerNorm(context, {kCentres, kHasSkip});
}

}  // namespace

void AddNormalizationKernels(KernelList& list) {
  // Three cheap passes take about half as long as Softmax's.
  const Parameter threshold = ParallelThreshold::Declare(2 * kRowsThreshold);
  constexpr const char* kWorkloads =
      R"([{"inputs": [[16, 384], [384]]}, {"inputs": [[64, 384], [384]]}, {"inputs": [[256, 384], [384]]}])";
  constexpr bool kCentred = true, kRms = false, kSkip = true, kNoSkip = false;
  const KernelEntry& layer = list.Add("LayerNormalization", MakeLayerNorm<kCentred, kNoSkip>)
                                 .Dtypes({kFloat})
                                 .Tunable({threshold}, kWorkloads);
  const auto add = [&](const char* name, KernelEntry::Factory factory) -> KernelEntry& {
    return list.Add(name, factory).Dtypes({kFloat}).TunedLike(layer);
  };
  add("RMSNormalization", MakeLayerNorm<kRms, kNoSkip>);
  add("SimplifiedLayerNormalization", MakeLayerNorm<kRms, kNoSkip>);
  add("SkipLayerNormalization", MakeLayerNorm<kCentred, kSkip>).Domain("com.microsoft");
  add("SkipSimplifiedLayerNormalization", MakeLayerNorm<kRms, kSkip>).Domain("com.microsoft");
  AddChannelNormalizationKernels(list, layer);
}

}  // namespace onnx_light_cpu
