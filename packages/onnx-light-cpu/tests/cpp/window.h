// A square window that slides over images with their channels first.
#pragma once

#include "support.h"

namespace check {

inline Tensor ChannelsLast(const Tensor& x) { return Transposed(x, {0, 2, 3, 1}); }
inline Tensor ChannelsFirst(const Tensor& x) { return Transposed(x, {0, 3, 1, 2}); }

struct Window {
  int64_t channels, filters, height, width, kernel, stride, pad, dilation = 1, groups = 1;

  int64_t Size(int64_t input) const { return (input + 2 * pad - (kernel - 1) * dilation - 1) / stride + 1; }
  Shape output(int64_t batch, int64_t planes) const { return {batch, planes, Size(height), Size(width)}; }
  Shape weights() const { return {filters, channels / groups, kernel, kernel}; }
  Attributes attributes() const {
    return {{"kernel_shape", {kernel, kernel}},
            {"strides", {stride, stride}},
            {"dilations", {dilation, dilation}},
            {"pads", {pad, pad, pad, pad}}};
  }
  // Calls visit(output pixel, input pixel, tap) wherever a tap meets the image.
  void ForEachTap(const std::function<void(int64_t, int64_t, int64_t)>& visit) const {
    for (int64_t at = 0; at < Size(height) * Size(width); ++at) {
      for (int64_t tap = 0; tap < kernel * kernel; ++tap) {
        const int64_t row = at / Size(width) * stride + tap / kernel * dilation - pad,
                      column = at % Size(width) * stride + tap % kernel * dilation - pad;
        if (row >= 0 && row < height && column >= 0 && column < width) visit(at, row * width + column, tap);
      }
    }
  }

  Values Convolved(const Values& images, const Values& weights) const {
    const int64_t depth = channels / groups, pixels = Size(height) * Size(width), area = height * width;
    const int64_t planes = images.size() / (channels * area) * filters;
    Values y(planes * pixels);
    ForEachTap([&](int64_t to, int64_t from, int64_t tap) {
      for (int64_t plane = 0; plane < planes; ++plane) {
        const int64_t f = plane % filters,
                      first = plane / filters * channels + f / (filters / groups) * depth;
        for (int64_t c = 0; c < depth; ++c) {
          y[plane * pixels + to] +=
              images[(first + c) * area + from] * weights[(f * depth + c) * kernel * kernel + tap];
        }
      }
    });
    return y;
  }
};

// Direct, pointwise, Winograd, grouped, depthwise, in narrow groups, and depthwise with long rows.
constexpr Window kConvolutions[] = {
    {3, 19, 11, 13, 3, 2, 1},        {5, 7, 9, 7, 3, 1, 2, 2},        {3, 8, 9, 15, 7, 2, 3},
    {35, 67, 5, 7, 1, 1, 0},         {17, 19, 13, 15, 3, 1, 1},       {32, 16, 14, 11, 3, 1, 0},
    {6, 9, 7, 5, 3, 1, 1, 1, 3},     {35, 35, 9, 13, 3, 1, 1, 1, 35}, {19, 19, 11, 9, 5, 2, 2, 1, 19},
    {72, 72, 7, 19, 3, 2, 1, 1, 72}, {6, 6, 5, 17, 3, 1, 1, 1, 3},    {20, 20, 5, 19, 3, 2, 1, 1, 5},
    {24, 24, 4, 13, 3, 1, 1, 1, 3},  {32, 32, 4, 7, 3, 1, 1, 1, 2},   {99, 99, 7, 17, 7, 1, 3, 1, 99},
    {19, 19, 5, 19, 5, 2, 2, 1, 19}};

}  // namespace check
