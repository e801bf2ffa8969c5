// Every convolution of 8-bit images. The operators differ only in where their operands stand.
#include "kernels/int8/window.h"
#include "kernels/movement/transpose.h"

namespace onnx_light_cpu {
namespace {

struct Filters {
  Shape shape;  // as ONNX has it: filters, channels of a group, and the kernel
  Int8Weights groups;
  // In place of those, less their zero points; see Int8ImageTable.
  const uint32_t* depthwise = nullptr;
  const int32_t* depthwise_sums = nullptr;
};

class Int8Conv : public Int8Kernel {
 public:
  explicit Int8Conv(const KernelContext& context)
      : Int8Kernel(context),
        window_(context, context.input_rank(at_.w) - 2),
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
    filters.depthwise ? Depthwise(call, g, x, filters, result) : Direct(call, g, x, filters, result);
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
      const Int8Source source{bytes, flip, groups_, shape[1] * taps, shape[0] / groups_, true, taps};
      return {shape, Int8Weights::Pack(call, source, keep)};
    }
    const int64_t words = weights.size() + groups_;
    uint32_t* values = keep ? call.Keep<uint32_t>(words) : call.Scratch<uint32_t>(words);
    uint32_t* sums = values + weights.size();
    const int32_t* zeros = WeightZeros(call, groups_);
    for (int64_t c = 0; c < groups_; ++c) {
      sums[c] = 0;
      for (int64_t tap = 0; tap < taps; ++tap) {
        const int32_t weight = static_cast<int8_t>(*bytes++ ^ flip) - (zeros ? zeros[c] : 0);
        values[tap * groups_ + c] = static_cast<uint16_t>(weight);
        sums[c] += weight;
      }
    }
    return {shape, {}, values, reinterpret_cast<const int32_t*>(sums)};
  }

  void Depthwise(KernelCall& call, const Geometry& g, const Quantization& x, const Filters& filters,
                 const Int8Result& result) const {
    const int32_t* start = Terms(call, x, 0, filters.depthwise_sums, nullptr, groups_, groups_, 0).start;
    const int64_t room = RoundUp(MostWindowPixels(g) * groups_, 16) + 16;
    int32_t* memory = call.Scratch<int32_t>(CheckedProduct(room, call.threads()));
    ForEachInt8Window(call, g, ChannelsLastBytes(call, g), x.flip, x.zero ^ x.flip,
                      [&](const Int8Window& window, int64_t pixel, int thread) {
                        int32_t* sums = memory + thread * room;
                        Int8Image().depthwise(window, filters.depthwise, start, sums);
                        Int8Convert().finish(result, sums, groups_, pixel, window.pixels, 0, groups_);
                      });
  }

  void Direct(KernelCall& call, const Geometry& g, const Quantization& x, const Filters& filters,
              const Int8Result& result) const {
    const Int8Weights& b = filters.groups;
    const uint8_t* image = ChannelsLastBytes(call, g);
    Int8Product* items = call.Scratch<Int8Product>(groups_);
    for (int64_t i = 0; i < groups_; ++i)
      items[i] = {image + i * filters.shape[1], i, i * b.columns, 0, i * b.columns};
    const auto pointwise = [](const Axis& axis) {
      return axis.kernel == 1 && axis.stride == 1 && axis.padded() == axis.input;
    };
    const int64_t count = filters.shape[0];
    const ZeroPointTerms terms = Terms(call, x, ActiveInt8Method().centre(x.zero), b.sums,
                                       WeightZeros(call, count), count, count, b.depth);
    Multiply(call, {items, groups_, g.batch * g.output_pixels(), x, g.channels,
                    pointwise(g.y) && pointwise(g.x) ? nullptr : &g, b, terms, result});
  }

  Window window_;
  int64_t groups_;
  bool constant_zeros_;
  Filters packed_;
};

}  // namespace

void AddInt8ConvKernels(KernelList& list) {
  for (const char* name : {"ConvInteger", "QLinearConv"})
    list.Add<Int8Conv>(name).Opsets(10).Dtypes({kUint8, kInt8});
  for (const char* name : {"QuantizedConv", "ChannelsLastQuantizedConv"})
    list.Add<Int8Conv>(name).Domain(kDomain).Dtypes({kUint8, kInt8});
}

}  // namespace onnx_light_cpu
