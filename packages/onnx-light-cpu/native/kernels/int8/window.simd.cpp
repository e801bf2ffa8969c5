#include "kernels/int8/window.simd.h"

#include "simd/int8_vec.h"

namespace onnx_light_cpu::OL_TARGET {
namespace {

// kPixels pixels share each vector of weights.
template <int kPixels, int kVectors>
OL_INLINE void DepthwiseTile(const Int8Window& w, int64_t pixel, int64_t channel, const uint32_t* weights,
                             const int32_t* start, int32_t* result) {
  UVec sums[kPixels][kVectors];
  OL_UNROLL for (int v = 0; v < kVectors; ++v) {
    OL_UNROLL for (int p = 0; p < kPixels; ++p) sums[p][v] = Read<UVec>(start + channel + v * kLanes);
  }
  weights += channel;
  for (int64_t t = 0; t < w.tap_count; ++t, weights += w.channels) {
    const uint8_t* x = w.taps[t] + pixel * w.x_step + channel;
    OL_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Shorts factors = Read<Shorts>(weights + v * kLanes);
      OL_UNROLL for (int p = 0; p < kPixels; ++p) sums[p][v] +=
          PairProducts((Shorts)(Widen(x + p * w.x_step + v * kLanes) ^ w.flip), factors);
    }
  }
  OL_UNROLL for (int p = 0; p < kPixels; ++p) {
    OL_UNROLL for (int v = 0; v < kVectors; ++v)
        Write(result + (pixel + p) * w.channels + channel + v * kLanes, sums[p][v]);
  }
}

template <int kPixels>
OL_INLINE void DepthwisePixels(const Int8Window& w, int64_t pixel, const uint32_t* weights,
                               const int32_t* start, int32_t* sums) {
  int64_t c = 0;
  for (; c + 4 * kLanes <= w.channels; c += 4 * kLanes)
    DepthwiseTile<kPixels, 4>(w, pixel, c, weights, start, sums);
  for (; c < w.channels; c += kLanes)
    DepthwiseTile<kPixels, 1>(w, pixel, Least(c, w.channels - kLanes), weights, start, sums);
}

void Depthwise(const Int8Window& window, const uint32_t* weights, const int32_t* start, int32_t* sums) {
  const Int8Window w = window;
  if (w.channels < kLanes) {
    for (int64_t pixel = 0; pixel < w.pixels; ++pixel) {
      for (int64_t c = 0; c < w.channels; ++c) {
        auto sum = static_cast<uint32_t>(start[c]);
        for (int64_t t = 0; t < w.tap_count; ++t)
          sum +=
              (w.taps[t][pixel * w.x_step + c] ^ w.flip) * static_cast<int16_t>(weights[t * w.channels + c]);
        *sums++ = static_cast<int32_t>(sum);
      }
    }
    return;
  }
  int64_t pixel = 0;
  for (; pixel + 2 <= w.pixels; pixel += 2) DepthwisePixels<2>(w, pixel, weights, start, sums);
  if (pixel < w.pixels) DepthwisePixels<1>(w, pixel, weights, start, sums);
}

template <int kSize = 4 * kLanes>
void Maximum(const Int8Window& window, uint8_t* y) {
  if constexpr (kSize > 1) {
    // Below 16 bytes there is no vector instruction, so it goes byte by byte.
    if (window.channels < kSize) return Maximum<kSize >= 32 ? kSize / 2 : 1>(window, y);
  }
  typedef uint8_t Piece __attribute__((vector_size(kSize)));
  const Int8Window w = window;
  for (int64_t pixel = 0; pixel < w.pixels; ++pixel, y += w.channels) {
    for (int64_t next = 0; next < w.channels; next += kSize) {
      const int64_t c = Least(next, w.channels - kSize);
      Piece best{}, piece;
      for (int64_t t = 0; t < w.tap_count; ++t) {
        __builtin_memcpy(&piece, w.taps[t] + pixel * w.x_step + c, kSize);
        piece ^= w.flip;
        best = piece > best ? piece : best;
      }
      best ^= w.flip;
      __builtin_memcpy(y + c, &best, kSize);
    }
  }
}

}  // namespace

extern const Int8WindowTable kInt8WindowLoops = {Depthwise, Maximum<>};

}  // namespace onnx_light_cpu::OL_TARGET
