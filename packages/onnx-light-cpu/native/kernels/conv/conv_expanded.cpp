// A 1x1 convolution and the depthwise one after it, as in MobileNet's blocks. The wide tensor between them
// exists only as the few rows that a window covers, so it never leaves the second-level cache.
//
// The inputs are those of the depthwise convolution, but x is the 1x1 one's, whose weights and bias are the
// fifth and sixth. `input_activation` stands between the two.
#include <algorithm>

#include "kernels/conv/conv_operands.h"
#include "kernels/conv/depthwise.simd.h"

namespace onnx_light_cpu {
namespace {

class ExpandedConv : public ConvBase {
 public:
  explicit ExpandedConv(const KernelContext& context) : ConvBase(context, Layout::kChannelsLast) {
    DeclineUnless(context.is_constant(1) && context.is_constant(4) && !context.has_input(3),
                  "it takes constant weights, and no addend");
    DeclineUnless(
        context.input_rank(1) == 4 && context.input_dim(1, 0) == groups_ && context.input_dim(1, 1) == 1,
        "the second convolution is not depthwise over two axes");
    DeclineUnless(context.input_rank(4) == 4 && context.input_dim(4, 0) == groups_ &&
                      context.input_dim(4, 2) == 1 && context.input_dim(4, 3) == 1,
                  "the first convolution is not 1x1");
  }

  void Pack(KernelCall& call) override {
    const Tensor depthwise = call.Input(1), pointwise = call.Input(4);
    kernel_ = depthwise.shape().Slice(2, 4);
    taps_ = call.Keep<float>(depthwise.size());
    Arrays().transpose(depthwise.AsFloat(), kernel_.Product(), groups_, kernel_.Product(), taps_, groups_);
    const int64_t channels = pointwise.dim(1);
    expansion_ = Panels::Over(call.Keep<float>(Panels::Floats(channels, groups_)), channels, groups_);
    expansion_.Fill(pointwise.AsFloat(), 1, channels);
    call.ReleaseInput(1);
    call.ReleaseInput(4);
  }

  void Run(KernelCall& call) const override {
    const Tensor first_bias = call.Input(5);
    Geometry g = window_.Slide(call.Input(0).shape(), kernel_);
    const int64_t narrow = std::exchange(g.channels, groups_);
    Require(narrow == expansion_.depth, "the input has ", narrow, " channels, and the weights need ",
            expansion_.depth);
    Require(!first_bias || first_bias.size() == groups_, "the first bias must have ", groups_, " values");
    const ChannelsLast images(call, g, groups_);
    const Product result = Result(call, g, groups_, images.y);
    if (images.empty) return;

    const auto convolve = [&](const WindowRun& run, const int64_t* taps, int64_t, int64_t) {
      DepthwiseLoops().depthwise(run, taps_, taps, result.bias);
      result.activation.Apply(run.y, run.y, run.pixels * run.channels);
    };
    const WindowRuns runs(call, g, convolve);
    const int64_t ring = std::min(g.y.span(), g.y.input), width = CheckedProduct(g.x.input, groups_);
    const int64_t room = RoundUp(CheckedProduct(ring, width), kLineFloats);
    float* memory = call.Scratch<float>(CheckedProduct(room, call.threads()));
    // Each task expands anew the rows that it shares with the one before, so it spans many windows' heights.
    constexpr int64_t kLeastWindowsPerTask = 8, kMostTasksPerThread = 4;
    const int64_t lines = g.batch * g.y.output, threads = call.threads();
    const int64_t per_thread = lines / threads / (kLeastWindowsPerTask * ring + 1);
    const int64_t tasks = std::min(lines, threads * std::clamp<int64_t>(per_thread, 1, kMostTasksPerThread));

    call.ParallelFor(tasks, [&](int64_t task, int thread) {
      float* rows = memory + thread * room;
      int64_t next = 0;  // the first input row that is not expanded yet
      for (int64_t line = lines * task / tasks; line < lines * (task + 1) / tasks; ++line) {
        const int64_t image = line / g.y.output, row = line % g.y.output;
        next = std::max<int64_t>(row == 0 ? 0 : next, g.y.origin(row));
        for (; next < std::min(g.y.input, g.y.origin(row) + g.y.span()); ++next) {
          Product expand{{images.x + (image * g.y.input + next) * g.x.input * narrow, narrow},
                         expansion_,
                         rows + next % ring * width,
                         groups_};
          expand.bias = FloatsOrNull(first_bias);
          expand.activation = input_activation_;
          MultiplyHere(expand, blocking_, g.x.input);
        }
        runs.Row(thread, row, 0, g.x.output, rows, ring, images.y + line * g.x.output * groups_);
      }
    });
  }

 private:
  Shape kernel_;
  float* taps_ = nullptr;
  Panels expansion_;
};

}  // namespace

void AddExpandedConvKernels(KernelList& list, const KernelEntry& conv) {
  list.Add<ExpandedConv>("ChannelsLastExpandedConv").Domain(kDomain).Dtypes({kFloat}).TunedLike(conv);
}

}  // namespace onnx_light_cpu
