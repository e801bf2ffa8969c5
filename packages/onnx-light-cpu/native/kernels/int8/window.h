// Windows over 8-bit channels-last images.
#pragma once

#include <algorithm>

#include "kernels/conv/window.h"
#include "kernels/int8/operands.h"
#include "kernels/int8/window.simd.h"

namespace onnx_light_cpu {

// Transposes `count` dense matrices of rows x columns, on all threads.
template <class T>
void TransposeEach(KernelCall& call, const T* from, T* to, int64_t count, int64_t rows, int64_t columns) {
  constexpr int64_t kBand = 64;
  const int64_t bands = CeilDiv(columns, kBand);
  call.ParallelRanges(count * bands, GrainFor(rows * kBand / 2), [=](int64_t begin, int64_t end) {
    for (int64_t band = begin; band < end; ++band) {
      const int64_t start = band / bands * rows * columns, first = band % bands * kBand;
      const int64_t width = std::min(kBand, columns - first);
      const T* source = from + start + first;
      T* target = to + start + first * rows;
      for (int64_t i = 0, height = rows, step = columns; i < height; ++i) {
        for (int64_t j = 0; j < width; ++j) target[j * height + i] = source[i * step + j];
      }
    }
  });
}

// Returns the first input as channels-last, through scratch memory if it is not.
inline const uint8_t* ChannelsLastBytes(KernelCall& call, const Geometry& g) {
  const uint8_t* x = BytesOf(call.Input(0));
  if (g.channels_last) return x;
  uint8_t* moved = call.Scratch<uint8_t>(call.Input(0).size());
  TransposeEach(call, x, moved, g.batch, g.channels, g.input_pixels());
  return moved;
}

// A run's 32-bit sums must stay in the first-level cache. The depthwise loop takes pixels in pairs.
inline int64_t MostWindowPixels(const Geometry& g) {
  constexpr int64_t kMostSums = 4096;
  return std::max<int64_t>(2, kMostSums / g.channels / 2 * 2);
}

constexpr int kSkipPadding = -1;

// Calls body(window, pixel, thread) on all threads, for runs of output pixels from `pixel` on. Taps outside
// the image read the byte `padding`, or are left out if that is kSkipPadding.
template <class Body>
void ForEachInt8Window(KernelCall& call, const Geometry& g, const uint8_t* x, uint8_t flip, int padding,
                       const Body& body) {
  const int64_t most_taps = padding == kSkipPadding
                                ? std::min(g.y.kernel, g.y.input) * std::min(g.x.kernel, g.x.input)
                                : g.y.kernel * g.x.kernel;
  const int64_t most = MostWindowPixels(g), room = RoundUp(most_taps + 1, 8), lines = g.batch * g.y.output;
  const uint8_t** lists = call.Scratch<const uint8_t*>(CheckedProduct(room, call.threads()));
  const int64_t border_bytes =
      padding == kSkipPadding ? 0 : (std::min(g.x.input, most * g.x.stride) + 1) * g.channels;
  uint8_t* border = call.Scratch<uint8_t>(border_bytes);
  std::fill_n(border, border_bytes, static_cast<uint8_t>(padding));
  const double work =
      static_cast<double>(lines * g.x.output * g.channels) * static_cast<double>(most_taps + 1);
  const int64_t tasks = work < kOperationsWorthThreads ? 1 : std::min<int64_t>(lines, 4 * call.threads());

  call.ParallelFor(tasks, [&](int64_t task, int thread) {
    const uint8_t** taps = lists + thread * room;
    for (int64_t line = lines * task / tasks; line < lines * (task + 1) / tasks; ++line) {
      const int64_t row = line % g.y.output, top = g.y.first_tap(row), bottom = g.y.last_tap(row);
      const int64_t origin = line / g.y.output * g.y.input + g.y.origin(row);
      for (int64_t column = 0, pixels; column < g.x.output; column += pixels) {
        pixels = g.x.run_length(column, most);
        const int64_t left = g.x.first_tap(column), right = g.x.last_tap(column);
        int64_t found = padding == kSkipPadding ? 0 : most_taps;
        std::fill_n(taps, found, border);
        for (int64_t i = top; i < bottom; ++i) {
          for (int64_t j = left; j < right; ++j) {
            taps[padding == kSkipPadding ? found++ : i * g.x.kernel + j] =
                x + ((origin + i * g.y.dilation) * g.x.input + g.x.origin(column) + j * g.x.dilation) *
                        g.channels;
          }
        }
        body(Int8Window{pixels, g.channels, g.x.stride * g.channels, found, taps, flip},
             line * g.x.output + column, thread);
      }
    }
  });
}

}  // namespace onnx_light_cpu
