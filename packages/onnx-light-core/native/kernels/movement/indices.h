// What the gathers and the scatters share: reading indices, and checking them against the data.
#pragma once

#include <onnx_light/strided_copy.h>

#include "../builtins.h"

namespace onnx_light::kernels {

// The usual sizes are constants, which the compiler turns into single moves.
inline void CopyBytes(char* to, const char* from, int64_t bytes) {
  if (bytes == 4) {
    std::memcpy(to, from, 4);
  } else if (bytes == 8) {
    std::memcpy(to, from, 8);
  } else if (bytes > 0) {
    std::memcpy(to, from, bytes);
  }
}

// Returns int64 indices as they are, and int32 ones as a widened copy.
inline const int64_t* WideIndices(KernelCall& call, const Tensor& indices) {
  if (indices.dtype() != kInt32) return indices.AsInt64();
  int64_t* wide = call.Scratch<int64_t>(indices.size());
  std::copy_n(indices.As<int32_t>(), indices.size(), wide);
  return wide;
}

// Checks the indices of GatherElements or ScatterElements, and returns the axis counted from the front.
inline int CheckElementIndices(const Shape& data, const Shape& indices, int64_t axis) {
  const int at = NormalizeAxis(axis, data.size());
  Require(indices.size() == data.size(), "indices must have rank ", data.size(), ", got shape ", indices);
  for (int i = 0; i < data.size(); ++i) {
    Require(i == at || indices[i] <= data[i], "indices of shape ", indices, " reach beyond data of shape ",
            data);
  }
  return at;
}

// The slices of `data` that the tuples along the last axis of `indices` name.
class Slices {
 public:
  Slices(KernelCall& call, const Tensor& data, const Tensor& indices, int64_t batch_dims)
      : from_(data.shape()), indices_(WideIndices(call, indices)) {
    const Shape given = indices.shape();
    Require(batch_dims >= 0 && batch_dims < given.size() && given.back() <= from_.size() - batch_dims,
            "indices of shape ", given, " with ", batch_dims, " batch axes do not fit shape ", from_);
    first_ = static_cast<int>(batch_dims);
    last_ = first_ + static_cast<int>(given.back());
    Require(given.Slice(0, first_) == from_.Slice(0, first_), "the first ", first_, " axes of ", from_,
            " and ", given, " must agree");
    shape = given.Slice(0, given.size() - 1);
    count = shape.Product();
    per_batch_ = shape.Product(first_, shape.size());
    shape.append(from_.begin() + last_, from_.end());
    bytes = CheckedProduct(from_.Product(last_, from_.size()), data.element_size());
    if (bytes == 0 && first_ == last_) count = 0;  // There is nothing to copy, and nothing to check.
  }

  // Returns where slice i starts in the data, in bytes.
  int64_t Start(int64_t i) const {
    const int64_t* tuple = indices_ + i * (last_ - first_);
    int64_t slice = first_ ? i / per_batch_ : 0;
    for (int axis = first_; axis < last_; ++axis)
      slice = slice * from_[axis] + NormalizeIndex(*tuple++, from_[axis]);
    return slice * bytes;
  }

  Shape shape;  // This is the shape of all the slices together.
  int64_t count, bytes;

 private:
  Shape from_;
  const int64_t* indices_;
  int first_, last_;  // A tuple indexes axes first_ to last_ - 1.
  int64_t per_batch_;
};

}  // namespace onnx_light::kernels
