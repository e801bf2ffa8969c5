// Transposed convolution. The outputs at one phase of the stride all meet the same taps, so each phase is an
// ordinary convolution with a part of the weights, and no zero is ever multiplied.
#include <algorithm>

#include "kernels/conv/conv_operands.h"
#include "kernels/conv/depthwise.simd.h"

namespace onnx_light_cpu {
namespace {

// Each phase has a list of taps and a packed matrix.
constexpr int64_t kMostStride = 1024, kMostPhases = 1 << 20;

class ConvTranspose : public ConvBase {
 public:
  ConvTranspose(const KernelContext& context, Layout layout)
      : ConvBase(context, layout),
        extra_(context.Ints("output_padding")),
        sizes_(context.Ints("output_shape")) {
    ReadSlopes(context);
    DeclineUnless(context.is_constant(1), "it takes constant weights only");
    for (int i = 0; i < context.input_rank(1); ++i) shape_.push_back(context.input_dim(1, i));
    DeclineUnless(shape_[0] % groups_ == 0, "the channels do not divide into the groups");
    DeclineUnless(!context.Has("kernel_shape") || window_.kernel_shape() == shape_.Slice(2, shape_.size()),
                  "kernel_shape differs from the weights'");
    Geometry g = Describe(Shape::Filled(shape_.size(), 1));
    if (extra_.empty()) extra_ = Shape::Filled(g.spatial, 0);
    DeclineUnless(extra_.size() == g.spatial && (sizes_.empty() || sizes_.size() == g.spatial),
                  "an attribute does not have one value for each axis");
    for (int i = 0; i < g.spatial; ++i) {
      Axis& axis = g.axis(i);
      DeclineUnless(extra_[i] >= 0 && extra_[i] < kMostStride, "output_padding is out of range");
      DeclineUnless(axis.stride <= kMostStride, "a stride is too large");
      if (!sizes_.empty()) axis.input = context.input_dim(0, i + (g.channels_last ? 1 : 2));
      DeclineUnless(axis.input > 0 && (sizes_.empty() || sizes_[i] >= 0),
                    "it takes output_shape for fixed sizes only");
      SizeAxis(axis, i);
      DeclineUnless(axis.before >= 0 && axis.after >= 0, "the output is larger than the taps can fill");
    }
    DeclineUnless(g.z.stride * g.y.stride * g.x.stride * groups_ <= kMostPhases, "the strides are too large");
    const bool tiles_rows = g.x.kernel == g.x.stride && g.x.dilation == 1 && g.x.padded() == g.x.input;
    if (tiles_rows && extra_.back() == 0 && groups_ == 1) joined_ = g.x.kernel;
  }

  void Pack(KernelCall& call) override {
    const Tensor weights = call.Input(1);
    finite_ = AllFinite(weights);
    Geometry g = Describe(Shape::Filled(shape_.size(), 1));
    const int64_t all_taps = g.taps();
    JoinColumns(g);
    phases_.resize(g.z.stride * g.y.stride * g.x.stride);
    for (int64_t tap = 0; tap < g.taps(); ++tap) {
      const int64_t plane = tap / g.x.kernel / g.y.kernel * g.z.dilation;
      const int64_t row = tap / g.x.kernel % g.y.kernel * g.y.dilation,
                    column = tap % g.x.kernel * g.x.dilation;
      phases_[PhaseAt(g, plane, row, column)].taps.push_back(
          {tap, {plane / g.z.stride, row / g.y.stride, column / g.x.stride}});
    }
    if (groups_ > 1 && groups_ == shape_[0] && shape_[1] == 1 && finite_) {
      by_lane_ = call.Keep<float>(weights.size());
      Arrays().transpose(weights.AsFloat(), all_taps, groups_, all_taps, by_lane_, groups_);
    } else {
      for (Phase& phase : phases_) PackPhase(call, weights.AsFloat(), all_taps, phase);
    }
    call.ReleaseInput(1);
  }

  void Run(KernelCall& call) const override {
    Geometry g = Describe(call.Input(0).shape());
    Require(g.channels == shape_[0], "the input has ", g.channels, " channels, and the weights ", shape_,
            " need ", shape_[0]);
    for (int i = 0; i < g.spatial; ++i) {
      Require(g.axis(i).input > 0, "the input is empty");
      SizeAxis(g.axis(i), i);
      Require(g.axis(i).output >= 0 && g.axis(i).before >= 0 && g.axis(i).after >= 0,
              "the pads do not fit the output");
    }
    const ChannelsLast images(call, g, shape_[1] * groups_);
    Product result = Result(call, g, shape_[1] * groups_, images.y);
    if (images.empty) return;
    JoinColumns(g);
    result.c_step = result.addend_step = shape_[1] * groups_ * joined_;
    result.bias = Repeated(call, result.bias);
    result.activation.slopes = Repeated(call, result.activation.slopes);

    Geometry source = g;  // This is the input within a border that every tap may read.
    for (int i = 0; i < g.spatial; ++i) {
      const Axis& axis = g.axis(i);
      source.axis(i).before = (axis.span() - 1) / axis.stride;
      source.axis(i).after =
          std::max<int64_t>(0, (axis.output - 1 + axis.before) / axis.stride + 1 - axis.input);
    }
    const bool copies = source.padded() || input_activation_.kind != Activation::kIdentity;
    Convolve(call, g, source, copies ? PadImages(call, source, images.x, input_activation_) : images.x,
             result);
    images.Finish();
  }

 private:
  struct Pixel {
    int64_t plane, row, column;
  };
  struct Tap {
    int64_t index;  // This is its place in the kernel.
    Pixel back;     // It reads this far back in the input.
  };
  struct Phase {
    std::vector<Tap> taps;
    std::vector<Panels> groups;
  };

  Geometry Describe(const Shape& input) const {
    return window_.Describe(input, shape_.Slice(2, shape_.size()));
  }

  // Works out the size of the output along spatial axis i, and the pads if the model leaves them open.
  void SizeAxis(Axis& axis, int i) const {
    const int64_t uncropped = CheckedProduct(axis.input - 1, axis.stride) + axis.span() + extra_[i];
    axis.output = uncropped - axis.before - axis.after;
    if (sizes_.empty() && window_.explicit_pads()) return;
    axis.output = sizes_.empty() ? axis.input * axis.stride : sizes_[i];
    const int64_t total = uncropped - axis.output;
    axis.before = (total + window_.pads_more_before()) / 2;
    axis.after = total - axis.before;
  }

  // Where the windows of a row neither overlap nor leave gaps, the pixels of one window count as one wide
  // pixel. That fills the vectors even if there are few filters, and the row is written in one run.
  void JoinColumns(Geometry& g) const {
    if (joined_ == 1) return;
    g.x.kernel = g.x.stride = 1;
    g.x.output /= joined_;
  }

  // Returns one value for each filter of a joined pixel.
  const float* Repeated(KernelCall& call, const float* values) const {
    if (!values || joined_ == 1) return values;
    float* repeated = call.Scratch<float>(joined_ * shape_[1]);
    for (int64_t i = 0; i < joined_; ++i) std::copy_n(values, shape_[1], repeated + i * shape_[1]);
    return repeated;
  }

  static int64_t PhaseAt(const Geometry& g, int64_t plane, int64_t row, int64_t column) {
    return (plane % g.z.stride * g.y.stride + row % g.y.stride) * g.x.stride + column % g.x.stride;
  }

  // A group's matrix has its rows by tap and then by channel, and its columns by joined pixel and by filter.
  void PackPhase(KernelCall& call, const float* weights, int64_t all_taps, Phase& phase) const {
    const int64_t channels = shape_[0] / groups_, filters = shape_[1], columns = joined_ * filters;
    const int64_t depth = static_cast<int64_t>(phase.taps.size()) * channels;
    const int64_t floats = Panels::Floats(depth, columns);
    float* memory = call.Keep<float>(CheckedProduct(groups_, floats));
    for (int64_t group = 0; group < groups_; ++group)
      phase.groups.push_back(Panels::Over(memory + group * floats, depth, columns));
    const int64_t count = phase.groups[0].count();
    call.ParallelFor(depth ? groups_ * count : 0, [&](int64_t task, int) {
      const Panels& panels = phase.groups[task / count];
      const int64_t panel = task % count;
      int64_t places[kWidestPanel];
      for (int j = 0; j < panels.width(panel); ++j) {
        const int64_t column = panel * Gemm().panel_columns + j;
        places[j] = column % filters * all_taps + column / filters;
      }
      float* target = panels.start(panel);  // Kept memory starts as zeros, which fill up a partial panel.
      for (const Tap& tap : phase.taps) {
        for (int64_t c = 0; c < channels; ++c, target += panels.step(panel)) {
          const float* row =
              weights + (task / count * channels + c) * filters * all_taps + tap.index * joined_;
          for (int j = 0, width = panels.width(panel); j < width; ++j) target[j] = row[places[j]];
        }
      }
    });
  }

  void Convolve(KernelCall& call, const Geometry& g, const Geometry& source, const float* x,
                const Product& result) const {
    const auto offset_of = [&](int64_t plane, int64_t row, int64_t column) {
      return ((plane * source.y.padded() + row) * source.x.padded() + column) * g.channels;
    };
    std::vector<int64_t> offsets, weight_offsets, starts;
    for (const Phase& phase : phases_) {
      starts.push_back(static_cast<int64_t>(offsets.size()));
      for (const Tap& tap : phase.taps) {
        offsets.push_back(-offset_of(tap.back.plane, tap.back.row, tap.back.column));
        weight_offsets.push_back(tap.index * g.channels);
      }
    }

    // A task is a piece of one output line, at one phase.
    const int64_t longest = CeilDiv(g.x.output, g.x.stride), width = result.c_step;
    const int64_t pieces = CeilDiv(longest, blocking_.RowsPerBlock(g.channels));
    const int64_t piece = RoundUp(CeilDiv(longest, pieces), Gemm().tile_rows);
    float* lanes = by_lane_ ? call.Scratch<float>(CheckedProduct(piece * width, call.threads())) : nullptr;
    call.ParallelFor(g.batch * g.z.output * g.y.output * pieces * g.x.stride, [&](int64_t task, int thread) {
      const int64_t first = task % g.x.stride, line = task / g.x.stride / pieces;
      const int64_t begin = task / g.x.stride % pieces * piece;
      const int64_t end =
          first < g.x.output ? std::min(begin + piece, CeilDiv(g.x.output - first, g.x.stride)) : 0;
      if (begin >= end) return;
      const int64_t image = line / g.y.output / g.z.output,
                    plane = line / g.y.output % g.z.output + g.z.before;
      const int64_t row = line % g.y.output + g.y.before, column = first + g.x.before;
      const int64_t index = PhaseAt(g, plane, row, column);
      const Phase& phase = phases_[index];
      const Pixel over{plane / g.z.stride, row / g.y.stride, column / g.x.stride};

      Product whole = Shifted(result, (line * g.x.output + first) * width, 0);
      whole.c_step = whole.addend_step = g.x.stride * width;
      whole.a = {x + offset_of(image * source.z.padded() + source.z.before + over.plane,
                               source.y.before + over.row, source.x.before + over.column),
                 g.channels};
      const auto taps = static_cast<int64_t>(phase.taps.size());
      if (taps > 0) {
        whole.a.segment_offsets = &offsets[starts[index]];
        whole.a.segments = taps;
      }
      if (by_lane_) {
        const WindowRun run{end - begin,
                            width,
                            whole.a.data + begin * width,
                            width,
                            taps,
                            whole.a.segment_offsets,
                            lanes + thread * piece * width};
        return ByLane(run, weight_offsets.data() + starts[index], Shifted(whole, begin * whole.c_step, 0));
      }
      for (int64_t group = 0; group < groups_; ++group) {
        Product product = Shifted(whole, group * shape_[1], group * shape_[1]);
        product.a.data += group * (g.channels / groups_);
        product.b = phase.groups[group];
        if (finite_) MultiplyBlock(product, blocking_, begin, end, 0, product.b.count());
        for (int64_t i = begin; !finite_ && i < end; ++i)
          MultiplyTapsInside(product, phase, g, i, {over.plane, over.row, over.column + i});
      }
    });
  }

  // Computes the pixels of a depthwise run side by side, and then spreads them over their line.
  void ByLane(const WindowRun& run, const int64_t* weight_offsets, const Product& result) const {
    DepthwiseLoops().depthwise(run, by_lane_, weight_offsets, result.bias);
    for (int64_t i = 0; result.addend && i < run.pixels; ++i) {
      float* pixel = run.y + i * run.channels;
      Arrays().add(pixel, result.addend + i * result.addend_step, pixel, run.channels);
    }
    result.activation.ApplyToRows(run.y, run.pixels, run.channels, run.channels);
    for (int64_t i = 0; i < run.pixels; ++i)
      std::copy_n(run.y + i * run.channels, run.channels, result.c + i * result.c_step);
  }

  // Computes row `i` of a product without the taps that read the border of zeros, which is no part of the
  // operator and would turn an infinite weight into NaN. That row lies over this pixel of the input.
  void MultiplyTapsInside(const Product& whole, const Phase& phase, const Geometry& g, int64_t i,
                          const Pixel& over) const {
    const auto is_inside = [](int64_t position, const Axis& axis) {
      return position >= 0 && position < axis.input;
    };
    const int64_t channels = g.channels / groups_;
    Product part = whole;
    part.a.segments = 1;
    part.b.depth = 0;
    part.activation = {};
    MultiplyBlock(part, blocking_, i, i + 1, 0, part.b.count());  // This writes the bias and the addend.
    part.bias = part.addend = nullptr;
    part.accumulate = true;
    for (size_t t = 0; t < phase.taps.size(); ++t) {
      const Pixel& back = phase.taps[t].back;
      if (!is_inside(over.plane - back.plane, g.z) || !is_inside(over.row - back.row, g.y) ||
          !is_inside(over.column - back.column, g.x)) {
        continue;
      }
      part.a.segment_offsets = whole.a.segment_offsets + t;
      part.b = whole.b.Rows(static_cast<int64_t>(t) * channels, channels);
      MultiplyBlock(part, blocking_, i, i + 1, 0, part.b.count());
    }
    whole.activation.ApplyToRows(whole.c + i * whole.c_step, 1, whole.b.columns, whole.b.columns);
  }

  Shape extra_, sizes_;  // These are output_padding and output_shape.
  Shape shape_;
  int64_t joined_ = 1;  // See JoinColumns.
  bool finite_ = true;  // It says whether all weights are.
  std::vector<Phase> phases_;
  float* by_lane_ = nullptr;  // A depthwise operator has its weights here, by tap, and not in its phases.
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
