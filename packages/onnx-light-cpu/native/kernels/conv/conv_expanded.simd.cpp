#include "kernels/conv/conv_expanded.simd.h"

#include "gemm/gemm_tile.simd.h"

namespace onnx_light_cpu::OL_TARGET {
namespace {

constexpr int kPixels = kExpandedGroupPixels;
constexpr int kSliceWidth = kPanelWidth < kWidestSlice ? kPanelWidth : kWidestSlice;

// Adds one row of the kernel, which is kAcross wide. A tap goes to all the pixels before the next tap does,
// so that no multiply-add waits for the one just before it.
template <int kAcross, int kStride>
OL_INLINE void AddSliding(const float* x, const float* weights, Vec (&sums)[kPixels]) {
  KeepInRegister(x);
  OL_UNROLL for (int k = 0; k < kAcross; ++k) {
    const Vec factor = Load(weights + k * kPanelWidth);
    OL_UNROLL for (int p = 0; p < kPixels; ++p)
        Accumulate(sums[p], Load(x + (p * kStride + k) * kSliceWidth), factor);
  }
}

OL_INLINE void AddAnyRow(const ExpandedRow& row, const float* x, const float* weights, Vec (&sums)[kPixels]) {
  for (int64_t k = 0; k < row.kernel_columns; ++k, x += row.dilation * kSliceWidth) {
    const Vec factor = Load(weights + k * kPanelWidth);
    OL_UNROLL for (int p = 0; p < kPixels; ++p)
        Accumulate(sums[p], Load(x + p * row.stride * kSliceWidth), factor);
  }
}

OL_INLINE void Activate(const Activation& activation, Vec (&sums)[kPixels]) {
  if (activation.kind == Activation::kClip) {
    OL_UNROLL for (int p = 0; p < kPixels; ++p) sums[p] = Clamp(sums[p], activation.alpha, activation.beta);
  } else if (activation.kind == Activation::kRelu) {
    OL_UNROLL for (int p = 0; p < kPixels; ++p) sums[p] = Greater(Vec{}, sums[p]);
  } else if (activation.kind != Activation::kIdentity) {
    float spilled[kPixels * kLanes];
    OL_UNROLL for (int p = 0; p < kPixels; ++p) Store(spilled + p * kLanes, sums[p]);
    activation.Apply(spilled, spilled, kPixels * kLanes);
    OL_UNROLL for (int p = 0; p < kPixels; ++p) sums[p] = Load(spilled + p * kLanes);
  }
}

// With kAcross and kStride at 0, it takes any kernel.
template <int kAcross, int kStride>
void ConvolveRow(const ExpandedRow& row) {
  const int64_t y_step = row.y_step;
  for (int64_t next = 0; next < row.pixels; next += kPixels) {
    // The last group overlaps the one before it, if there is one.
    const int64_t first = next > 0 ? Least(next, row.pixels - kPixels) : 0;
    float* y = row.y + first * y_step;
    int64_t upcoming = row.upcoming;
    OL_UNROLL for (int p = 0; p < kPixels; ++p, upcoming += y_step) {
      KeepInRegister(upcoming);
      PrefetchForWriting<kSliceWidth>(y, upcoming);
    }
    for (int64_t c = 0; c < row.channels; c += kLanes) {
      Vec sums[kPixels];
      OL_UNROLL for (int p = 0; p < kPixels; ++p) sums[p] = Load(row.bias + c);
      for (int64_t i = 0; i < row.kernel_rows; ++i) {
        const float* x = row.inputs[i] + first * row.stride * kSliceWidth + c;
        const float* weights = row.weights + i * row.kernel_columns * kPanelWidth + c;
        if constexpr (kAcross > 0) {
          AddSliding<kAcross, kStride>(x, weights, sums);
        } else {
          AddAnyRow(row, x, weights, sums);
        }
      }
      Activate(row.activation, sums);
      float* pixel = y + c;
      if (row.pixels >= kPixels && c + kLanes <= row.channels) {
        OL_UNROLL for (int p = 0; p < kPixels; ++p, pixel += y_step) {
          KeepInRegister(pixel);
          Store(pixel, sums[p]);
        }
        continue;
      }
      OL_UNROLL for (int p = 0; p < kPixels; ++p, pixel += y_step) {
        KeepInRegister(pixel);
        if (p < row.pixels) StoreUpTo(pixel, sums[p], row.channels - c);
      }
    }
  }
}

void DepthwiseRow(const ExpandedRow& row) {
  const auto has_form = [&](int64_t across, int64_t stride) OL_LAMBDA {
    return row.kernel_columns == across && row.stride == stride && row.dilation == 1;
  };
  if (has_form(3, 1)) return ConvolveRow<3, 1>(row);
  if (has_form(3, 2)) return ConvolveRow<3, 2>(row);
  if (has_form(5, 1)) return ConvolveRow<5, 1>(row);
  if (has_form(5, 2)) return ConvolveRow<5, 2>(row);
  if (has_form(7, 1)) return ConvolveRow<7, 1>(row);
  ConvolveRow<0, 0>(row);
}

}  // namespace

extern const ExpandedConvTable kExpandedConvLoops = {DepthwiseRow};

}  // namespace onnx_light_cpu::OL_TARGET
