#include "support.h"
#include "window.h"

using namespace check;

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
