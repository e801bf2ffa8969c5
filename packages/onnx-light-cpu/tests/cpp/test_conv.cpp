#include "support.h"
#include "window.h"

using namespace check;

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

// Multiples of 8 channels have a loop of their own. The filters make panels of every width.
TEST(ShallowPointwiseConv) {
  for (const int64_t channels : {8, 12, 24, 128}) {
    for (const int64_t filters : {24, 80, 96, 112}) {
      const Window w{channels, filters, 7, 11, 1, 1, 0};
      const Tensor x = Random({2, channels, w.height, w.width}), weights = Random(w.weights());
      Values y = w.Convolved(Read(x), Read(weights));
      for (double& value : y) value = Relu(value);
      const Tensor found =
          Run("ChannelsLastConv", {ChannelsLast(x), Constant(weights)}, {{"activation", "Relu"}}, kCpu);
      Close(ChannelsFirst(found), w.output(2, filters), y, 1e-5, 1e-5);
    }
  }
}

TEST(ExpandedConvEqualsItsTwoConvolutions) {
  for (const int64_t size : {5, 31}) {
    for (const int64_t stride : {1, 2}) {
      const Tensor x = Random({1, size, size, 5}), wide = Random({70, 5, 1, 1}), taps = Random({70, 1, 3, 3});
      Attributes attributes{{"group", 70}, {"strides", {stride, stride}}, {"pads", {1, 1, 1, 1}}};
      const Tensor between = Run("ChannelsLastConv", {x, Constant(wide)}, {{"activation", "Relu"}}, kCpu);
      const Tensor y = Run("ChannelsLastConv", {between, Constant(taps)}, attributes, kCpu);
      attributes.push_back({"input_activation", "Relu"});
      Close(Run("ChannelsLastExpandedConv", {x, Constant(taps), {}, {}, Constant(wide)}, attributes, kCpu),
            y.shape(), Read(y), 1e-5, 1e-5);
    }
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
