#include "kernels/ml/svm.simd.h"

#include <onnx_light_cpu/simd/vec.h>

namespace onnx_light_cpu::OL_TARGET {
namespace {

constexpr int kDoubles = kLanes / 2;
typedef double Doubles __attribute__((vector_size(8 * kDoubles), aligned(8)));

OL_INLINE Doubles Widened(const float* from) {
#if defined(OL_AVX2)
  return _mm256_cvtps_pd(_mm_loadu_ps(from));  // GCC would convert the two halves apart.
#else
  typedef float Floats __attribute__((vector_size(4 * kDoubles), aligned(4)));
  return __builtin_convertvector(*reinterpret_cast<const Floats*>(from), Doubles);
#endif
}

template <bool kDistances>
void ComparePanel(const double* sample, int64_t features, const float* panel, double* y) {
  constexpr int kSums = kVectorsPerPanel / kDoubles < 8 ? kVectorsPerPanel / kDoubles : 8;
  for (int first = 0; first < kVectorsPerPanel; first += kSums * kDoubles) {
    Doubles sums[kSums] = {};
    for (int64_t k = 0; k < features; ++k) {
      OL_UNROLL for (int i = 0; i < kSums; ++i) {
        const Doubles vector = Widened(panel + k * kVectorsPerPanel + first + i * kDoubles);
        sums[i] += kDistances ? (vector - sample[k]) * (vector - sample[k]) : vector * sample[k];
      }
    }
    auto* results = reinterpret_cast<Doubles*>(y + first);
    OL_UNROLL for (int i = 0; i < kSums; ++i) results[i] = sums[i];
  }
}

void Compare(const double* sample, int64_t features, const float* panels, int64_t count, bool distances,
             double* y) {
  for (int64_t i = 0; i < count; ++i) {
    (distances ? ComparePanel<true> : ComparePanel<false>)(sample, features,
                                                           panels + i * features * kVectorsPerPanel,
                                                           y + i * kVectorsPerPanel);
  }
}

}  // namespace

extern const SupportVectorsTable kSupportVectors = {Compare};

}  // namespace onnx_light_cpu::OL_TARGET
