// Pools of 8-bit channels-last images.
#include "kernels/int8/window.h"

namespace onnx_light_cpu {
namespace {

struct Int8MaxPool : KernelBase {
  explicit Int8MaxPool(const KernelContext& context)
      : KernelBase(context), window(Window::OfPool(context, Layout::kChannelsLast)) {}

  void Run(KernelCall& call) const override {
    const Tensor x = call.Input(0);
    const Geometry g = window.Slide(x.shape(), window.kernel_shape());
    const Tensor output = call.Output(0, x.dtype(), g.OutputShape(g.channels));
    if (output.size() == 0) return;
    uint8_t* y = BytesOf(output);
    ForEachInt8Window(call, g, BytesOf(x), MakeQuantization(x.dtype(), 1, 0).sign_flip, kSkipPadding,
                      [&](const Int8Window& run, int64_t pixel, int) {
                        Int8WindowLoops().maximum(run, y + pixel * g.channels);
                      });
  }

  Window window;
};

// Its inputs are x, its scale and its zero point. The means are floats.
struct Int8GlobalAveragePool : KernelBase {
  using KernelBase::KernelBase;

  void Run(KernelCall& call) const override {
    constexpr int64_t kChannels = 256, kPixels = 256;  // a block, whose sums fit 16 bits
    const Tensor x = call.Input(0);
    const Quantization from = ReadQuantization(x.dtype(), call.Input(1), call.Input(2));
    Require(x.rank() >= 2, "expected at least two dimensions, got ", x.shape());
    Shape shape = Shape::Filled(x.rank(), 1);
    const int64_t batch = shape[0] = x.dim(0), channels = shape.back() = x.dim(-1);
    const int64_t pixels = x.shape().Product(1, x.rank() - 1), strips = CeilDiv(channels, kChannels);
    const uint8_t* bytes = BytesOf(x);
    float* y = call.Output(0, kFloat, shape).AsFloat();
    call.ParallelRanges(batch * strips, GrainFor(pixels * kChannels / 4), [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t image = task / strips, first = task % strips * kChannels,
                      width = std::min(kChannels, channels - first);
        int64_t totals[kChannels] = {};
        for (int64_t block = 0; block < pixels; block += kPixels) {
          uint16_t sums[kChannels] = {};
          for (int64_t pixel = block; pixel < std::min(pixels, block + kPixels); ++pixel) {
            const uint8_t* row = bytes + (image * pixels + pixel) * channels + first;
            for (int64_t c = 0; c < width; ++c) sums[c] += row[c] ^ from.sign_flip;
          }
          for (int64_t c = 0; c < width; ++c) totals[c] += sums[c];
        }
        for (int64_t c = 0; c < width; ++c) {
          const double total = static_cast<double>(totals[c] - pixels * from.zero_point) * from.scale;
          y[image * channels + first + c] = static_cast<float>(total / static_cast<double>(pixels));
        }
      }
    });
  }
};

}  // namespace

void AddInt8PoolKernels(KernelList& list) {
  list.Add<Int8MaxPool>("ChannelsLastQuantizedMaxPool").Domain(kDomain).Dtypes({kUint8, kInt8});
  list.Add<Int8GlobalAveragePool>("ChannelsLastQuantizedMean").Domain(kDomain).Dtypes({kUint8, kInt8});
}

}  // namespace onnx_light_cpu
