// MaxPool, AveragePool, LpPool and GlobalAveragePool, in both layouts.
#include <algorithm>
#include <cmath>

#include "kernels/conv/window.h"
#include "kernels/pool/pool.simd.h"
#include "simd/arrays.h"

namespace onnx_light_cpu {
namespace {

enum class Pooling { kMaximum, kAverage };

struct Pool : KernelBase {
  Pool(const KernelContext& context, Pooling pooling, Layout layout)
      : KernelBase(context),
        takes_maximum(pooling == Pooling::kMaximum),
        counts_padding(!takes_maximum && context.Int("count_include_pad", 0) != 0),
        window(Window::OfPool(context, layout, /*most_spatial=*/3)) {}

  // Counts the taps of a window that lie in the padded input. The last window may reach past even that.
  static int64_t PaddedTaps(const Axis& axis, int64_t at) {
    return std::min(axis.kernel, CeilDiv(axis.padded() - at * axis.stride, axis.dilation));
  }

  void Run(KernelCall& call) const override {
    const Geometry g = window.Slide(call.Input(0).shape(), window.kernel_shape());
    const ChannelsLast images(call, g, g.channels);
    if (images.empty) return;
    ForEachWindowRun(call, g, images.x, images.y,
                     [&](const WindowRun& run, const int64_t*, int64_t row, int64_t column) {
                       if (takes_maximum) return PoolLoops().maximum(run);
                       if (!counts_padding) return PoolLoops().average(run, run.taps);
                       const Shape taps{PaddedTaps(g.z, row / g.y.output), PaddedTaps(g.y, row % g.y.output),
                                        PaddedTaps(g.x, column)};
                       PoolLoops().average(run, taps.Product());
                     });
    images.Finish();
  }

  bool takes_maximum, counts_padding;
  Window window;
};

struct LpPool : KernelBase {
  LpPool(const KernelContext& context, Layout layout)
      : KernelBase(context),
        p(context.Int("p", 2)),
        window(Window::OfPool(context, layout, /*most_spatial=*/3)) {
    DeclineUnless(p == 1 || p == 2, "it takes p = 1 or 2 only");
  }

  void Run(KernelCall& call) const override {
    const Geometry g = window.Slide(call.Input(0).shape(), window.kernel_shape());
    const ChannelsLast images(call, g, g.channels);
    if (images.empty) return;
    ForEachWindowRun(
        call, g, images.x, images.y, [&](const WindowRun& run, const int64_t*, int64_t, int64_t) {
          for (int64_t pixel = 0; pixel < run.pixels; ++pixel) {
            for (int64_t c = 0; c < run.channels; ++c) {
              double total = 0;  // Squares of floats overflow neither way in it.
              for (int64_t t = 0; t < run.taps; ++t) {
                const double value = run.x[pixel * run.x_step + run.offsets[t] + c];
                total += p == 1 ? std::fabs(value) : value * value;
              }
              run.y[pixel * run.channels + c] = static_cast<float>(p == 1 ? total : std::sqrt(total));
            }
          }
        });
    images.Finish();
  }

  int64_t p;
  Window window;
};

struct GlobalAveragePool : KernelBase {
  using KernelBase::KernelBase;

  void Run(KernelCall& call) const override {
    const Tensor x = call.Input(0);
    Require(x.rank() >= 2, "expected at least two dimensions, got ", x.shape());
    Shape shape = Shape::Filled(x.rank(), 1);
    shape[0] = x.dim(0), shape[1] = x.dim(1);
    const int64_t pixels = x.shape().Product(2, x.rank());
    float* y = call.Output(0, kFloat, shape).AsFloat();
    call.ParallelRanges(shape.Product(), GrainFor(pixels), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        y[i] =
            static_cast<float>(Arrays().sum(x.AsFloat() + i * pixels, pixels) / static_cast<double>(pixels));
      }
    });
  }
};

struct ChannelsLastGlobalAveragePool : KernelBase {
  using KernelBase::KernelBase;

  void Run(KernelCall& call) const override {
    // The sums of a block of pixels and channels are floats, and then join the totals in double.
    constexpr int64_t kPixels = kMostPoolFloatTaps, kChannels = 256;
    const Tensor x = call.Input(0);
    Require(x.rank() >= 2, "expected at least two dimensions, got ", x.shape());
    Shape shape = Shape::Filled(x.rank(), 1);
    const int64_t batch = shape[0] = x.dim(0), channels = shape.back() = x.dim(-1);
    const int64_t pixels = x.shape().Product(1, x.rank() - 1), strips = CeilDiv(channels, kChannels);
    float* y = call.Output(0, kFloat, shape).AsFloat();
    int64_t offsets[kPixels];
    for (int64_t i = 0; i < kPixels; ++i) offsets[i] = i * channels;
    call.ParallelRanges(batch * strips, GrainFor(pixels * kChannels / 2), [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t image = task / strips, first = task % strips * kChannels,
                      width = std::min(kChannels, channels - first);
        double totals[kChannels] = {};
        float sums[kChannels];
        for (int64_t pixel = 0; pixel < pixels; pixel += kPixels) {
          WindowRun block{};
          block.pixels = 1;
          block.channels = width;
          block.x = x.AsFloat() + (image * pixels + pixel) * channels + first;
          block.taps = std::min(kPixels, pixels - pixel);
          block.offsets = offsets;
          block.y = sums;
          PoolLoops().average(block, /*count=*/1);
          for (int64_t c = 0; c < width; ++c) totals[c] += sums[c];
        }
        for (int64_t c = 0; c < width; ++c) {
          y[image * channels + first + c] = static_cast<float>(totals[c] / static_cast<double>(pixels));
        }
      }
    });
  }
};

}  // namespace

void AddPoolKernels(KernelList& list) {
  constexpr Layout kFirst = Layout::kChannelsFirst, kLast = Layout::kChannelsLast;
  list.Add("MaxPool", MakeKernel<Pool, Pooling::kMaximum, kFirst>).Dtypes({kFloat});
  list.Add("AveragePool", MakeKernel<Pool, Pooling::kAverage, kFirst>).Dtypes({kFloat});
  list.Add("ChannelsLastMaxPool", MakeKernel<Pool, Pooling::kMaximum, kLast>)
      .Domain(kDomain)
      .Dtypes({kFloat});
  list.Add("ChannelsLastAveragePool", MakeKernel<Pool, Pooling::kAverage, kLast>)
      .Domain(kDomain)
      .Dtypes({kFloat});
  list.Add("LpPool", MakeKernel<LpPool, kFirst>).Opsets(2).Dtypes({kFloat});
  list.Add<GlobalAveragePool>("GlobalAveragePool").Dtypes({kFloat});
  list.Add<ChannelsLastGlobalAveragePool>("ChannelsLastGlobalAveragePool").Domain(kDomain).Dtypes({kFloat});
}

}  // namespace onnx_light_cpu
