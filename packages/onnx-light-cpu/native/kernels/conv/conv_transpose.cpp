// Transposed convolution. The outputs at one phase of the stride all meet the same taps, so each phase is an
// ordinary convolution with a part of the weights, and no zero is ever multiplied.
#include <algorithm>

#include "kernels/conv/conv_operands.h"

namespace onnx_light_cpu {
namespace {

constexpr int64_t kMostStride = 1024;  // each phase has a list of taps and a packed matrix

class ConvTranspose : public ConvBase {
 public:
  ConvTranspose(const KernelContext& context, Layout layout)
      : ConvBase(context, layout), extra_(context.Ints("output_padding")) {
    const int spatial = context.input_rank(1) - 2;
    DeclineUnless(groups_ == 1 && context.is_constant(1), "it takes one group of constant weights only");
    DeclineUnless(window_.explicit_pads(), "it takes explicit pads only");
    if (extra_.empty()) extra_ = Shape::Filled(spatial, 0);
    DeclineUnless(extra_.size() == spatial, "output_padding does not have one value for each axis");
    for (const int64_t extra : extra_)
      DeclineUnless(extra >= 0 && extra < kMostStride, "output_padding is out of range");
    if (spatial == 1) extra_ = {0, extra_[0]};
    for (const int64_t stride : context.Ints("strides"))
      DeclineUnless(stride <= kMostStride, "a stride is too large");
  }

  void Pack(KernelCall& call) override {
    const Tensor weights = call.Input(1);
    shape_ = weights.shape();
    finite_ = AllFinite(weights);
    const Geometry g = window_.Describe(Shape::Filled(shape_.size(), 1), shape_.Slice(2, shape_.size()));
    const int64_t channels = shape_[0], filters = shape_[1], taps = g.y.kernel * g.x.kernel;
    phases_.resize(g.y.stride * g.x.stride);
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t row = tap / g.x.kernel * g.y.dilation, column = tap % g.x.kernel * g.x.dilation;
      phases_[row % g.y.stride * g.x.stride + column % g.x.stride].taps.push_back(
          {tap, row / g.y.stride, column / g.x.stride});
    }
    for (Phase& phase : phases_) {
      const int64_t depth = static_cast<int64_t>(phase.taps.size()) * channels;
      const Panels& panels = phase.weights =
          Panels::Over(call.Keep<float>(Panels::Floats(depth, filters)), depth, filters);
      call.ParallelFor(panels.count(), [&](int64_t panel, int) {
        const float* source = weights.AsFloat() + panel * Gemm().panel_columns * taps;
        float* target = panels.start(panel);
        for (const Tap& tap : phase.taps) {
          Gemm().pack(source + tap.index, filters * taps, taps, channels, panels.width(panel), target,
                      panels.step(panel));
          target += channels * panels.step(panel);
        }
      });
    }
    call.ReleaseInput(1);
  }

  void Run(KernelCall& call) const override {
    Geometry g = window_.Describe(call.Input(0).shape(), shape_.Slice(2, shape_.size()));
    Require(g.channels == shape_[0], "the input has ", g.channels, " channels, and the weights ", shape_,
            " need ", shape_[0]);
    Geometry source = g;  // the input within a border that every tap may read
    for (const auto axis : {&Geometry::y, &Geometry::x}) {
      Axis& a = g.*axis;
      const int64_t extra = extra_[axis == &Geometry::y ? 0 : 1];
      Require(a.input > 0, "the input is empty");
      a.output = CheckedProduct(a.input - 1, a.stride) + a.span() + extra - a.before - a.after;
      Require(a.output >= 0, "the pads are larger than the output");
      (source.*axis).before = (a.span() - 1) / a.stride;
      (source.*axis).after = std::max<int64_t>(0, (a.output - 1 + a.before) / a.stride + 1 - a.input);
    }
    const int64_t filters = shape_[1];
    const ChannelsLast images(call, g, filters);
    const Product result = Result(call, g, filters, images.y);
    if (images.empty) return;
    const float* x = PadImages(call, source, images.x, input_activation_);

    std::vector<int64_t> offsets, starts;
    for (const Phase& phase : phases_) {
      starts.push_back(static_cast<int64_t>(offsets.size()));
      for (const Tap& tap : phase.taps)
        offsets.push_back(-(tap.up * source.x.padded() + tap.left) * g.channels);
    }

    // A task is a piece of one output line, at one phase.
    const int64_t longest = CeilDiv(g.x.output, g.x.stride),
                  pieces = CeilDiv(longest, blocking_.RowsPerBlock(g.channels));
    const int64_t piece = RoundUp(CeilDiv(longest, pieces), Gemm().tile_rows);
    call.ParallelFor(g.batch * g.y.output * pieces * g.x.stride, [&](int64_t task, int) {
      const int64_t first = task % g.x.stride, line = task / g.x.stride / pieces;
      const int64_t row = line % g.y.output + g.y.before, column = first + g.x.before;
      if (first >= g.x.output) return;
      const int64_t index = row % g.y.stride * g.x.stride + column % g.x.stride;
      const Phase& phase = phases_[index];
      const int64_t source_row = line / g.y.output * source.y.padded() + source.y.before + row / g.y.stride;
      Product product = Shifted(result, (line * g.x.output + first) * filters, 0);
      product.c_step = product.addend_step = g.x.stride * filters;
      product.a = {x + (source_row * source.x.padded() + source.x.before + column / g.x.stride) * g.channels,
                   g.channels};
      if (!phase.taps.empty()) {
        product.a.segment_offsets = &offsets[starts[index]];
        product.a.segments = static_cast<int64_t>(phase.taps.size());
      }
      product.b = phase.weights;
      const int64_t begin = task / g.x.stride % pieces * piece;
      const int64_t end = std::min(begin + piece, CeilDiv(g.x.output - first, g.x.stride));
      if (finite_) return MultiplyBlock(product, blocking_, begin, end, 0, product.b.count());
      for (int64_t i = begin; i < end; ++i)
        MultiplyTapsInside(product, phase, g, i, row / g.y.stride, column / g.x.stride + i);
    });
    images.Finish();
  }

 private:
  struct Tap {
    int64_t index, up, left;  // its place in the kernel, and how far back in the input it reads
  };
  struct Phase {
    std::vector<Tap> taps;
    Panels weights;
  };

  // Computes row `i` of a product without the taps that read the border of zeros, which is no part of the
  // operator and would turn an infinite weight into NaN. That row lies over the input's pixel (y, x).
  void MultiplyTapsInside(const Product& whole, const Phase& phase, const Geometry& g, int64_t i, int64_t y,
                          int64_t x) const {
    Product part = whole;
    part.a.segments = 1;
    part.b.depth = 0;
    part.activation = {};
    MultiplyBlock(part, blocking_, i, i + 1, 0, part.b.count());  // this writes the bias and the addend
    part.bias = part.addend = nullptr;
    part.accumulate = true;
    for (size_t t = 0; t < phase.taps.size(); ++t) {
      const int64_t row = y - phase.taps[t].up, column = x - phase.taps[t].left;
      if (row < 0 || row >= g.y.input || column < 0 || column >= g.x.input) continue;
      part.a.segment_offsets = whole.a.segment_offsets + t;
      part.b = whole.b.Rows(static_cast<int64_t>(t) * g.channels, g.channels);
      MultiplyBlock(part, blocking_, i, i + 1, 0, part.b.count());
    }
    float* pixel = whole.c + i * whole.c_step;
    whole.activation.Apply(pixel, pixel, whole.b.columns);
  }

  Shape extra_;  // output_padding, for two axes
  Shape shape_;
  bool finite_ = true;  // whether all weights are
  std::vector<Phase> phases_;
};

}  // namespace

void AddConvTransposeKernels(KernelList& list, const KernelEntry& conv) {
  list.Add("ConvTranspose", MakeKernel<ConvTranspose, Layout::kChannelsFirst>)
      .Dtypes({kFloat})
      .TunedLike(conv);
  list.Add("ChannelsLastConvTranspose", MakeKernel<ConvTranspose, Layout::kChannelsLast>)
      .Domain(kDomain)
      .Dtypes({kFloat})
      .TunedLike(conv);
}

}  // namespace onnx_light_cpu
