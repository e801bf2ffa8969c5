// Transposed convolution. The outputs at one phase of the stride all meet the same taps, so each phase is an
// ordinary convolution with a part of the weights, and no zero is ever multiplied.
#include <algorithm>

#include "kernels/conv/conv_operands.h"

namespace onnx_light_cpu {
namespace {

class ConvTranspose : public ConvBase {
 public:
  explicit ConvTranspose(const KernelContext& context)
      : ConvBase(context), extra_(context.Ints("output_padding")) {
    const int spatial = context.input_rank(1) - 2;
    DeclineUnless(groups_ == 1 && context.is_constant(1), "it takes one group of constant weights only");
    DeclineUnless(window_.explicit_pads(), "it takes explicit pads only");
    if (extra_.empty()) extra_ = Shape::Filled(spatial, 0);
    DeclineUnless(extra_.size() == spatial, "output_padding does not have one value for each axis");
    for (const int64_t extra : extra_)
      DeclineUnless(extra >= 0 && extra < 1024, "output_padding is out of range");
    for (const int64_t stride : context.Ints("strides"))
      DeclineUnless(stride <= 1024, "a stride is too large");
  }

  void Pack(KernelCall& call) override {
    const Tensor weights = call.Input(1);
    shape_ = weights.shape();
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
      const int64_t extra = axis == &Geometry::x ? extra_.back() : g.spatial == 2 ? extra_[0] : 0;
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
      MultiplyBlock(product, blocking_, begin,
                    std::min(begin + piece, CeilDiv(g.x.output - first, g.x.stride)), 0, product.b.count());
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

  Shape extra_, shape_;
  std::vector<Phase> phases_;
};

}  // namespace

void AddConvTransposeKernels(KernelList& list, const KernelEntry& conv) {
  list.Add<ConvTranspose>("ConvTranspose").Dtypes({kFloat}).TunedLike(conv);
  list.Add<ConvTranspose>("ChannelsLastConvTranspose").Domain(kDomain).Dtypes({kFloat}).TunedLike(conv);
}

}  // namespace onnx_light_cpu
