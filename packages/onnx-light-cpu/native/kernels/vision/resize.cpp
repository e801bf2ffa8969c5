// Nearest and linear Resize and Upsample, one axis at a time, so in any layout.
#include <algorithm>
#include <cmath>

#include "kernels/vision/vision.h"
#include "kernels/vision/vision.simd.h"

namespace onnx_light_cpu {
namespace {

int OneOf(const std::string& name, std::initializer_list<const char*> names) {
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) throw Declined("it does not have '" + name + "'");
  return static_cast<int>(found - names.begin());
}

class Resize : public KernelBase {
 public:
  explicit Resize(const KernelContext& context)
      : KernelBase(context),
        linear_(OneOf(context.String("mode", "nearest"), {"nearest", "linear"})),
        scales_input_(context.op_type() == "Upsample" || context.opset() < 11 ? 1 : 2) {
    DeclineUnless(!context.has_input(scales_input_) || context.input_dtype(scales_input_) == kFloat,
                  "it takes float scales only");
    if (scales_input_ == 1) {
      transform_ = kAsymmetric;
      rounding_ = context.op_type() == "Upsample" ? kFloor : kOutwards;
      return;
    }
    transform_ = static_cast<Transform>(
        OneOf(context.String("coordinate_transformation_mode", "half_pixel"),
              {"half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_half_pixel_for_nn"}));
    rounding_ = static_cast<Rounding>(OneOf(context.String("nearest_mode", "round_prefer_floor"),
                                            {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}));
    OneOf(context.String("keep_aspect_ratio_policy", "stretch"), {"stretch"});
    DeclineUnless(context.Int("antialias", 0) == 0 && context.Int("exclude_outside", 0) == 0,
                  "it has neither antialias nor exclude_outside");
    for (const char* name : {"cubic_coeff_a", "extrapolation_value"}) context.Has(name);  // for other modes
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

    // Axes that shrink go first, so that nothing between is larger than both ends. The innermost is the
    // dearest, and gets its turn when the tensor is smallest.
    const auto turn = [](const Pass& pass) { return pass.length < pass.old ? pass.axis - 100 : -pass.axis; };
    std::sort(passes.begin(), passes.end(), [&](const Pass& a, const Pass& b) { return turn(a) < turn(b); });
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
  // The last is opset 10's: down when it enlarges, and up when it shrinks.
  enum Rounding { kPreferFloor, kPreferCeil, kFloor, kCeil, kOutwards };

  struct Pass {
    int axis;
    int64_t old, length;
    double target;  // the length before it was rounded
  };
  struct Taps {
    int64_t first, second;
    float first_weight, second_weight;
  };

  // For the axes that change.
  std::vector<Pass> Passes(const KernelCall& call, const Shape& shape) const {
    const Tensor scales = call.Input(scales_input_), sizes = call.Input(3);
    const bool scaled = scales && scales.size(), sized = sizes && sizes.size();
    const int count = axes_.empty() ? shape.size() : axes_.size();
    Require(scaled != sized && (scaled ? scales : sizes).size() == count,
            "expected either scales or sizes, with ", count, " entries");
    std::vector<Pass> passes;
    Shape seen = Shape::Filled(shape.size(), 0);
    for (int i = 0; i < count; ++i) {
      Pass pass{axes_.empty() ? i : NormalizeAxis(axes_[i], shape.size()), 0, 0, 0};
      Require(seen[pass.axis]++ == 0, "axis ", pass.axis, " is named twice");
      pass.old = shape[pass.axis];
      if (scaled) {
        const float scale = scales.AsFloat()[i];
        Require(scale > 0 && scale < 0x1p31f, "scales must lie in (0, 2**31), got ", scale);
        pass.target = static_cast<double>(pass.old) * scale;
        Require(pass.target < 0x1p62, "the result is too large");
        // Rounded to float first, so that 10 * 0.7 is 7.
        pass.length =
            static_cast<int64_t>(pass.target < 0x1p24 ? static_cast<float>(pass.target) : pass.target);
      } else {
        pass.target = static_cast<double>(pass.length = sizes.Ints()[i]);
        Require(pass.length >= 0, "sizes must not be negative, got ", pass.length);
      }
      if (pass.length != pass.old || pass.target != static_cast<double>(pass.old)) passes.push_back(pass);
    }
    return passes;
  }

  // Where output i lies in the input.
  double Source(const Pass& pass, double i) const {
    const auto old = static_cast<double>(pass.old), length = static_cast<double>(pass.length);
    // In double, 3 / float(0.6) falls just short of pixel 5, and would be rounded down to 4.
    const auto rounded = [&](double x) { return !linear_ && pass.old < 1 << 22 ? static_cast<float>(x) : x; };
    if (transform_ == kAlignCorners) return length > 1 ? i * (old - 1) / (length - 1) : 0;
    if (transform_ == kAsymmetric) return rounded(i * old / pass.target);
    if (transform_ == kPytorchHalfPixel && length == 1) return 0;
    const double centre = rounded((i + 0.5) * old / pass.target);
    return transform_ == kTfHalfPixel ? centre : rounded(centre - 0.5);
  }

  Taps TapsAt(const Pass& pass, double source) const {
    const auto pixel = [&](double x) { return static_cast<int64_t>(std::clamp<double>(x, 0, pass.old - 1)); };
    const double floor = std::floor(source);
    if (linear_) {
      return {pixel(floor), pixel(floor + 1), static_cast<float>(1 - (source - floor)),
              static_cast<float>(source - floor)};
    }
    constexpr double kTie = 1e-6;  // a scale such as 0.3 is inexact, so this near the middle is the middle
    const bool up =
        rounding_ == kCeil || (rounding_ == kOutwards && pass.target < static_cast<double>(pass.old));
    const double nearest = rounding_ == kPreferFloor  ? std::ceil(source - 0.5 - kTie)
                           : rounding_ == kPreferCeil ? std::floor(source + 0.5 + kTie)
                           : up                       ? std::ceil(source)
                                                      : floor;
    return {pixel(nearest), pixel(nearest), 1, 0};
  }

  // A tap without weight is not read, so that it brings in no NaN.
  void Apply(KernelCall& call, const Pass& pass, const float* x, float* y, int64_t outer,
             int64_t inner) const {
    const int64_t length = pass.length;
    Taps* taps = call.Scratch<Taps>(length);
    for (int64_t i = 0; i < length; ++i) taps[i] = TapsAt(pass, Source(pass, static_cast<double>(i)));
    constexpr int64_t kWorthAThread = 8192;
    call.ParallelRanges(outer * length, kWorthAThread / inner, [&](int64_t begin, int64_t end) {
      for (int64_t slice = begin / length; slice * length < end; ++slice) {
        const float* from = x + slice * pass.old * inner;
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
