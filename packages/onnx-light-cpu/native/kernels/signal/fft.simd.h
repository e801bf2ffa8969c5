// The fast Fourier transform of as many signals at once as a vector holds doubles. In float, the rounding
// of a strong frequency would show in the weak ones.
#pragma once

#include <onnx_light_cpu/simd/target.h>

namespace onnx_light_cpu {

struct FftTable {
  int lanes;
  // One stage of Stockham's algorithm, which needs no reordering at the end. It splits each transform into
  // `radix` shorter ones, and `stride` is the product of the earlier stages' radices. `x` and `y` are
  // [length, real and imaginary part, lane]. `roots` has both parts of exp(-2 pi i k / length) for each k.
  void (*stage)(const double* x, double* y, int64_t length, int64_t radix, int64_t stride,
                const double* roots);
};

OL_SIMD_TABLE(FftTable, Fft)

}  // namespace onnx_light_cpu
