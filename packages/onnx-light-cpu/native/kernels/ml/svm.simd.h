// The inner loop of support vector machines.
#pragma once

#include <onnx_light_cpu/simd/target.h>

namespace onnx_light_cpu {

constexpr int64_t kVectorsPerPanel = 32;

struct SupportVectorsTable {
  // Gives the dot products of one sample with the vectors of `count` panels, or its squared distances from
  // them. A panel holds kVectorsPerPanel values for each feature.
  void (*compare)(const double* sample, int64_t features, const float* panels, int64_t count, bool distances,
                  double* y);
};

OL_SIMD_TABLE(SupportVectorsTable, SupportVectors)

}  // namespace onnx_light_cpu
