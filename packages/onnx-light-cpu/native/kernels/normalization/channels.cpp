// The normalizations of images by channel: instance and group normalization in both layouts, and LRN.
#include "kernels/normalization/channels.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "gemm/threading.h"
#include "kernels/elementwise/activation.h"
#include "kernels/normalization/normalization.simd.h"

namespace onnx_light_cpu {
namespace {

// Instance normalization is the case of one group for each channel. It has no attribute num_groups.
class GroupNormBase : public KernelBase {
 protected:
  explicit GroupNormBase(const KernelContext& context)
      : KernelBase(context),
        groups_(context.Int("num_groups", 0)),
        epsilon_(context.Float("epsilon", 1e-5f)),
        threshold_(context) {
    NeedFloats(context);
    DeclineUnless(context.Int("stash_type", kFloat) == kFloat, "it computes in float only");
    const bool needs_groups = context.op_type() == "GroupNormalization";
    DeclineUnless(groups_ >= needs_groups, "num_groups is not positive");
    may_scale_groups_ = needs_groups && context.opset() < 21;
  }

  // Returns the channels of one group.
  int64_t GroupSize(int64_t channels) const {
    if (groups_ == 0) return 1;
    Require(channels % groups_ == 0, channels, " channels do not divide into ", groups_, " groups");
    return channels / groups_;
  }

  // Returns the scale or the bias, with a value for each channel.
  const float* PerChannel(KernelCall& call, size_t input, int64_t channels) const {
    const Tensor given = call.Input(input);
    if (given.size() == channels) return given.AsFloat();
    Require(may_scale_groups_ && given.size() == groups_, "the scale and the bias must have ", channels,
            " values");
    float* values = call.Scratch<float>(channels);
    for (int64_t c = 0; c < channels; ++c) values[c] = given.AsFloat()[c / (channels / groups_)];
    return values;
  }

  int64_t groups_;
  float epsilon_;
  ParallelThreshold threshold_;
  bool may_scale_groups_;  // Before opset 21, the scale and the bias have a value for each group.
};

struct GroupNorm : GroupNormBase {
  explicit GroupNorm(const KernelContext& context) : GroupNormBase(context) {}

  void Run(KernelCall& call) const override {
    const Tensor input = call.Input(0);
    const int64_t channels = input.dim(1), size = GroupSize(channels);
    const float *x = input.AsFloat(), *scale = PerChannel(call, 1, channels),
                *bias = PerChannel(call, 2, channels);
    float* y = call.Output(0, kFloat, input.shape(), /*reuse=*/0).AsFloat();
    if (input.size() == 0) return;
    const int64_t pixels = input.shape().Product(2, input.rank()), length = size * pixels;
    threshold_.Ranges(call, input.size() / length, length, [&](int64_t begin, int64_t end) {
      for (int64_t group = begin; group < end; ++group) {
        const Moments moments =
            NormalizationLoops().moments(x + group * length, length, epsilon_, /*centre=*/true);
        for (int64_t plane = group * size; plane < (group + 1) * size; ++plane) {
          NormalizationLoops().normalize_channel(x + plane * pixels, y + plane * pixels, pixels, moments,
                                                 scale[plane % channels], bias[plane % channels]);
        }
      }
    });
  }
};

// Its vectors run along the channels. It makes three passes: for the means, the variances and the result.
class ChannelsLastGroupNorm : public GroupNormBase {
 public:
  explicit ChannelsLastGroupNorm(const KernelContext& context)
      : GroupNormBase(context), activation_(ReadActivation(context)) {}

  void Run(KernelCall& call) const override {
    const Tensor input = call.Input(0);
    Require(input.rank() >= 2, "expected at least two dimensions, got ", input.shape());
    const int64_t channels = input.dim(-1), size = GroupSize(channels);
    const float *scale = PerChannel(call, 1, channels), *bias = PerChannel(call, 2, channels);
    float* results = call.Output(0, kFloat, input.shape(), /*reuse=*/0).AsFloat();
    if (input.size() == 0) return;
    const int64_t pixels = input.shape().Product(1, input.rank() - 1);
    float* sums = call.Scratch<float>(CeilDiv(pixels, kBlockPixels) * channels);
    float *means = call.Scratch<float>(channels), *deviations = call.Scratch<float>(channels);

    for (int64_t image = 0; image < input.dim(0); ++image) {
      const float* x = input.AsFloat() + image * pixels * channels;
      float* y = results + image * pixels * channels;
      // The sums are of the distances from a group's first value, so that a large common part costs no
      // digits.
      for (int64_t c = 0; c < channels; ++c) means[c] = std::isfinite(x[c - c % size]) ? x[c - c % size] : 0;
      const auto count = static_cast<double>(pixels * size);
      SumGroups(
          call, {x, pixels, channels, means}, /*squares=*/false, sums, [&](int64_t first, double total) {
            std::fill_n(means + first, size, static_cast<float>((means[first] * count + total) / count));
          });
      SumGroups(call, {x, pixels, channels, means}, /*squares=*/true, sums, [&](int64_t first, double total) {
        std::fill_n(deviations + first, size, std::sqrt(static_cast<float>(total / count) + epsilon_));
      });
      ForEachBlock(call, {x, pixels, channels, means}, [&](const CentredPixels& block, int64_t index) {
        float* target = y + index * kBlockPixels * channels;
        NormalizationLoops().normalize_pixels(block, deviations, scale, bias, target);
        activation_.Apply(target, target, block.pixels * channels);
      });
    }
  }

 private:
  static constexpr int64_t kBlockPixels = 64;  // So many are summed in float, and the blocks in double.

  template <class Body>
  void ForEachBlock(KernelCall& call, const CentredPixels& image, const Body& body) const {
    const int64_t floats = kBlockPixels * image.channels;
    threshold_.Ranges(call, CeilDiv(image.pixels, kBlockPixels), floats, [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) {
        const int64_t pixels = std::min(kBlockPixels, image.pixels - index * kBlockPixels);
        body({image.x + index * floats, pixels, image.channels, image.centres}, index);
      }
    });
  }

  // Calls finish(the group's first channel, its total) for each group. `sums` has room for each block's.
  template <class Finish>
  void SumGroups(KernelCall& call, const CentredPixels& image, bool squares, float* sums,
                 const Finish& finish) const {
    const int64_t channels = image.channels, size = GroupSize(channels);
    ForEachBlock(call, image, [&](const CentredPixels& block, int64_t index) {
      NormalizationLoops().sum_pixels(block, squares, sums + index * channels);
    });
    std::vector<double> totals(channels);
    for (int64_t pixel = 0; pixel < image.pixels; pixel += kBlockPixels, sums += channels) {
      for (int64_t c = 0; c < channels; ++c) totals[c] += sums[c];
    }
    for (int64_t first = 0; first < channels; first += size)
      finish(first, std::accumulate(&totals[first], &totals[first] + size, 0.0));
  }

  Activation activation_;
};

class LocalResponseNorm : public KernelBase {
 public:
  explicit LocalResponseNorm(const KernelContext& context)
      : KernelBase(context),
        size_(context.Int("size", 0)),
        alpha_(context.Float("alpha", 1e-4f)),
        beta_(context.Float("beta", 0.75f)),
        bias_(context.Float("bias", 1)) {
    constexpr int64_t kShortSum = 64;  // So many terms can be added in float.
    DeclineUnless(size_ >= 1 && size_ <= kShortSum, "size is out of range");
    DeclineUnless(alpha_ > 0 && beta_ > 0 && bias_ > 0, "it takes a positive alpha, beta and bias only");
  }

  void Run(KernelCall& call) const override {
    const Tensor input = call.Input(0);
    const int64_t channels = input.dim(1), pixels = input.shape().Product(2, input.rank());
    float* y = call.Output(0, kFloat, input.shape()).AsFloat();
    if (input.size() == 0) return;
    const float factor = alpha_ / static_cast<float>(size_);
    call.ParallelRanges(input.size() / pixels, GrainFor(pixels * size_), [&](int64_t begin, int64_t end) {
      for (int64_t plane = begin; plane < end; ++plane) {
        const int64_t channel = plane % channels;
        const int64_t below = std::min(channel, (size_ - 1) / 2),
                      above = std::min(channels - 1 - channel, size_ / 2);
        const float* x = input.AsFloat() + plane * pixels;
        NormalizationLoops().local_response(x, pixels, below, above, factor, bias_, beta_,
                                            y + plane * pixels);
      }
    });
  }

 private:
  int64_t size_;
  float alpha_, beta_, bias_;
};

}  // namespace

void AddChannelNormalizationKernels(KernelList& list, const KernelEntry& layer_norm) {
  list.Add<GroupNorm>("InstanceNormalization").Opsets(6).Dtypes({kFloat}).TunedLike(layer_norm);
  list.Add<GroupNorm>("GroupNormalization").Dtypes({kFloat}).TunedLike(layer_norm);
  list.Add<ChannelsLastGroupNorm>("ChannelsLastGroupNormalization")
      .Domain(kDomain)
      .Dtypes({kFloat})
      .TunedLike(layer_norm);
  list.Add<LocalResponseNorm>("LRN").Dtypes({kFloat});
}

}  // namespace onnx_light_cpu
