// A shallow convolution and the depthwise one after it, as in the stem and the blocks of a MobileNet. The
// wide tensor between them exists only as one slice of channels of the few rows that a window covers.
//
// The inputs and attributes are those of the depthwise convolution, but x is the first one's, whose weights
// and bias are the fifth and sixth input. Its window and its activation have attributes that start with
// `input_`.
#include <algorithm>

#include "kernels/conv/conv_expanded.simd.h"
#include "kernels/conv/conv_operands.h"

namespace onnx_light_cpu {
namespace {

// Both sums are made in one go, which a longer one would need blocks for.
constexpr int64_t kMostTerms = 768;
// Narrow rows are expanded several at a time, up to this many pixels, so that the product's tiles are full.
constexpr int64_t kChunkPixels = 96;
// A band of output rows expands anew the input rows that it shares with its neighbour. It has at least this
// many input rows for each of those.
constexpr int64_t kLeastRowsPerSharedRow = 7;

int64_t SliceWidth() { return std::min<int64_t>(Gemm().panel_columns, kWidestSlice); }

// One slice of channels of the expanded image, as far as a window needs it. It belongs to one thread.
class ExpandedRows {
 public:
  // `first` is the geometry of the first convolution, and `g` that of the depthwise one.
  ExpandedRows(KernelCall& call, const Geometry& first, const Geometry& g)
      : g_(g),
        source_row_step_(first.y.stride * first.x.padded() * first.channels),
        slice_(SliceWidth()),
        ring_rows_(std::min(g.y.span(), g.y.input)),
        chunk_rows_(ChunkRows(first)),
        row_floats_(CheckedProduct(
            std::max(g.x.padded(), (kExpandedGroupPixels - 1) * g.x.stride + g.x.span()), slice_)),
        zeros_(call.Scratch<float>(CheckedProduct(ring_rows_ + 1, row_floats_) + kChunkPixels * slice_)),
        ring_(zeros_ + row_floats_),
        chunk_(ring_ + ring_rows_ * row_floats_),
        window_(call.Scratch<const float*>(g.y.kernel)) {}

  // `product` has the image as its A, and says how to expand it. No row from `end` on will be needed.
  void Begin(const PanelProduct& product, int64_t end) {
    if (!is_cleared_) std::fill(zeros_, chunk_ + kChunkPixels * slice_, 0.0f);  // The padding stays 0.
    is_cleared_ = true;
    product_ = product;
    image_ = product.a;
    end_ = end;
    next_ = chunk_start_ = chunk_end_ = 0;
  }

  // Returns the padded rows under the kernel for an output row. Those must be asked for in ascending order.
  const float* const* Window(int64_t output_row) {
    const int64_t top = g_.y.origin(output_row);
    for (next_ = std::max(next_, top); next_ < std::min(g_.y.input, top + g_.y.span()); ++next_) Fill(next_);
    for (int64_t i = 0; i < g_.y.kernel; ++i) {
      const int64_t row = top + i * g_.y.dilation;
      window_[i] = row >= 0 && row < g_.y.input ? Slot(row) : zeros_;
    }
    return window_;
  }

 private:
  // One product can take several rows only if the windows of all their pixels are equally far apart.
  static int64_t ChunkRows(const Geometry& first) {
    if (first.y.stride * first.x.padded() != first.x.stride * first.x.output) return 1;
    return std::max<int64_t>(1, kChunkPixels / std::max<int64_t>(1, first.x.output));
  }

  float* Slot(int64_t row) const { return ring_ + row % ring_rows_ * row_floats_; }

  void Expand(int64_t first_row, int64_t rows, float* to) {
    product_.a = image_ + first_row * source_row_step_;
    product_.rows = rows * g_.x.input;
    product_.c = to;
    if (product_.rows > 0) Gemm().multiply(product_);
    product_.upcoming = nullptr;
  }

  void Fill(int64_t row) {
    float* to = Slot(row) + g_.x.before * slice_;
    if (chunk_rows_ == 1) return Expand(row, 1, to);
    if (row >= chunk_end_) {
      chunk_start_ = row;
      chunk_end_ = std::min(end_, row + chunk_rows_);
      Expand(row, chunk_end_ - row, chunk_);
    }
    std::copy_n(chunk_ + (row - chunk_start_) * g_.x.input * slice_, g_.x.input * slice_, to);
  }

  alignas(kLineBytes) const Geometry& g_;
  int64_t source_row_step_, slice_, ring_rows_, chunk_rows_, row_floats_;
  float *zeros_, *ring_, *chunk_;
  const float** window_;
  bool is_cleared_ = false;

  PanelProduct product_{};
  const float* image_ = nullptr;
  int64_t end_ = 0, next_ = 0;  // `next_` is the first row that has not been put into the ring.
  int64_t chunk_start_ = 0, chunk_end_ = 0;
};

class ExpandedConv : public ConvBase {
 public:
  explicit ExpandedConv(const KernelContext& context)
      : ConvBase(context, Layout::kChannelsLast),
        first_window_(context, 2, Layout::kChannelsLast, 2, "input_") {
    DeclineUnless(context.is_constant(1) && context.is_constant(4) && !context.has_input(3),
                  "it takes constant weights, and no addend");
    DeclineUnless(
        context.input_rank(1) == 4 && context.input_dim(1, 0) == groups_ && context.input_dim(1, 1) == 1,
        "the second convolution is not depthwise over two axes");
    DeclineUnless(context.input_rank(4) == 4 && context.input_dim(4, 0) == groups_,
                  "the first convolution does not have a filter for each group");
    for (const int i : {1, 4}) {
      const int64_t terms = context.input_dim(i, 1) * context.input_dim(i, 2) * context.input_dim(i, 3);
      DeclineUnless(terms >= 1 && terms <= kMostTerms, "a sum has no terms, or too many");
    }
  }

  void Pack(KernelCall& call) override {
    kernel_ = call.Input(1).shape().Slice(2, 4);
    first_kernel_ = call.Input(4).shape().Slice(2, 4);
    taps_ = PackWeights(call, 1);
    expansion_ = PackWeights(call, 4);
  }

  void Run(KernelCall& call) const override {
    const Tensor first_bias = call.Input(5);
    const Geometry first = first_window_.Slide(call.Input(0).shape(), first_kernel_);
    const Geometry g = window_.Slide(first.OutputShape(groups_), kernel_);
    Require(first.channels * first.taps() == expansion_.depth, "the input has ", first.channels,
            " channels, and the weights need ", expansion_.depth / first.taps());
    Require(!first_bias || first_bias.size() == groups_, "the first bias must have ", groups_, " values");
    const ChannelsLast images(call, g, groups_);
    const Product result = Result(call, g, groups_, images.y);
    if (images.empty) return;

    const float* x = first.padded() ? PadImages(call, first, images.x, {}) : images.x;
    const int64_t image_floats = first.y.padded() * first.x.padded() * first.channels;
    const PanelProduct expand = Expansion(call, first);
    ExpandedRows* rows = call.Scratch<ExpandedRows>(call.threads());
    for (int thread = 0; thread < call.threads(); ++thread) new (rows + thread) ExpandedRows(call, first, g);
    const int64_t bands = Bands(g, image_floats, call.threads()), slices = CeilDiv(groups_, SliceWidth());
    const float* bias = FloatsOrNull(first_bias);
    call.ParallelFor(g.batch * bands * slices, [&](int64_t task, int thread) {
      const int64_t slice = task % slices, band = task / slices % bands, image = task / slices / bands;
      const Band part{x + image * image_floats, images.y + image * g.output_pixels() * groups_,
                      g.y.output * band / bands, g.y.output * (band + 1) / bands};
      Convolve(g, part, slice, expand, bias, result, rows[thread]);
    });
  }

 private:
  // Some output rows of one image.
  struct Band {
    const float* x;
    float* y;
    int64_t first_row, last_row;  // The last one is not included.
  };

  // Returns whole panels, with zeros for the channels that the last one lacks. The rows go by tap and
  // channel.
  Panels PackWeights(KernelCall& call, size_t input) const {
    const Tensor weights = call.Input(input);
    const int64_t channels = weights.dim(1), taps = weights.dim(2) * weights.dim(3), depth = taps * channels;
    const int64_t floats = Panels::Floats(depth, RoundUp(groups_, Gemm().panel_columns));
    Panels panels = Panels::Over(call.Keep<float>(floats), depth, groups_);
    panels.partial = nullptr;
    for (int64_t tap = 0; tap < taps && !call.Restoring(); ++tap)
      panels.Rows(tap * channels, channels).Fill(weights.AsFloat() + tap, taps, depth);
    call.ReleaseInput(input);
    return panels;
  }

  // Returns the first convolution's product for one row of its outputs, without an image or a slice.
  PanelProduct Expansion(KernelCall& call, const Geometry& first) const {
    const TapSegments segments(call, first, /*is_dense=*/true);
    PanelProduct expand{};
    expand.a_step = first.x.stride * first.channels;
    expand.segment_offsets = segments.offsets;
    expand.segments = segments.count;
    expand.depth = expansion_.depth / segments.count;
    expand.b_step = Gemm().panel_columns;
    expand.c_step = SliceWidth();
    expand.upcoming_bytes = expansion_.panel_step * sizeof(float);
    expand.alpha = 1;
    expand.activation = input_activation_;
    return expand;
  }

  // Every slice reads its band of the input, which should therefore fit the cache. Beyond that, a band for
  // each thread lets it keep to the rows that it had in the step before.
  int64_t Bands(const Geometry& g, int64_t image_floats, int64_t threads) const {
    const int64_t bytes = image_floats * int64_t{sizeof(float)};
    const int64_t wanted = RoundUp(CeilDiv(bytes + 1, blocking_.block_bytes), CeilDiv(threads, g.batch));
    const int64_t shared_rows = std::max<int64_t>(1, g.y.span() - g.y.stride);
    return std::clamp<int64_t>(std::min(wanted, g.y.input / (kLeastRowsPerSharedRow * shared_rows)), 1,
                               g.y.output);
  }

  void Convolve(const Geometry& g, const Band& band, int64_t slice, PanelProduct expand,
                const float* first_bias, const Product& result, ExpandedRows& rows) const {
    const int64_t width = SliceWidth(), column = slice * width, channels = std::min(width, groups_ - column);
    const int64_t panel = column / Gemm().panel_columns, offset = column % Gemm().panel_columns;
    float biases[2][kWidestSlice] = {};
    if (first_bias) std::copy_n(first_bias + column, channels, biases[0]);
    if (result.bias) std::copy_n(result.bias + column, channels, biases[1]);

    expand.columns = static_cast<int>(RoundUp(channels, Gemm().lanes));
    expand.a = band.x;
    expand.b = expansion_.start(panel) + offset;
    expand.upcoming = offset == 0 ? expand.b + expansion_.panel_step : nullptr;
    expand.bias = biases[0];
    rows.Begin(expand, std::min(g.y.input, g.y.origin(band.last_row - 1) + g.y.span()));

    ExpandedRow row{};
    row.kernel_rows = g.y.kernel;
    row.kernel_columns = g.x.kernel;
    row.stride = g.x.stride;
    row.dilation = g.x.dilation;
    row.weights = taps_.start(panel) + offset;
    row.bias = biases[1];
    row.activation = result.activation;
    row.pixels = g.x.output;
    row.channels = channels;
    row.y_step = groups_;
    for (int64_t line = band.first_row; line < band.last_row; ++line) {
      row.inputs = rows.Window(line);
      row.y = band.y + line * g.x.output * groups_ + column;
      // After the last row comes the first one of the next slice.
      const bool is_last = line + 1 == band.last_row;
      row.upcoming = is_last ? (band.first_row - line) * g.x.output * groups_ + width : g.x.output * groups_;
      ExpandedConvLoops().depthwise_row(row);
    }
  }

  Window first_window_;
  Shape first_kernel_, kernel_;
  Panels taps_, expansion_;
};

}  // namespace

void AddExpandedConvKernels(KernelList& list, const KernelEntry& conv) {
  list.Add<ExpandedConv>("ChannelsLastExpandedConv")
      .Domain(kDomain)
      .Dtypes({kFloat})
      .Restores()
      .TunedLike(conv);
}

}  // namespace onnx_light_cpu
