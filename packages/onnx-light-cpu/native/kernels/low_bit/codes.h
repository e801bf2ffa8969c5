// What the operators on weights of 4 or 8 bits share.
#pragma once

#include "kernels/kernels.h"

namespace onnx_light_cpu {

void AddGatherBlockQuantized(KernelList& list);

// Returns number `i` of a run of 4- or 8-bit numbers, in which low nibbles come first.
inline uint8_t CodeAt(const uint8_t* codes, int64_t i, int64_t bits) {
  return bits == 8 ? codes[i] : codes[i / 2] >> i % 2 * 4 & 15;
}

// Returns the number of an input's elements, or -1 if it is not a constant of that type.
inline int64_t ConstantSize(const KernelContext& context, size_t input, DataType dtype) {
  if (!context.is_constant(input) || context.input_dtype(input) != dtype) return -1;
  int64_t size = 1;
  for (int axis = 0; axis < context.input_rank(input); ++axis) size *= context.input_dim(input, axis);
  return size;
}

}  // namespace onnx_light_cpu
