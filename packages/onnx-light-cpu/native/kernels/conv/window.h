// The geometry of convolutions and pools over one or two spatial axes. One axis counts as a height of 1.
#pragma once

#include "kernels/conv/conv.simd.h"
#include "kernels/kernels.h"

namespace onnx_light_cpu {

struct Axis {
  int64_t input = 1, output = 1, kernel = 1, stride = 1, dilation = 1, before = 0, after = 0;

  int64_t span() const { return (kernel - 1) * dilation + 1; }
  int64_t padded() const { return before + input + after; }
  // Where tap 0 of an output's window lies in the input; it may be negative.
  int64_t origin(int64_t at) const { return at * stride - before; }
  // The taps first to last - 1 of an output's window that fall inside the input.
  int64_t first_tap(int64_t at) const { return origin(at) < 0 ? CeilDiv(-origin(at), dilation) : 0; }
  int64_t last_tap(int64_t at) const {
    const int64_t room = input - origin(at);
    return room >= span() ? kernel : room > 0 ? CeilDiv(room, dilation) : 0;
  }
};

// A batch of images, and where its windows lie.
struct Geometry {
  int spatial;  // 1 or 2
  bool channels_last;
  int64_t batch, channels;
  Axis y, x;

  int64_t input_pixels() const { return y.input * x.input; }
  int64_t output_pixels() const { return y.output * x.output; }
  Shape OutputShape(int64_t output_channels) const;
};

// The attributes that all these operators share. Those of our own domain are channels-last.
class Window {
 public:
  // Declines unless `spatial` is 1 or 2.
  Window(const KernelContext& context, int spatial, bool ceil_mode = false);

  // Without the outputs' sizes; `kernel` has one size for each spatial axis.
  Geometry Describe(const Shape& input, const Shape& kernel) const;
  Geometry Slide(const Shape& input, const Shape& kernel) const;

  bool channels_last() const { return channels_last_; }
  const Shape& kernel_shape() const { return kernel_shape_; }
  bool explicit_pads() const { return mode_ == "NOTSET" || mode_ == "VALID"; }
  // Whether every stride and dilation is 1.
  bool plain() const;

 private:
  int spatial_;
  bool channels_last_, ceil_mode_;
  std::string mode_;
  Shape kernel_shape_, strides_, dilations_, pads_;
};

// A kernel's input and output as channels-last, through scratch memory if they are not.
class ChannelsLast {
 public:
  ChannelsLast(KernelCall& call, const Geometry& geometry, int64_t output_channels, int reuse = -1);
  // To be called once the output is computed.
  void Finish() const;

  const float* x;
  float* y;
  bool empty;  // the output is

 private:
  KernelCall& call_;
  int64_t batch_, pixels_, channels_;
  float* result_;
};

// Finds the runs of output pixels whose windows have the same taps inside the image, and calls
// body(run, taps, row, column) for each. taps[t] is the position of run.offsets[t] in the kernel, times the
// channels.
class WindowRuns {
 public:
  template <class Body>
  WindowRuns(KernelCall& call, const Geometry& geometry, const Body& body)
      : WindowRuns(call, geometry, &body,
                   [](const void* self, const WindowRun& run, const int64_t* taps, int64_t row,
                      int64_t column) { (*static_cast<const Body*>(self))(run, taps, row, column); }) {}

  // Of all images, on all threads.
  void All(const float* x, float* y) const;
  // Of the columns `begin` to `end` - 1 of one output row, which starts at `y`. `x` holds `ring` rows of the
  // input: row i at i modulo that.
  void Row(int thread, int64_t row, int64_t begin, int64_t end, const float* x, int64_t ring, float* y) const;

 private:
  using Invoke = void (*)(const void* body, const WindowRun& run, const int64_t* taps, int64_t row,
                          int64_t column);
  WindowRuns(KernelCall& call, const Geometry& geometry, const void* body, Invoke invoke);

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

// A copy of channels-last images inside a border of zeros, with an activation applied on the way.
const float* PadImages(KernelCall& call, const Geometry& geometry, const float* x,
                       const Activation& activation);

}  // namespace onnx_light_cpu
