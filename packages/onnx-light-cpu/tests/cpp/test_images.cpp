#include "support.h"
#include "window.h"

using namespace check;

namespace {

Tensor ChannelsLast(const Tensor& x) { return Transposed(x, {0, 2, 3, 1}); }
Tensor ChannelsFirst(const Tensor& x) { return Transposed(x, {0, 3, 1, 2}); }

}  // namespace

TEST(Conv) {
  for (const Window& w : kConvolutions) {
    const Shape shape = w.output(2, w.filters);
    const int64_t pixels = shape[2] * shape[3];
    const Tensor x = Random({2, w.channels, w.height, w.width}), bias = Random({w.filters}),
                 weights = Random(w.weights()), addend = Random(shape);
    Values y = w.Convolved(Read(x), Read(weights));
    for (size_t i = 0; i < y.size(); ++i) y[i] += bias.AsFloat()[i / pixels % w.filters];
    Attributes attributes = w.attributes();
    attributes.push_back({"group", w.groups});
    Close(Run("Conv", {x, weights, bias}, attributes), shape, y, 1e-5, 1e-5);
    Close(Run("Conv", {x, Constant(weights), Constant(bias)}, attributes), shape, y, 1e-4, 2e-4);

    for (size_t i = 0; i < y.size(); ++i) y[i] = Relu(y[i] + addend.AsFloat()[i]);
    attributes.push_back({"activation", "Relu"});
    const Tensor fused =
        Run("ChannelsLastConv", {ChannelsLast(x), Constant(weights), Constant(bias), ChannelsLast(addend)},
            attributes, kCpu);
    Close(ChannelsFirst(fused), shape, y, 1e-4, 2e-4);
  }
}

// The adjoint of a convolution, so the window slides over the output.
TEST(ConvTranspose) {
  for (const Window& w : {Window{5, 3, 9, 13, 3, 2, 1}, {19, 17, 10, 14, 4, 2, 1}, {1, 35, 7, 9, 3, 1, 0}}) {
    const int64_t pixels = w.Size(w.height) * w.Size(w.width), taps = w.kernel * w.kernel;
    const Tensor x = Random({1, w.filters, w.Size(w.height), w.Size(w.width)}),
                 weights = Random({w.filters, w.channels, w.kernel, w.kernel});
    const Shape shape{1, w.channels, w.height, w.width};
    const Values image = Read(x), filter = Read(weights);
    Values y(shape.Product());
    w.ForEachTap([&](int64_t from, int64_t to, int64_t tap) {
      for (int64_t i = 0; i < w.filters * w.channels; ++i) {
        y[i % w.channels * w.height * w.width + to] +=
            image[i / w.channels * pixels + from] * filter[i * taps + tap];
      }
    });
    Close(Run("ConvTranspose", {x, Constant(weights)}, w.attributes()), shape, y, 1e-5, 1e-5);
    const Tensor last =
        Run("ChannelsLastConvTranspose", {ChannelsLast(x), Constant(weights)}, w.attributes(), kCpu);
    Close(ChannelsFirst(last), shape, y, 1e-5, 1e-5);
  }
}

TEST(Pools) {
  for (const Window& w : {Window{1, 0, 5, 7, 2, 2, 0}, {19, 0, 9, 13, 3, 2, 1}, {67, 0, 11, 23, 3, 1, 1}}) {
    const int64_t pixels = w.Size(w.height) * w.Size(w.width), area = w.height * w.width;
    const Shape shape = w.output(1, w.channels);
    const Tensor x = Random({1, w.channels, w.height, w.width});
    const Values image = Read(x);
    Values largest(shape.Product(), -INFINITY), mean(shape.Product()), counts(pixels), global(w.channels);
    w.ForEachTap([&](int64_t to, int64_t from, int64_t) {
      ++counts[to];
      for (int64_t c = 0; c < w.channels; ++c) {
        largest[c * pixels + to] = std::fmax(largest[c * pixels + to], image[c * area + from]);
        mean[c * pixels + to] += image[c * area + from];
      }
    });
    for (size_t i = 0; i < mean.size(); ++i) mean[i] /= counts[i % pixels];
    for (size_t i = 0; i < image.size(); ++i) global[i / area] += image[i] / area;
    const auto both = [&](const std::string& name, const Attributes& attributes, const Shape& result,
                          const Values& y) {
      Close(Run(name, {x}, attributes), result, y, 0, 5e-7);
      Close(ChannelsFirst(Run("ChannelsLast" + name, {ChannelsLast(x)}, attributes, kCpu)), result, y, 0,
            5e-7);
    };
    both("MaxPool", w.attributes(), shape, largest);
    both("AveragePool", w.attributes(), shape, mean);
    both("GlobalAveragePool", {}, {1, w.channels, 1, 1}, global);
  }
}
