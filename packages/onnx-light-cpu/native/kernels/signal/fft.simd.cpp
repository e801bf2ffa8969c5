#include "kernels/signal/fft.simd.h"

#include <onnx_light_cpu/simd/vec.h>

namespace onnx_light_cpu::OL_TARGET {
namespace {

constexpr int kSignals = kLanes / 2;
typedef double Doubles
    __attribute__((vector_size(kSignals * sizeof(double)), aligned(sizeof(double)), may_alias));

struct Complex {
  Doubles real, imaginary;
};

OL_INLINE Complex LoadAt(const double* x, int64_t i) {
  const Doubles* parts = reinterpret_cast<const Doubles*>(x) + 2 * i;
  return {parts[0], parts[1]};
}

OL_INLINE Complex Rotated(Complex a, const double* root) {
  return {a.real * root[0] - a.imaginary * root[1], a.real * root[1] + a.imaginary * root[0]};
}

void Stage(const double* x, double* y, int64_t length, int64_t radix, int64_t stride, const double* roots) {
  const int64_t gap = length / radix;  // The inputs of one butterfly are this far apart.
  for (int64_t part = 0, parts = gap / stride; part < parts; ++part) {
    for (int64_t k = 0; k < radix; ++k) {
      const double* twiddle = roots + 2 * part * k * stride;
      for (int64_t i = 0; i < stride; ++i) {
        Complex sum = LoadAt(x, part * stride + i);
        for (int64_t t = 1, angle = k; t < radix; ++t, angle += angle + k < radix ? k : k - radix) {
          const Complex term = Rotated(LoadAt(x, part * stride + i + t * gap), roots + 2 * angle * gap);
          sum = {sum.real + term.real, sum.imaginary + term.imaginary};
        }
        const Complex result = Rotated(sum, twiddle);
        Doubles* target = reinterpret_cast<Doubles*>(y) + 2 * ((part * radix + k) * stride + i);
        target[0] = result.real;
        target[1] = result.imaginary;
      }
    }
  }
}

}  // namespace

extern const FftTable kFft = {kSignals, Stage};

}  // namespace onnx_light_cpu::OL_TARGET
