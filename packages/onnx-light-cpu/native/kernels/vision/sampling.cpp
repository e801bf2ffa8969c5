// GridSample and RoiAlign, which read images at fractional positions. Both work on a channels-last copy, so
// that the weights of a position are worked out once for all channels.
#include <algorithm>
#include <cmath>

#include "gemm/threading.h"
#include "kernels/movement/transpose.h"
#include "kernels/vision/vision.h"
#include "kernels/vision/vision.simd.h"
#include "simd/arrays.h"

namespace onnx_light_cpu {
namespace {

const float* ChannelsLastCopy(KernelCall& call, const Tensor& images) {
  float* copy = call.Scratch<float>(images.size());
  const int64_t pixels = images.shape().Product(2, images.rank());
  if (images.size()) TransposeMatrices(call, images.AsFloat(), copy, images.dim(0), images.dim(1), pixels);
  return copy;
}

class GridSample : public KernelBase {
 public:
  explicit GridSample(const KernelContext& context)
      : KernelBase(context),
        padding_(static_cast<Padding>(
            PositionOf(context.String("padding_mode", "zeros"), {"zeros", "border", "reflection"}))),
        align_corners_(context.Int("align_corners", 0) != 0) {
    NeedFloats(context);
    std::string mode = context.String("mode", "linear");
    if (mode == "bilinear" || mode == "bicubic") mode.erase(0, 2);  // These are the names before opset 20.
    mode_ = static_cast<Mode>(PositionOf(mode, {"nearest", "linear", "cubic"}));
    DeclineUnless(context.input_rank(0) <= 2 + kMostAxes, "it takes up to three spatial axes");
  }

  void Run(KernelCall& call) const override {
    const Shape image = call.Input(0).shape(), grid = call.Input(1).shape();
    const int axes = image.size() - 2;
    Require(axes >= 1 && axes <= kMostAxes && grid.size() == image.size() && grid[0] == image[0] &&
                grid.back() == axes,
            "a grid of shape ", grid, " does not suit images of shape ", image);
    Shape shape = image.Slice(0, 2);
    shape.append(grid.begin() + 1, grid.end() - 1);
    float* y = call.Output(0, kFloat, shape).AsFloat();
    if (shape.Product() == 0) return;
    const int64_t channels = image[1], pixels = image.Product(2, image.size()),
                  points = shape.Product(2, shape.size());
    const float* x = ChannelsLastCopy(call, call.Input(0));
    float* outside = call.Scratch<float>(channels);
    std::fill_n(outside, channels, 0.0f);

    // A task samples some points, and then turns them channels-first while they are in the cache.
    constexpr int64_t kTaskPoints = 256;
    const int64_t pieces = CeilDiv(points, kTaskPoints);
    float* memory = call.Scratch<float>(CheckedProduct(channels, kTaskPoints * call.threads()));
    const float* positions = call.Input(1).AsFloat();
    call.ParallelFor(image[0] * pieces, [&](int64_t task, int thread) {
      const int64_t item = task / pieces, first = task % pieces * kTaskPoints;
      const int64_t count = std::min(kTaskPoints, points - first);
      float* samples = memory + thread * kTaskPoints * channels;
      for (int64_t i = 0; i < count; ++i) {
        const Taps taps = TapsAt(positions + (item * points + first + i) * axes, image);
        const float* sources[kMostTaps];
        for (int t = 0; t < taps.count; ++t)
          sources[t] = taps.pixels[t] == kOutside ? outside : x + (item * pixels + taps.pixels[t]) * channels;
        Vision().mix(sources, taps.weights, taps.count, samples + i * channels, channels);
      }
      Arrays().transpose(samples, channels, count, channels, y + item * channels * points + first, points);
    });
  }

 private:
  enum Mode { kNearest, kLinear, kCubic };
  enum Padding { kZeros, kBorder, kReflection };
  static constexpr int kMostAxes = 3, kMostTaps = 4 * 4 * 4;
  static constexpr int64_t kOutside = -1;

  struct Taps {
    int count;
    int64_t pixels[kMostTaps];
    float weights[kMostTaps];
  };

  // This is Keys' filter, with the coefficient that PyTorch uses.
  static float CubicWeight(float distance) {
    constexpr float kA = -0.75f;
    const float d = std::fabs(distance);
    if (d <= 1) return ((kA + 2) * d - (kA + 3)) * d * d + 1;
    return d < 2 ? kA * (d - 1) * (d - 2) * (d - 2) : 0;
  }

  // Moves a position into the image, as the padding mode says. NaN stays NaN.
  float Confined(float position, float length) const {
    if (padding_ == kZeros) return position;
    if (padding_ == kReflection) {
      const float low = align_corners_ ? 0 : -0.5f, span = align_corners_ ? length - 1 : length;
      const float folded = std::fabs(std::fmod(position - low, 2 * span));
      position = span > 0 ? low + span - std::fabs(folded - span) : 0;
    }
    return std::min(std::max(position, 0.0f), length - 1);
  }

  // Finds the taps along one axis, and returns their number.
  int AxisTaps(float coordinate, float length, float* pixels, float* weights) const {
    const float unit = coordinate + 1;
    float position = align_corners_ ? unit / 2 * (length - 1) : (unit * length - 1) / 2;
    if (mode_ != kCubic) position = Confined(position, length);
    if (mode_ == kNearest) {
      pixels[0] = std::nearbyint(position);
      weights[0] = 1;
      return 1;
    }
    const float floor = std::floor(position), fraction = position - floor;
    if (mode_ == kLinear) {
      pixels[0] = floor, pixels[1] = floor + 1;
      weights[0] = 1 - fraction, weights[1] = fraction;
      return 2;
    }
    for (int t = 0; t < 4; ++t) {
      pixels[t] = Confined(floor + static_cast<float>(t - 1), length);
      weights[t] = CubicWeight(fraction - static_cast<float>(t - 1));
    }
    return 4;
  }

  // A point lists its coordinates from the last axis to the first.
  Taps TapsAt(const float* point, const Shape& image) const {
    Taps taps;
    taps.count = 1, taps.pixels[0] = 0, taps.weights[0] = 1;
    for (int axis = 2; axis < image.size(); ++axis) {
      float pixels[4], weights[4];
      const auto length = static_cast<float>(image[axis]);
      const int count = AxisTaps(point[image.size() - 1 - axis], length, pixels, weights);
      // Each tap so far becomes `count` taps. Going backwards overwrites none that is still needed.
      for (int old = taps.count - 1; old >= 0; --old) {
        const int64_t start = taps.pixels[old];
        const float weight = taps.weights[old];
        for (int t = 0; t < count; ++t) {
          const bool inside =
              start != kOutside && pixels[t] >= 0 && static_cast<double>(pixels[t]) < image[axis];
          taps.pixels[old * count + t] =
              inside ? start * image[axis] + static_cast<int64_t>(pixels[t]) : kOutside;
          taps.weights[old * count + t] = weight * weights[t];
        }
      }
      taps.count *= count;
    }
    return taps;
  }

  Mode mode_;
  Padding padding_;
  bool align_corners_;
};

class RoiAlign : public KernelBase {
 public:
  explicit RoiAlign(const KernelContext& context)
      : KernelBase(context),
        height_(context.Int("output_height", 1)),
        width_(context.Int("output_width", 1)),
        ratio_(context.Int("sampling_ratio", 0)),
        scale_(context.Float("spatial_scale", 1)) {
    const std::string mode = context.String("coordinate_transformation_mode", "half_pixel");
    half_pixel_ = PositionOf(mode, {"half_pixel", "output_half_pixel"}) == 0 && context.opset() >= 16;
    DeclineUnless(context.String("mode", "avg") == "avg", "it averages only");
    DeclineUnless(height_ > 0 && width_ > 0 && ratio_ >= 0 && ratio_ <= kMostRatio,
                  "an attribute is out of range");
  }

  void Run(KernelCall& call) const override {
    const Tensor images = call.Input(0), regions = call.Input(1), owners = call.Input(2);
    Require(images.rank() == 4, "X must have rank 4, got shape ", images.shape());
    Require(regions.rank() == 2 && regions.dim(1) == 4, "rois must have shape [n, 4], got ", regions.shape());
    const int64_t count = regions.dim(0), channels = images.dim(1), rows = images.dim(2),
                  columns = images.dim(3);
    Require(owners.shape() == Shape{count}, "batch_indices must have shape [", count, "]");
    const Tensor result = call.Output(0, kFloat, {count, channels, height_, width_});
    if (result.size() == 0) return;
    const int64_t bins = height_ * width_, room = CheckedProduct(bins + 1, channels);
    const float* x = ChannelsLastCopy(call, images);
    float* memory = call.Scratch<float>(CheckedProduct(room, call.threads()));

    call.ParallelFor(count, [&](int64_t region, int thread) {
      const int64_t image = owners.AsInt64()[region];
      Require(image >= 0 && image < images.dim(0), "batch_indices must lie in [0, ", images.dim(0) - 1,
              "], got ", image);
      const float* corners = regions.AsFloat() + 4 * region;  // They list x before y.
      const std::vector<Bin> across = Bins(corners[0], corners[2], width_, columns);
      const std::vector<Bin> down = Bins(corners[1], corners[3], height_, rows);
      float *pooled = memory + thread * room, *line = pooled + bins * channels;
      std::fill_n(pooled, bins * channels, 0.0f);
      std::vector<const float*> sources;
      for (int64_t bin = 0; bin < bins; ++bin) {
        const Bin &vertical = down[bin / width_], &horizontal = across[bin % width_];
        float* total = pooled + bin * channels;
        for (size_t i = 0; i < vertical.pixels.size() && !horizontal.pixels.empty(); ++i) {
          sources.clear();
          for (const int64_t column : horizontal.pixels)
            sources.push_back(x + ((image * rows + vertical.pixels[i]) * columns + column) * channels);
          Vision().mix(sources.data(), horizontal.weights.data(), static_cast<int64_t>(sources.size()), line,
                       channels);
          Vision().blend(total, 1, line, vertical.weights[i], total, channels);
        }
        const float samples = std::max(1.0f, vertical.samples * horizontal.samples);
        for (int64_t c = 0; c < channels; ++c) total[c] /= samples;
      }
      Arrays().transpose(pooled, channels, bins, channels, result.AsFloat() + region * channels * bins, bins);
    });
  }

 private:
  static constexpr int64_t kMostRatio = 64;

  // The pixels that the samples of one bin read along one axis, each with the sum of its weights.
  struct Bin {
    std::vector<int64_t> pixels;
    std::vector<float> weights;
    float samples;

    void Add(int64_t pixel, double weight) {
      for (size_t i = pixels.size() > 2 ? pixels.size() - 2 : 0; i < pixels.size(); ++i) {
        if (pixels[i] != pixel) continue;
        weights[i] += static_cast<float>(weight);
        return;
      }
      pixels.push_back(pixel);
      weights.push_back(static_cast<float>(weight));
    }
  };

  std::vector<Bin> Bins(float low, float high, int64_t count, int64_t length) const {
    Require(std::fabs(low * scale_) < 0x1p24f && std::fabs(high * scale_) < 0x1p24f,
            "the scaled rois must be finite and below 2**24");
    const float shift = half_pixel_ ? 0.5f : 0, start = low * scale_ - shift,
                extent = high * scale_ - shift - start;
    const float size = (half_pixel_ ? extent : std::max(extent, 1.0f)) / static_cast<float>(count);
    const int64_t samples = ratio_ ? ratio_ : static_cast<int64_t>(std::max(std::ceil(size), 0.0f));
    std::vector<Bin> bins(count);
    for (int64_t i = 0; i < count && length > 0; ++i) {
      bins[i].samples = static_cast<float>(samples);
      for (int64_t s = 0; s < samples; ++s) {
        const double position =
            start + (static_cast<double>(i) + (s + 0.5) / static_cast<double>(samples)) * size;
        const bool inside = position >= -1 && position <= static_cast<double>(length);
        const double clamped = std::clamp<double>(position, 0, length - 1),
                     fraction = clamped - std::floor(clamped);
        const auto pixel = static_cast<int64_t>(clamped);
        bins[i].Add(pixel, inside ? 1 - fraction : 0);
        bins[i].Add(std::min(pixel + 1, length - 1), inside ? fraction : 0);
      }
    }
    return bins;
  }

  int64_t height_, width_, ratio_;
  float scale_;
  bool half_pixel_;
};

}  // namespace

void AddSamplingKernels(KernelList& list) {
  list.Add<GridSample>("GridSample").Dtypes({kFloat});
  list.Add<RoiAlign>("RoiAlign").Dtypes({kFloat});
}

}  // namespace onnx_light_cpu
