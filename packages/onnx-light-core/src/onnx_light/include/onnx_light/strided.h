// Walks and copies over strided memory, for kernels that move or broadcast data.
#pragma once

#include <onnx_core/runtime/kernels/kernel_call.h>

namespace onnx_light::core::runtime {

// Drops dimensions of 1 and merges neighbours that every operand steps through evenly. At least one stays.
inline void Coalesce(Shape& shape, Shape* strides, int operands) {
  int kept = 0;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    bool merges = kept > 0;
    for (int k = 0; merges && k < operands; ++k)
      merges = strides[k][kept - 1] == strides[k][axis] * shape[axis];
    const int to = merges ? kept - 1 : kept++;
    shape[to] = merges ? shape[to] * shape[axis] : shape[axis];
    for (int k = 0; k < operands; ++k) strides[k][to] = strides[k][axis];
  }
  shape = kept ? shape.Slice(0, kept) : Shape{1};
  for (int k = 0; k < operands; ++k) strides[k] = kept ? strides[k].Slice(0, kept) : Shape{0};
}

// Returns the offset of the element that is number `index` in row-major order over the first `rank`
// dimensions.
inline int64_t OffsetOf(int64_t index, const Shape& shape, const Shape& strides, int rank) {
  int64_t offset = 0;
  for (int axis = rank - 1; axis > 0; --axis) {
    offset += index % shape[axis] * strides[axis];
    index /= shape[axis];
  }
  return rank > 0 ? offset + index * strides[0] : 0;
}

// Calls row(offsets) for rows begin to end - 1, a row being the last dimension of a shape without zeros.
template <int kOperands, class Row>
void ForEachRow(const Shape& shape, const Shape* strides, int64_t begin, int64_t end, const Row& row) {
  const int outer = shape.size() - 1;
  Shape index = Shape::Filled(outer, 0);
  int64_t offsets[kOperands] = {}, rest = begin;
  for (int axis = outer - 1; axis >= 0 && rest > 0; --axis) {
    index[axis] = rest % shape[axis];
    rest /= shape[axis];
    for (int k = 0; k < kOperands; ++k) offsets[k] += index[axis] * strides[k][axis];
  }
  for (int64_t at = begin; at < end; ++at) {
    row(offsets);
    for (int axis = outer - 1; axis >= 0; --axis) {
      // The index counts like an odometer: an axis advances, or goes back to 0 and carries.
      const int64_t step = ++index[axis] < shape[axis] ? 1 : 1 - shape[axis];
      for (int k = 0; k < kOperands; ++k) offsets[k] += step * strides[k][axis];
      if (step == 1) break;
      index[axis] = 0;
    }
  }
}

// Calls run(offsets, first, count) for elements begin to end - 1, in runs that each lie within one row.
template <int kOperands, class Run>
void ForEachRun(const Shape& shape, const Shape* strides, int64_t begin, int64_t end, const Run& run) {
  const int64_t width = shape.back();
  int64_t column = begin % width;
  ForEachRow<kOperands>(shape, strides, begin / width, (end + width - 1) / width, [&](const int64_t* row) {
    const int64_t count = width - column < end - begin ? width - column : end - begin;
    int64_t offsets[kOperands];
    for (int k = 0; k < kOperands; ++k) offsets[k] = row[k] + column * strides[k].back();
    run(offsets, begin, count);
    begin += count;
    column = 0;
  });
}

// Calls visit(T{}) with a trivial type of `bytes` bytes, for kernels that only move elements.
template <class Visit>
void WithElementOfSize(size_t bytes, const Visit& visit) {
  struct Wide {
    uint64_t low, high;
  };
  switch (bytes) {
    case 1:
      return visit(uint8_t{});
    case 2:
      return visit(uint16_t{});
    case 4:
      return visit(uint32_t{});
    case 8:
      return visit(uint64_t{});
    case 16:
      return visit(Wide{});
  }
  Fail("elements of ", bytes, " bytes are not supported");
}

}  // namespace onnx_light::core::runtime
