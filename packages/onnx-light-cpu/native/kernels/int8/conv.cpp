// Every convolution of 8-bit images. The operators differ only in where their operands stand.
#include "kernels/int8/window.h"
#include "kernels/movement/transpose.h"

namespace onnx_light_cpu {
namespace {

// This is im2col: it lays the windows of some output pixels out as rows, with the zero point where they leave
// the image.
void GatherWindows(const Int8Products& p, const uint8_t* x, int64_t first, int64_t count, uint8_t* to,
                   int64_t to_step) {
  const Geometry& g = *static_cast<const Geometry*>(p.context);
  const int64_t channels = p.b.depth / (g.y.kernel * g.x.kernel), width = g.x.kernel * channels;
  // Neighbouring taps of a kernel's row may lie side by side, and then make one run of bytes.
  const bool joined = channels == p.a_step && g.x.dilation == 1;
  for (int64_t pixels; count > 0; first += pixels, count -= pixels, to += pixels * to_step) {
    const int64_t line = first / g.x.output, column = first % g.x.output, row = line % g.y.output;
    pixels = g.x.run_length(column, count);
    const int64_t top = g.y.first_tap(row), bottom = g.y.last_tap(row);
    const int64_t left = g.x.first_tap(column), right = g.x.last_tap(column);
    if (bottom - top < g.y.kernel || right - left < g.x.kernel)
      std::memset(to, p.a.zero_point, pixels * to_step);
    const int64_t taps = joined ? right - left : 1;
    for (int64_t i = top; i < bottom; ++i) {
      const int64_t start = (line / g.y.output * g.y.input + g.y.origin(row) + i * g.y.dilation) * g.x.input;
      for (int64_t j = left; j < right; j += taps) {
        Int8Convert().copy(x + (start + g.x.origin(column) + j * g.x.dilation) * p.a_step,
                           g.x.stride * p.a_step, to + i * width + j * channels, to_step, pixels,
                           taps * channels, p.a.sign_flip);
      }
    }
  }
}

struct Filters {
  Shape shape;  // as ONNX has it: filters, channels of a group, and the kernel
  Int8Weights groups;
  // A depthwise convolution has these in place of `groups`, less their zero points. See Int8WindowTable.
  const uint32_t* depthwise = nullptr;
  const int32_t* depthwise_sums = nullptr;
};

class Int8Conv : public Int8Kernel {
 public:
  Int8Conv(const KernelContext& context, Layout layout)
      : Int8Kernel(context),
        window_(context, context.input_rank(at_.w) - 2, layout),
        groups_(context.Int("group", 1)),
        constant_zeros_(!context.has_input(at_.w_zero) || context.is_constant(at_.w_zero)) {
    DeclineUnless(groups_ >= 1, "group is not positive");
    for (int i = 0; i < context.input_rank(at_.w); ++i)
      DeclineUnless(context.input_dim(at_.w, i) != 0, "the weights are empty");
  }

  void Pack(KernelCall& call) override {
    if (!call.Input(at_.w) || !constant_zeros_) return;
    packed_ = Arrange(call, true);
    call.ReleaseInput(at_.w);
  }

  void Run(KernelCall& call) const override {
    const Filters filters = packed_.shape.empty() ? Arrange(call, false) : packed_;
    const Shape& w = filters.shape;
    const Geometry g = window_.Slide(call.Input(0).shape(), w.Slice(2, w.size()));
    Require(g.channels == w[1] * groups_, "the input has ", g.channels, " channels, and the weights ", w,
            " in ", groups_, " groups need ", w[1] * groups_);
    const Shape shape = g.OutputShape(w[0]);
    const int64_t size = shape.Product();
    if (size == 0) return void(call.Output(0, OutputType(call), shape));

    const Quantization x =
        ReadQuantization(call.Input(0).dtype(), call.Input(at_.x_scale), call.Input(at_.x_zero));
    const bool bytes = IsByte(OutputType(call));
    uint8_t* moved = g.channels_last ? nullptr : call.Scratch<uint8_t>(CheckedProduct(size, bytes ? 1 : 4));
    const Int8Result result = Result(call, x, shape, w[0], moved);
    if (filters.depthwise) {
      Depthwise(call, g, x, filters, result);
    } else {
      Direct(call, g, x, filters, result);
    }
    if (!moved) return;
    void* y = call.Output(0, OutputType(call), shape).data();
    if (bytes) return TransposeEach(call, moved, static_cast<uint8_t*>(y), g.batch, g.output_pixels(), w[0]);
    TransposeMatrices(call, static_cast<float*>(result.y), static_cast<float*>(y), g.batch, g.output_pixels(),
                      w[0]);
  }

 private:
  Filters Arrange(KernelCall& call, bool keep) const {
    const Tensor weights = call.Input(at_.w);
    const Shape shape = weights.shape();
    Require(shape.size() >= 3 && weights.size() > 0 && shape[0] % groups_ == 0, "the weights ", shape,
            " do not make ", groups_, " groups");
    const int64_t taps = shape.Product(2, shape.size());
    const uint8_t *bytes = BytesOf(weights), flip = WeightFlip(weight_type_);
    if (groups_ == 1 || shape[0] != groups_ || shape[1] != 1) {
      Int8Source source{bytes, flip};
      source.count = groups_;
      source.depth = shape[1] * taps;
      source.columns = shape[0] / groups_;
      source.transposed = true;
      source.taps = taps;
      return {shape, Int8Weights::Pack(call, source, keep)};
    }
    const int64_t words = weights.size() + groups_;
    uint32_t* values = keep ? call.Keep<uint32_t>(words) : call.Scratch<uint32_t>(words);
    uint32_t* sums = values + weights.size();
    const Filters filters{shape, {}, values, reinterpret_cast<const int32_t*>(sums)};
    if (call.Restoring()) return filters;
    const int32_t* zeros = WeightZeroPoints(call, groups_);
    for (int64_t c = 0; c < groups_; ++c) {
      sums[c] = 0;
      for (int64_t tap = 0; tap < taps; ++tap) {
        const int32_t weight = static_cast<int8_t>(*bytes++ ^ flip) - (zeros ? zeros[c] : 0);
        values[tap * groups_ + c] = static_cast<uint16_t>(weight);
        sums[c] += weight;
      }
    }
    return filters;
  }

  void Depthwise(KernelCall& call, const Geometry& g, const Quantization& x, const Filters& filters,
                 const Int8Result& result) const {
    const int32_t* start = Terms(call, x, /*x_offset=*/0, filters.depthwise_sums, /*zeros=*/nullptr, groups_,
                                 groups_, /*depth=*/0)
                               .start;
    const int64_t room = RoundUp(MostWindowPixels(g) * groups_, kLineFloats) + kLineFloats;
    int32_t* memory = call.Scratch<int32_t>(CheckedProduct(room, call.threads()));
    ForEachInt8Window(call, g, ChannelsLastBytes(call, g), x.sign_flip, x.zero_point ^ x.sign_flip,
                      [&](const Int8Window& window, int64_t pixel, int thread) {
                        int32_t* sums = memory + thread * room;
                        Int8WindowLoops().depthwise(window, filters.depthwise, start, sums);
                        Int8Convert().finish(result, sums, groups_, pixel, window.pixels, 0, groups_);
                      });
  }

  void Direct(KernelCall& call, const Geometry& g, const Quantization& x, const Filters& filters,
              const Int8Result& result) const {
    const Int8Weights& b = filters.groups;
    const uint8_t* image = ChannelsLastBytes(call, g);
    Int8Product* items = call.Scratch<Int8Product>(groups_);
    for (int64_t i = 0; i < groups_; ++i) {
      items[i] = {};
      items[i].a = image + i * filters.shape[1];
      items[i].matrix = i;
      items[i].first_term = items[i].column = i * b.columns;
    }
    const auto pointwise = [](const Axis& axis) {
      return axis.kernel == 1 && axis.stride == 1 && axis.padded() == axis.input;
    };
    const int64_t count = filters.shape[0];
    Int8Products p{};
    p.items = items;
    p.count = groups_;
    p.rows = g.batch * g.output_pixels();
    p.a = x;
    p.a_step = g.channels;
    p.gather = pointwise(g.y) && pointwise(g.x) ? nullptr : GatherWindows;
    p.context = &g;
    p.b = b;
    p.terms = Terms(call, x, ActiveInt8Method().offset(x.zero_point), b.sums, WeightZeroPoints(call, count),
                    count, count, b.depth);
    p.result = result;
    Multiply(call, p, threading_);
  }

  Window window_;
  int64_t groups_;
  bool constant_zeros_;
  Filters packed_;
};

}  // namespace

void AddInt8ConvKernels(KernelList& list, const KernelEntry& tuned) {
  const auto add = [&](const char* name, KernelEntry::Factory factory) -> KernelEntry& {
    return list.Add(name, factory).Dtypes({kUint8, kInt8}).Restores().TunedLike(tuned);
  };
  add("ConvInteger", MakeKernel<Int8Conv, Layout::kChannelsFirst>).Opsets(10);
  add("QLinearConv", MakeKernel<Int8Conv, Layout::kChannelsFirst>).Opsets(10);
  add("QuantizedConv", MakeKernel<Int8Conv, Layout::kChannelsFirst>).Domain(kDomain);
  add("ChannelsLastQuantizedConv", MakeKernel<Int8Conv, Layout::kChannelsLast>).Domain(kDomain);
}

}  // namespace onnx_light_cpu
