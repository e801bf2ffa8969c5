// Conv. The direct method is an implicit GEMM: it reads each tap where it lies in the channels-last image,
// with no im2col buffer. Depthwise convolutions, narrow groups and dense 3x3 ones have methods of their own.
#include <algorithm>

#include "gemm/fast_inner_product.h"
#include "kernels/conv/conv_operands.h"
#include "kernels/conv/depthwise.simd.h"
#include "kernels/conv/winograd.h"
#include "kernels/conv/winograd_guard.h"

namespace onnx_light_cpu {
namespace {

constexpr int64_t kMostGroupTaps = 49;  // of narrow groups, which list their taps on the stack
// Winograd's weights are four times as large. Without knowing the image's size, we take it that a layer with
// more pairs of channel and filter than this sees small images, where reading them costs more than they save.
constexpr int64_t kMostBlindWinogradPairs = 256 * 256;
// The direct method is slow on single tiles, so it takes the whole image if it needs one tile in this many.
constexpr int64_t kTilesPerRefusal = 4;

struct Filters {
  Shape shape;                 // as ONNX has it: filters, channels of a group, and the kernel
  std::vector<Panels> groups;  // rows by tap, then by channel
  float* by_lane = nullptr;    // in place of those, if depthwise or in narrow groups; see DepthwiseTable
  bool skips_padding = true;   // whether the loops by lane may leave out taps that fall in the padding
};

// Arranges the weights as DepthwiseTable::narrow_groups reads them.
void ArrangeNarrowGroups(const Tensor& weights, int64_t taps, float* to) {
  const int64_t channels = weights.dim(0), width = weights.dim(1), lanes = Gemm().lanes;
  const float* from = weights.AsFloat();
  for (int64_t first = 0; first < channels; first += lanes) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      for (int64_t d = 0; d < width; ++d) {
        for (int64_t c = first; c < first + lanes; ++c)
          *to++ = c < channels ? from[((c ^ d) * width + (c & (width - 1))) * taps + tap] : 0;
      }
    }
  }
}

class Conv : public ConvBase {
 public:
  Conv(const KernelContext& context, Layout layout)
      : ConvBase(context, layout),
        winograd_channels_(context.Tuned("winograd.minimum_channels")),
        winograd_tiles_(context.Tuned("winograd.minimum_tiles")),
        fast_product_(context) {
    ReadSlopes(context);
    const int64_t height = context.input_dim(0, 1), width = context.input_dim(0, 2);
    if (height >= 0 && width >= 0)
      known_tiles_ = CheckedProduct(height / kWinogradOut + 1, width / kWinogradOut + 1);
  }

  void Pack(KernelCall& call) override {
    const Tensor weights = call.Input(1);
    if (!weights) return;
    filters_ = Arrange(call, weights, call.Keep<float>(Floats(weights.shape())));
    if (filters_.by_lane) filters_.skips_padding = call.Remember([&] { return filters_.skips_padding; });
    call.ReleaseInput(1);
    if (WinogradPays(filters_.shape) && guard_.AcceptsFilters(call, filters_.groups[0]))
      winograd_.Pack(call, filters_.groups[0]);
    if (window_.channels_last() && groups_ == 1 && !winograd_.packed())
      fast_product_.Pack(call, filters_.groups[0]);
  }

  void Run(KernelCall& call) const override {
    if (const Tensor weights = call.Input(1)) {
      return Convolve(call, Arrange(call, weights, call.Scratch<float>(Floats(weights.shape()))));
    }
    Convolve(call, filters_);
  }

 private:
  // Only the fused, channels-last operator uses the method, so a graph that is not optimized never does.
  bool WinogradPays(const Shape& shape) const {
    if (!window_.channels_last() || groups_ != 1 || !window_.plain()) return false;
    if (shape.Slice(2, shape.size()) != Shape{kWinogradKernel, kWinogradKernel}) return false;
    if (input_activation_.kind != Activation::kIdentity) return false;
    if (std::min(shape[0], shape[1]) < winograd_channels_) return false;
    return known_tiles_ < 0 ? shape[0] * shape[1] <= kMostBlindWinogradPairs
                            : known_tiles_ >= winograd_tiles_;
  }

  bool IsDepthwise(const Shape& shape) const { return groups_ > 1 && shape[0] == groups_ && shape[1] == 1; }

  // For such groups a product would leave most lanes empty, or start a new tile every few multiplications.
  bool HasNarrowGroups(const Shape& shape) const {
    const int64_t width = shape[1];
    return groups_ > 1 && width > 1 && Gemm().lanes % width == 0 && shape[0] / groups_ == width &&
           shape.Product(2, shape.size()) <= kMostGroupTaps;
  }

  int64_t Floats(const Shape& shape) const {
    Require(shape.size() >= 3 && shape.Product() > 0 && shape[0] % groups_ == 0, "the weights ", shape,
            " do not make ", groups_, " groups");
    if (IsDepthwise(shape)) return shape.Product();
    if (HasNarrowGroups(shape)) return RoundUp(shape[0], Gemm().lanes) * shape.Product(1, shape.size());
    return CheckedProduct(groups_, Panels::Floats(shape.Product(1, shape.size()), shape[0] / groups_));
  }

  Filters Arrange(KernelCall& call, const Tensor& weights, float* memory) const {
    Filters filters{weights.shape(), {}};
    const int64_t count = weights.dim(0) / groups_, channels = weights.dim(1),
                  taps = filters.shape.Product(2, weights.rank());
    const int64_t depth = channels * taps, width = Gemm().panel_columns;
    if (IsDepthwise(filters.shape) || HasNarrowGroups(filters.shape)) {
      filters.by_lane = memory;
      if (call.Restoring()) return filters;
      filters.skips_padding = AllFinite(weights);
      if (IsDepthwise(filters.shape)) {
        Arrays().transpose(weights.AsFloat(), taps, groups_, taps, memory, groups_);
      } else {
        ArrangeNarrowGroups(weights, taps, memory);
      }
      return filters;
    }
    for (int64_t g = 0; g < groups_; ++g)
      filters.groups.push_back(Panels::Over(memory + g * Panels::Floats(depth, count), depth, count));
    if (call.Restoring()) return filters;
    const int64_t panels = filters.groups[0].count();
    float* staging = call.Scratch<float>(CheckedProduct(depth, width * call.threads()));
    call.ParallelFor(groups_ * panels, [&](int64_t task, int thread) {
      const Panels& group = filters.groups[task / panels];
      const int64_t panel = task % panels, step = group.step(panel);
      const float* source = weights.AsFloat() + (task / panels * count + panel * width) * depth;
      float* rows = taps == 1 ? group.start(panel) : staging + thread * depth * width;
      Gemm().pack(source, 1, depth, depth, group.width(panel), rows, step);
      if (taps == 1) return;
      // The rows now go by channel and then by tap. Turn that round.
      for (int64_t tap = 0; tap < taps; ++tap) {
        Gemm().pack(rows + tap * step, taps * step, 1, channels, static_cast<int>(step),
                    group.start(panel) + tap * channels * step, step);
      }
    });
    return filters;
  }

  void Convolve(KernelCall& call, const Filters& filters) const {
    const Shape& shape = filters.shape;
    const Geometry g = window_.Slide(call.Input(0).shape(), shape.Slice(2, shape.size()));
    Require(g.channels == shape[1] * groups_, "the input has ", g.channels, " channels, and the weights ",
            shape, " in ", groups_, " groups need ", shape[1] * groups_);
    // The output may take the addend's memory only if it is written once, when the addend has been read.
    const bool overwrites_addend = call.Input(3) && !winograd_.packed() && !filters.by_lane;
    const ChannelsLast images(call, g, shape[0], overwrites_addend ? 3 : -1);
    const Product result = Result(call, g, shape[0], images.y);
    if (images.empty) return;
    if (filters.by_lane) {
      ByLane(call, g, images.x, filters, result);
    } else if (winograd_.packed() && WinogradTiles(g).count >= winograd_tiles_) {
      GuardedWinograd(call, g, images.x, result);
    } else {
      Direct(call, g, images.x, filters, result);
    }
    images.Finish();
  }

  void ByLane(KernelCall& call, Geometry g, const float* x, const Filters& filters,
              const Product& result) const {
    Require(input_activation_.kind == Activation::kIdentity,
            "a convolution in narrow groups has no input activation");
    if (!filters.skips_padding) {
      x = PadImages(call, g, x, {});
      for (Axis* axis : {&g.z, &g.y, &g.x}) {
        axis->input = axis->padded();
        axis->before = axis->after = 0;
      }
    }
    const auto width = static_cast<int>(filters.shape[1]);
    ForEachWindowRun(call, g, x, result.c, [&](const WindowRun& run, const int64_t* taps, int64_t, int64_t) {
      const int64_t count = run.pixels * run.channels;
      if (width == 1) {
        DepthwiseLoops().depthwise(run, filters.by_lane, taps, result.bias);
      } else {
        int64_t positions[kMostGroupTaps];
        for (int64_t t = 0; t < run.taps; ++t) positions[t] = taps[t] / run.channels;
        DepthwiseLoops().narrow_groups(run, width, filters.by_lane, g.taps(), positions, result.bias);
      }
      if (result.addend) Arrays().add(run.y, result.addend + (run.y - result.c), run.y, count);
      result.activation.ApplyToRows(run.y, run.pixels, run.channels, run.channels);
    });
  }

  static void LocatePixels(const RowSource& source, int64_t first, int64_t count, const float** starts) {
    const Geometry& g = *static_cast<const Geometry*>(source.context);
    for (int64_t line = first / g.x.output, column = first % g.x.output; count > 0; ++line, column = 0) {
      int64_t plane = line / g.y.output;
      if (g.spatial == 3) plane = plane / g.z.output * g.z.padded() + plane % g.z.output * g.z.stride;
      const int64_t row = plane * g.y.padded() + line % g.y.output * g.y.stride;
      for (; column < g.x.output && count > 0; ++column, --count) {
        *starts++ = source.data + (row * g.x.padded() + column * g.x.stride) * g.channels;
      }
    }
  }

  // Returns the direct method's product for each group. Its rows are the output's pixels.
  const Product* DirectProducts(KernelCall& call, const Geometry& g, const float* x, const Filters& filters,
                                const Product& result) const {
    if (g.padded() || input_activation_.kind != Activation::kIdentity)
      x = PadImages(call, g, x, input_activation_);
    const TapSegments segments(call, g, /*is_dense=*/groups_ == 1);
    const auto keeps_pixels = [](const Axis& axis) {
      return axis.output == axis.padded() && axis.stride == 1;
    };
    const bool pointwise = keeps_pixels(g.z) && keeps_pixels(g.y) && keeps_pixels(g.x);
    Product* products = call.Scratch<Product>(groups_);
    for (int64_t group = 0; group < groups_; ++group) {
      const int64_t column = group * filters.groups[0].columns;
      Product& product = *new (products + group) Product(Shifted(result, column, column));
      product.a = {x + group * filters.shape[1], g.channels};
      product.a.locate = pointwise ? nullptr : LocatePixels;
      product.a.context = &g;
      product.a.segment_offsets = segments.offsets;
      product.a.segments = segments.count;
      product.b = filters.groups[group];
    }
    return products;
  }

  void Direct(KernelCall& call, const Geometry& g, const float* x, const Filters& filters,
              const Product& result) const {
    const Product* products = DirectProducts(call, g, x, filters, result);
    const int64_t rows = g.batch * g.output_pixels();
    if (fast_product_.Suits(rows)) return fast_product_.Multiply(call, products[0], blocking_, rows);
    Multiply(call, products, groups_, blocking_, rows);
  }

  // Runs Winograd's method, and then the direct one over the tiles that the guard refuses.
  void GuardedWinograd(KernelCall& call, const Geometry& g, const float* x, const Product& result) const {
    const WinogradTiles tiles(g);
    const std::vector<int64_t> refused = guard_.RefusedTiles(call, g, x);
    const auto count = static_cast<int64_t>(refused.size());
    if (count * kTilesPerRefusal >= tiles.count) return Direct(call, g, x, filters_, result);
    winograd_.Run(call, g, x, result, blocking_);
    if (count == 0) return;
    const Product& direct = *DirectProducts(call, g, x, filters_, result);
    call.ParallelFor(count, [&](int64_t i, int) {
      const WinogradTiles::Place place = tiles.PlaceOf(refused[i]);
      for (int64_t row = place.top; row < place.top + place.rows; ++row) {
        const int64_t first = (place.image * g.y.output + row) * g.x.output + place.left;
        MultiplyBlock(direct, blocking_, first, first + place.columns, 0, direct.b.count());
      }
    });
  }

  int64_t winograd_channels_, winograd_tiles_;
  int64_t known_tiles_ = -1;  // about how many a channels-last image has, if the model fixes its size
  Filters filters_;
  WinogradGuard guard_;
  Winograd winograd_;
  FastInnerProduct fast_product_;
};

}  // namespace

void AddConvKernels(KernelList& list) {
  std::vector<Parameter> parameters = Blocking::Parameters();
  parameters.push_back({"winograd.minimum_channels", 16, 1, 1 << 30, {8, 16, 32, 64, 1 << 30}});
  parameters.push_back({"winograd.minimum_tiles", 9, 1, 1 << 30, {4, 9, 25, 64}});
  parameters.push_back(FastInnerProduct::TuningParameter());
  const KernelEntry& conv = list.Add("Conv", MakeKernel<Conv, Layout::kChannelsFirst>)
                                .Dtypes({kFloat})
                                .Restores()
                                .Tunable(parameters, R"(
      [{"inputs": [[1, 24, 30, 30], [24, 24, 3, 3]], "constants": [1]},
       {"inputs": [[1, 128, 14, 14], [128, 128, 3, 3]], "constants": [1]},
       {"inputs": [[1, 512, 14, 14], [128, 512, 1, 1]], "constants": [1]}])");
  list.Add("ChannelsLastConv", MakeKernel<Conv, Layout::kChannelsLast>)
      .Domain(kDomain)
      .Dtypes({kFloat})
      .Restores()
      .TunedLike(conv);
  AddConvTransposeKernels(list, conv);
  AddExpandedConvKernels(list, conv);
}

}  // namespace onnx_light_cpu
