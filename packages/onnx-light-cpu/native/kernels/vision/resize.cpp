// Nearest and linear Resize and Upsample, one axis at a time, so in any layout.
#include <algorithm>
#include <cmath>

#include "kernels/vision/vision.h"
#include "kernels/vision/vision.simd.h"

namespace onnx_light_cpu {
namespace {

class Resize : public KernelBase {
 public:
  explicit Resize(const KernelContext& context)
      : KernelBase(context),
        linear_(PositionOf(context.String("mode", "nearest"), {"nearest", "linear"}) == 1),
        scales_input_(context.op_type() == "Upsample" || context.opset() < 11 ? 1 : 2) {
    DeclineUnless(!context.has_input(scales_input_) || context.input_dtype(scales_input_) == kFloat,
                  "it takes float scales only");
    if (scales_input_ == 1) {
      transform_ = kAsymmetric;
      rounding_ = context.op_type() == "Upsample" ? kFloor : kOutwards;
      return;
    }
    transform_ = static_cast<Transform>(PositionOf(
        context.String("coordinate_transformation_mode", "half_pixel"),
        {"half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_half_pixel_for_nn"}));
    rounding_ =
        static_cast<Rounding>(PositionOf(context.String("nearest_mode", "round_prefer_floor"),
                                         {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}));
    DeclineUnless(context.String("keep_aspect_ratio_policy", "stretch") == "stretch",
                  "it does not keep aspect ratios");
    DeclineUnless(context.Int("antialias", 0) == 0 && context.Int("exclude_outside", 0) == 0,
                  "it has neither antialias nor exclude_outside");
    for (const char* name : {"cubic_coeff_a", "extrapolation_value"})
      context.Has(name);  // These concern other modes.
    axes_ = context.Ints("axes");
  }

  void Run(KernelCall& call) const override {
    const Tensor x = call.Input(0);
    Shape shape = x.shape(), result = shape;
    std::vector<Pass> passes = Passes(call, shape);
    for (const Pass& pass : passes) result[pass.axis] = pass.length;
    if (passes.empty()) return call.OutputView(0, x, shape);
    const Tensor y = call.Output(0, kFloat, result);
    if (y.size() == 0) return;
    Require(x.size() > 0, "cannot resize an empty tensor of shape ", shape, " to ", result);

    // Axes that shrink go first, so that nothing between is larger than both ends. The innermost axis is
    // the slowest, and gets its turn when the tensor is smallest.
    std::sort(passes.begin(), passes.end(), [](const Pass& a, const Pass& b) {
      if (a.shrinks() != b.shrinks()) return a.shrinks();
      return a.shrinks() ? a.axis < b.axis : a.axis > b.axis;
    });
    const float* from = x.AsFloat();
    for (const Pass& pass : passes) {
      shape[pass.axis] = pass.length;
      float* to = &pass == &passes.back() ? y.AsFloat() : call.Scratch<float>(shape.Product());
      Apply(call, pass, from, to, shape.Product(0, pass.axis), shape.Product(pass.axis + 1, shape.size()));
      from = to;
    }
  }

 private:
  enum Transform { kHalfPixel, kPytorchHalfPixel, kAlignCorners, kAsymmetric, kTfHalfPixel };
  // kOutwards is opset 10's. It rounds down when it enlarges, and up when it shrinks.
  enum Rounding { kPreferFloor, kPreferCeil, kFloor, kCeil, kOutwards };

  struct Pass {
    int axis;
    int64_t old_length, length;
    double target;  // This is the length before it was rounded.

    bool shrinks() const { return length < old_length; }
  };
  struct Taps {
    int64_t first, second;
    float first_weight, second_weight;
  };

  // Returns a pass for each axis that changes.
  std::vector<Pass> Passes(const KernelCall& call, const Shape& shape) const {
    const Tensor scales = call.Input(scales_input_), sizes = call.Input(3);
    const bool scaled = scales && scales.size(), sized = sizes && sizes.size();
    const int count = axes_.empty() ? shape.size() : axes_.size();
    Require(scaled != sized && (scaled ? scales : sizes).size() == count,
            "expected either scales or sizes, with ", count, " entries");
    std::vector<Pass> passes;
    Shape seen = Shape::Filled(shape.size(), 0);
    for (int i = 0; i < count; ++i) {
      Pass pass{};
      pass.axis = axes_.empty() ? i : NormalizeAxis(axes_[i], shape.size());
      Require(seen[pass.axis]++ == 0, "axis ", pass.axis, " is named twice");
      pass.old_length = shape[pass.axis];
      if (scaled) {
        const float scale = scales.AsFloat()[i];
        Require(scale > 0 && scale < 0x1p31f, "scales must lie in (0, 2**31), got ", scale);
        pass.target = static_cast<double>(pass.old_length) * scale;
        Require(pass.target < 0x1p62, "the result is too large");
        // It is rounded to float first, so that 10 * 0.7 is 7.
        pass.length =
            static_cast<int64_t>(pass.target < 0x1p24 ? static_cast<float>(pass.target) : pass.target);
      } else {
        pass.length = sizes.Ints()[i];
        pass.target = static_cast<double>(pass.length);
        Require(pass.length >= 0, "sizes must not be negative, got ", pass.length);
      }
      if (pass.length != pass.old_length || pass.target != static_cast<double>(pass.old_length))
        passes.push_back(pass);
    }
    return passes;
  }

  // Returns where output i lies in the input.
  double Source(const Pass& pass, double i) const {
    const auto old = static_cast<double>(pass.old_length), length = static_cast<double>(pass.length);
    // In double, 3 / float(0.6) falls just short of pixel 5, and would be rounded down to 4.
    constexpr int64_t kFloatPixels = 1 << 22;  // Up to here, a float still tells quarters of a pixel apart.
    const bool in_float = !linear_ && pass.old_length < kFloatPixels;
    const auto rounded = [&](double x) { return in_float ? static_cast<float>(x) : x; };
    if (transform_ == kAlignCorners) return length > 1 ? i * (old - 1) / (length - 1) : 0;
    if (transform_ == kAsymmetric) return rounded(i * old / pass.target);
    if (transform_ == kPytorchHalfPixel && length == 1) return 0;
    const double centre = rounded((i + 0.5) * old / pass.target);
    return transform_ == kTfHalfPixel ? centre : rounded(centre - 0.5);
  }

  double Nearest(const Pass& pass, double source) const {
    constexpr double kTie = 1e-6;  // A scale such as 0.3 is inexact, so this near the middle is the middle.
    if (rounding_ == kPreferFloor) return std::ceil(source - 0.5 - kTie);
    if (rounding_ == kPreferCeil) return std::floor(source + 0.5 + kTie);
    const bool up =
        rounding_ == kCeil || (rounding_ == kOutwards && pass.target < static_cast<double>(pass.old_length));
    return up ? std::ceil(source) : std::floor(source);
  }

  Taps TapsAt(const Pass& pass, double source) const {
    const auto pixel = [&](double x) {
      return static_cast<int64_t>(std::clamp<double>(x, 0, pass.old_length - 1));
    };
    const double floor = std::floor(source);
    const int64_t first = pixel(linear_ ? floor : Nearest(pass, source));
    const int64_t second = linear_ ? pixel(floor + 1) : first;
    // Beyond the edges both taps are one pixel, which is then copied exactly.
    if (first == second) return {first, first, /*first_weight=*/1, /*second_weight=*/0};
    return {first, second, static_cast<float>(1 - (source - floor)), static_cast<float>(source - floor)};
  }

  // A tap without weight is not read, so that it brings in no NaN.
  void Apply(KernelCall& call, const Pass& pass, const float* x, float* y, int64_t outer,
             int64_t inner) const {
    const int64_t length = pass.length;
    Taps* taps = call.Scratch<Taps>(length);
    for (int64_t i = 0; i < length; ++i) taps[i] = TapsAt(pass, Source(pass, static_cast<double>(i)));
    constexpr int64_t kGrain = 8192;  // Interpolating this many values takes longer than waking a thread.
    call.ParallelRanges(outer * length, kGrain / inner, [&](int64_t begin, int64_t end) {
      for (int64_t slice = begin / length; slice * length < end; ++slice) {
        const float* from = x + slice * pass.old_length * inner;
        float* to = y + slice * length * inner;
        const int64_t first = std::max<int64_t>(begin - slice * length, 0),
                      last = std::min(end - slice * length, length);
        for (int64_t i = first; i < last; ++i) {
          const Taps& tap = taps[i];
          const float *a = from + tap.first * inner, *b = from + tap.second * inner;
          if (inner == 1) {
            to[i] = tap.second_weight == 0 ? *a : *a * tap.first_weight + *b * tap.second_weight;
          } else if (tap.second_weight == 0) {
            std::copy_n(a, inner, to + i * inner);
          } else {
            Vision().blend(a, tap.first_weight, b, tap.second_weight, to + i * inner, inner);
          }
        }
      }
    });
  }

  bool linear_;
  size_t scales_input_;
  Transform transform_;
  Rounding rounding_;
  Shape axes_;
};

}  // namespace

void AddResizeKernels(KernelList& list) {
  list.Add<Resize>("Resize").Opsets(10).Dtypes({kFloat});
  list.Add<Resize>("Upsample").Opsets(9).Dtypes({kFloat});
}

}  // namespace onnx_light_cpu
