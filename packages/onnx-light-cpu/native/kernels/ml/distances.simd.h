// The inner loop of CDist.
#pragma once

#include <onnx_light_cpu/simd/target.h>

namespace onnx_light_cpu {

// A panel holds neighbouring points. It has a row of this many bytes for each coordinate.
constexpr int64_t kDistancePanelBytes = 128;

// The distances of some rows of A from the first `columns` points of a panel.
template <class T>
struct PanelDistances {
  const T *a, *panel;
  int64_t rows, depth, columns;
  bool squared;
  T* y;
  int64_t y_step;
};

struct DistancesTable {
  void (*of_floats)(const PanelDistances<float>& job);
  void (*of_doubles)(const PanelDistances<double>& job);
};

OL_SIMD_TABLE(DistancesTable, Distances)

}  // namespace onnx_light_cpu
