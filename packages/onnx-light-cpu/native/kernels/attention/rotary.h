// Rotary position embedding from tables with a row for each position.
#pragma once

#include "kernels/attention/heads.h"

namespace onnx_light_cpu {

struct Rotation {
  const float *cos, *sin;
  int64_t rows, columns;  // of the tables
  int64_t pairs;          // of features that turn, at most `columns`; the others are copied
  bool interleaved;
  // The row of token t of sequence b is positions[b * batch_step + t * token_step]; without `positions`, that
  // index.
  const int64_t* positions = nullptr;
  int64_t batch_step = 0, token_step = 0;

  // For tables of `rank` axes, whose last are the columns.
  static Rotation From(KernelCall& call, const Tensor& cos, const Tensor& sin, int rank, bool interleaved);
  // The ids, or the rows themselves, have a shape that broadcasts to [batch, position] of `x`.
  void Index(const int64_t* ids, const Shape& shape, const HeadView& x);
  void IndexFrom(KernelCall& call, int64_t first, const HeadView& x);
  // `y` has the shape of `x`, and may be its memory.
  void Apply(KernelCall& call, const HeadView& x, const HeadView& y) const;
};

void AddRotaryKernels(KernelList& list);

}  // namespace onnx_light_cpu
