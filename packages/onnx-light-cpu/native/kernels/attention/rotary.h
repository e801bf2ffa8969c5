// Rotary position embedding from tables with a row for each position.
#pragma once

#include "kernels/attention/heads.h"

namespace onnx_light_cpu {

struct Rotation {
  const float *cos, *sin;
  int64_t rows = 0, columns = 0;  // of the tables
  int64_t pairs = 0;              // of features that turn, at most `columns`; the others are copied
  bool interleaved = false;
  // Token t of sequence b has the index b * batch_step + t * token_step. Its row is positions[index], or the
  // index itself if `positions` is null.
  const int64_t* positions = nullptr;
  int64_t batch_step = 0, token_step = 0;

  // Reads tables of `rank` axes, of which the last is the columns.
  static Rotation From(KernelCall& call, const Tensor& cos, const Tensor& sin, int rank, bool interleaved);
  // Sets the positions. `shape` is that of the ids, or without them of the tables' rows, and must broadcast
  // to [batch, position] of `x`.
  void Index(const int64_t* ids, const Shape& shape, const HeadView& x);
  // Sets consecutive positions from `first` on.
  void IndexFrom(KernelCall& call, int64_t first, const HeadView& x);
  // `y` has the shape of `x`, and may be its memory.
  void Apply(KernelCall& call, const HeadView& x, const HeadView& y) const;
};

}  // namespace onnx_light_cpu
