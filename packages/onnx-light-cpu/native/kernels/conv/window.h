// The geometry of convolutions and pools over up to three spatial axes. A missing axis has a size of 1.
#pragma once

#include <algorithm>

#include "gemm/threading.h"
#include "kernels/conv/window_run.h"
#include "kernels/kernels.h"
#include "simd/activation.h"

namespace onnx_light_cpu {

// ONNX's operators are channels-first (NCHW). The ones that fusions make are channels-last (NHWC).
enum class Layout { kChannelsFirst, kChannelsLast };

// A factory for KernelList::Add, which gives the kernel's constructor further arguments.
template <class Kernel, auto... kArguments>
KernelBase* MakeKernel(const KernelContext& context) {
  return new Kernel(context, kArguments...);
}

// One spatial axis. `before` and `after` are its padding, and `at` is always the position of an output.
struct Axis {
  int64_t input = 1, output = 1, kernel = 1, stride = 1, dilation = 1, before = 0, after = 0;

  int64_t span() const { return (kernel - 1) * dilation + 1; }
  int64_t padded() const { return before + input + after; }
  // Returns where tap 0 of an output's window lies in the input. That is negative in the padding.
  int64_t origin(int64_t at) const { return at * stride - before; }
  // The taps from first_tap to last_tap - 1 of an output's window fall inside the input.
  int64_t first_tap(int64_t at) const { return origin(at) < 0 ? CeilDiv(-origin(at), dilation) : 0; }
  int64_t last_tap(int64_t at) const {
    const int64_t room = input - origin(at);
    if (room >= span()) return kernel;
    return room > 0 ? CeilDiv(room, dilation) : 0;
  }
  // Returns how many outputs from this one on, but at most `most`, have the same taps inside the input.
  int64_t run_length(int64_t at, int64_t most) const {
    const int64_t slack = input - span() - origin(at);
    if (origin(at) < 0 || slack < 0) return 1;
    return std::min({slack / stride + 1, output - at, most});
  }
};

// A batch of images, and where its windows lie.
struct Geometry {
  int spatial;  // 1, 2 or 3
  bool channels_last;
  int64_t batch, channels;
  Axis y, x, z = {};  // In a tensor, z comes before the others.

  // Returns spatial axis i, in the tensor's order.
  Axis& axis(int i) { return i + 1 == spatial ? x : i + 2 == spatial ? y : z; }
  int64_t input_pixels() const { return z.input * y.input * x.input; }
  int64_t output_pixels() const { return z.output * y.output * x.output; }
  int64_t taps() const { return z.kernel * y.kernel * x.kernel; }
  bool padded() const { return z.padded() != z.input || y.padded() != y.input || x.padded() != x.input; }
  Shape OutputShape(int64_t output_channels) const;
};

// The attributes that convolutions and pools share.
class Window {
 public:
  // Declines unless `spatial` lies between 1 and `most_spatial`. The attributes' names start with `prefix`.
  Window(const KernelContext& context, int spatial, Layout layout, int most_spatial = 2,
         const std::string& prefix = "");
  static Window OfPool(const KernelContext& context, Layout layout, int most_spatial = 2);

  // Both take one size of `kernel` for each spatial axis. Only Slide works out the output's sizes.
  Geometry Describe(const Shape& input, const Shape& kernel) const;
  Geometry Slide(const Shape& input, const Shape& kernel) const;

  bool channels_last() const { return channels_last_; }
  const Shape& kernel_shape() const { return kernel_shape_; }
  bool explicit_pads() const { return mode_ == "NOTSET" || mode_ == "VALID"; }
  // Says whether an odd padding that auto_pad works out has its larger part before the image.
  bool pads_more_before() const { return mode_ != "SAME_UPPER"; }
  // Says whether every stride and dilation is 1.
  bool plain() const;

 private:
  int spatial_;
  bool channels_last_, pool_ = false, ceil_mode_ = false;
  std::string mode_;
  Shape kernel_shape_, strides_, dilations_, pads_;
};

// Presents a kernel's input and output as channels-last, through scratch memory if they are not.
class ChannelsLast {
 public:
  ChannelsLast(KernelCall& call, const Geometry& geometry, int64_t output_channels, int reuse = -1);
  // Call this once `y` is computed.
  void Finish() const;

  const float* x;
  float* y;
  bool empty;  // whether the output has no elements

 private:
  KernelCall& call_;
  int64_t batch_, pixels_, channels_;
  float* result_;
};

// Finds the runs of output pixels whose windows have the same taps inside the image, and calls
// body(run, taps, row, column) for each. taps[t] is the position of run.offsets[t] in the kernel, times the
// channels. In a volume, the rows of all planes are numbered through.
class WindowRuns {
 public:
  template <class Body>
  WindowRuns(KernelCall& call, const Geometry& geometry, const Body& body)
      : WindowRuns(call, geometry, &body,
                   [](const void* self, const WindowRun& run, const int64_t* taps, int64_t row,
                      int64_t column) { (*static_cast<const Body*>(self))(run, taps, row, column); }) {}

  // Goes through all images, on all threads.
  void All(const float* x, float* y) const;

 private:
  using Invoke = void (*)(const void* body, const WindowRun& run, const int64_t* taps, int64_t row,
                          int64_t column);
  WindowRuns(KernelCall& call, const Geometry& geometry, const void* body, Invoke invoke);

  // Goes through the columns `begin` to `end` - 1 of one output row, which starts at `y`. `x` is its image.
  void Row(int thread, int64_t row, int64_t begin, int64_t end, const float* x, float* y) const;

  KernelCall& call_;
  const Geometry& geometry_;
  const void* body_;
  Invoke invoke_;
  int64_t most_taps_, room_;
  int64_t* lists_;
};

template <class Body>
void ForEachWindowRun(KernelCall& call, const Geometry& geometry, const float* x, float* y,
                      const Body& body) {
  WindowRuns(call, geometry, body).All(x, y);
}

// Where the taps of a window lie in a padded channels-last image, counted from its first one. If the
// convolution `is_dense`, and so reads all channels, the neighbouring taps of a row make one segment.
struct TapSegments {
  TapSegments(KernelCall& call, const Geometry& geometry, bool is_dense);

  int64_t count;
  int64_t* offsets;
};

// Returns a copy of channels-last images inside a border of zeros, with an activation applied on the way.
const float* PadImages(KernelCall& call, const Geometry& geometry, const float* x,
                       const Activation& activation);

}  // namespace onnx_light_cpu
