#include "kernels/conv/window.h"

#include "kernels/movement/transpose.h"

namespace onnx_light_cpu {
namespace {

constexpr int64_t kLargest = int64_t{1} << 24;  // of any attribute, so that their products fit
// A piece of an output row has about this many floats, and a multiple of the pixels that the loops group.
constexpr int64_t kPieceFloats = 8192, kGroupPixels = 5, kLeastPiecePixels = 4 * kGroupPixels;

Shape ReadSizes(const KernelContext& context, const std::string& name, int count, int64_t least) {
  const Shape sizes = context.Ints(name.c_str());
  DeclineUnless(sizes.empty() || sizes.size() == count, "an attribute does not have one value for each axis");
  for (const int64_t size : sizes)
    DeclineUnless(size >= least && size <= kLargest, "an attribute is out of range");
  return sizes.empty() ? Shape::Filled(count, least) : sizes;
}

}  // namespace

Shape Geometry::OutputShape(int64_t output_channels) const {
  Shape shape{batch};
  if (!channels_last) shape.push_back(output_channels);
  if (spatial == 3) shape.push_back(z.output);
  if (spatial >= 2) shape.push_back(y.output);
  shape.push_back(x.output);
  if (channels_last) shape.push_back(output_channels);
  return shape;
}

Window::Window(const KernelContext& context, int spatial, Layout layout, int most_spatial,
               const std::string& prefix)
    : spatial_(spatial),
      channels_last_(layout == Layout::kChannelsLast),
      mode_(context.String((prefix + "auto_pad").c_str(), "NOTSET")) {
  if (mode_.empty()) mode_ = "NOTSET";
  DeclineUnless(spatial >= 1 && spatial <= most_spatial, "it does not take this number of spatial axes");
  DeclineUnless(explicit_pads() || mode_ == "SAME_UPPER" || mode_ == "SAME_LOWER", "auto_pad is unknown");
  const std::string kernel_name = prefix + "kernel_shape";
  if (context.Has(kernel_name.c_str())) kernel_shape_ = ReadSizes(context, kernel_name, spatial, 1);
  strides_ = ReadSizes(context, prefix + "strides", spatial, 1);
  dilations_ = ReadSizes(context, prefix + "dilations", spatial, 1);
  pads_ = ReadSizes(context, prefix + "pads", 2 * spatial, 0);
  DeclineUnless(mode_ == "NOTSET" || pads_ == Shape::Filled(2 * spatial, 0), "auto_pad comes with pads");
}

Window Window::OfPool(const KernelContext& context, Layout layout, int most_spatial) {
  Window window(context, static_cast<int>(context.Ints("kernel_shape").size()), layout, most_spatial);
  window.pool_ = true;
  window.ceil_mode_ = context.Int("ceil_mode", 0) != 0;
  DeclineUnless(window.mode_ == "NOTSET" || !window.ceil_mode_, "auto_pad comes with ceil_mode");
  context.Has("storage_order");  // it concerns only MaxPool's indices, which no kernel here gives
  DeclineUnless(context.num_outputs() == 1, "it gives no indices");
  return window;
}

bool Window::plain() const { return strides_ == Shape::Filled(spatial_, 1) && dilations_ == strides_; }

Geometry Window::Describe(const Shape& input, const Shape& kernel) const {
  Require(input.size() == spatial_ + 2 && kernel.size() == spatial_, "expected an input of rank ",
          spatial_ + 2, ", got ", input);
  Require(kernel_shape_.empty() || kernel_shape_ == kernel, "kernel_shape ", kernel_shape_,
          " differs from the weights' ", kernel);
  Geometry geometry{spatial_, channels_last_, input[0], channels_last_ ? input.back() : input[1], {}, {}};
  for (int i = 0; i < spatial_; ++i) {
    Require(kernel[i] >= 1 && kernel[i] <= kLargest, "the kernel ", kernel, " is empty or too large");
    Axis& axis = geometry.axis(i);
    axis.input = input[i + (channels_last_ ? 1 : 2)];
    axis.kernel = kernel[i];
    axis.stride = strides_[i];
    axis.dilation = dilations_[i];
    axis.before = pads_[i];
    axis.after = pads_[spatial_ + i];
  }
  return geometry;
}

Geometry Window::Slide(const Shape& input, const Shape& kernel) const {
  Geometry geometry = Describe(input, kernel);
  for (Axis* axis : {&geometry.z, &geometry.y, &geometry.x}) {
    if (!explicit_pads()) {
      axis->output = CeilDiv(axis->input, axis->stride);
      const int64_t total =
          std::max<int64_t>(0, (axis->output - 1) * axis->stride + axis->span() - axis->input);
      axis->before = (total + (mode_ == "SAME_LOWER")) / 2;
      axis->after = total - axis->before;
      continue;
    }
    const int64_t room = axis->padded() - axis->span();
    if (room >= 0) {
      axis->output = (ceil_mode_ ? CeilDiv(room, axis->stride) : room / axis->stride) + 1;
    } else if (pool_) {  // as in onnxruntime, a window may overhang the input by less than a stride
      axis->output = room / axis->stride + 1;
    } else {
      axis->output = room >= -axis->stride ? 0 : -1;
    }
    Require(axis->output >= 0, "the window ", kernel, " is larger than the padded input ", input);
    // A last window may not start in the padding.
    if (ceil_mode_ && axis->output > 0 && axis->origin(axis->output - 1) >= axis->input) --axis->output;
  }
  return geometry;
}

ChannelsLast::ChannelsLast(KernelCall& call, const Geometry& geometry, int64_t output_channels, int reuse)
    : x(call.Input(0).AsFloat()), call_(call), batch_(geometry.batch), channels_(output_channels) {
  const Tensor output = call.Output(0, kFloat, geometry.OutputShape(output_channels), reuse);
  y = result_ = output.AsFloat();
  pixels_ = geometry.output_pixels();
  empty = output.size() == 0;
  if (geometry.channels_last || empty) return;
  if (geometry.channels > 1 && geometry.input_pixels() > 1) {
    float* moved = call.Scratch<float>(call.Input(0).size());
    TransposeMatrices(call, x, moved, batch_, geometry.channels, geometry.input_pixels());
    x = moved;
  }
  if (channels_ > 1 && pixels_ > 1) y = call.Scratch<float>(output.size());
}

void ChannelsLast::Finish() const {
  if (y != result_) TransposeMatrices(call_, y, result_, batch_, pixels_, channels_);
}

WindowRuns::WindowRuns(KernelCall& call, const Geometry& g, const void* body, Invoke invoke)
    : call_(call),
      geometry_(g),
      body_(body),
      invoke_(invoke),
      most_taps_(std::min(g.z.kernel, g.z.input) * std::min(g.y.kernel, g.y.input) *
                 std::min(g.x.kernel, g.x.input)),
      room_(RoundUp(2 * most_taps_ + 1, 16)),
      lists_(call.Scratch<int64_t>(CheckedProduct(room_, call.threads()))) {}

void WindowRuns::All(const float* x, float* y) const {
  const Geometry& g = geometry_;
  const int64_t piece = std::max(kLeastPiecePixels, kPieceFloats / g.channels / kGroupPixels * kGroupPixels);
  const int64_t pieces = CeilDiv(g.x.output, piece);
  const int64_t rows = g.z.output * g.y.output, count = g.batch * rows * pieces;
  const double work =
      static_cast<double>(g.batch * g.output_pixels() * g.channels) * static_cast<double>(most_taps_ + 1);
  const int64_t tasks = work < kOperationsWorthThreads ? 1 : std::min<int64_t>(count, 4 * call_.threads());
  call_.ParallelFor(tasks, [&](int64_t task, int thread) {
    for (int64_t item = count * task / tasks; item < count * (task + 1) / tasks; ++item) {
      const int64_t line = item / pieces, begin = item % pieces * piece;
      Row(thread, line % rows, begin, std::min(g.x.output, begin + piece),
          x + line / rows * g.input_pixels() * g.channels, y + line * g.x.output * g.channels);
    }
  });
}

void WindowRuns::Row(int thread, int64_t row, int64_t begin, int64_t end, const float* x, float* y) const {
  const Geometry& g = geometry_;
  int64_t *offsets = lists_ + thread * room_, *taps = offsets + most_taps_;
  const int64_t plane = g.spatial == 3 ? row / g.y.output : 0, line = row - plane * g.y.output;
  const int64_t front = g.z.first_tap(plane), back = g.z.last_tap(plane);
  const int64_t top = g.y.first_tap(line), bottom = g.y.last_tap(line);
  for (int64_t column = begin, pixels; column < end; column += pixels) {
    pixels = g.x.run_length(column, end - column);
    const int64_t left = g.x.first_tap(column), right = g.x.last_tap(column);
    int64_t found = 0;
    for (int64_t h = front; h < back; ++h) {
      for (int64_t i = top; i < bottom; ++i) {
        const int64_t source_row =
            (g.z.origin(plane) + h * g.z.dilation) * g.y.input + g.y.origin(line) + i * g.y.dilation;
        const int64_t start = source_row * g.x.input + g.x.origin(column);
        for (int64_t j = left; j < right; ++j, ++found) {
          offsets[found] = (start + j * g.x.dilation) * g.channels;
          taps[found] = ((h * g.y.kernel + i) * g.x.kernel + j) * g.channels;
        }
      }
    }
    invoke_(body_, {pixels, g.channels, x, g.x.stride * g.channels, found, offsets, y + column * g.channels},
            taps, row, column);
  }
}

TapSegments::TapSegments(KernelCall& call, const Geometry& g, bool is_dense) {
  const int64_t across = is_dense && g.x.dilation == 1 ? 1 : g.x.kernel;
  count = g.z.kernel * g.y.kernel * across;
  offsets = call.Scratch<int64_t>(count);
  for (int64_t s = 0; s < count; ++s) {
    const int64_t plane = s / across / g.y.kernel * g.z.dilation;
    const int64_t row = plane * g.y.padded() + s / across % g.y.kernel * g.y.dilation;
    offsets[s] = (row * g.x.padded() + s % across * g.x.dilation) * g.channels;
  }
}

const float* PadImages(KernelCall& call, const Geometry& g, const float* x, const Activation& activation) {
  const int64_t lines = Shape{g.batch, g.z.padded(), g.y.padded()}.Product(),
                width = CheckedProduct(g.x.padded(), g.channels);
  float* padded = call.Scratch<float>(CheckedProduct(lines, width));
  const int64_t left = g.x.before * g.channels, right = left + g.x.input * g.channels;
  call.ParallelRanges(lines * width, kElementsPerTask, [&](int64_t begin, int64_t end) {
    for (int64_t line = begin / width; line * width < end; ++line) {
      const int64_t first = std::max<int64_t>(0, begin - line * width),
                    last = std::min(width, end - line * width);
      const int64_t row = line % g.y.padded() - g.y.before;
      const int64_t image = line / g.y.padded() / g.z.padded();
      const int64_t plane = line / g.y.padded() - image * g.z.padded() - g.z.before;
      const bool inside = row >= 0 && row < g.y.input && plane >= 0 && plane < g.z.input;
      const int64_t from = inside ? std::clamp(left, first, last) : last,
                    to = inside ? std::clamp(right, first, last) : last;
      float* target = padded + line * width;
      std::fill(target + first, target + from, 0.0f);
      if (from < to) {
        const float* source =
            x + ((image * g.z.input + plane) * g.y.input + row) * (right - left) + (from - left);
        activation.Apply(source, target + from, to - from);
      }
      std::fill(target + to, target + last, 0.0f);
    }
  });
  return padded;
}

}  // namespace onnx_light_cpu
