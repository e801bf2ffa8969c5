#pragma once

#include <onnx_light/api.h>

#include <initializer_list>
#include <limits>
#include <vector>

namespace onnx_light::core::runtime {

// The product of two sizes, or an Error if one is negative or the product overflows.
inline int64_t CheckedProduct(int64_t a, int64_t b) {
  const bool small = (static_cast<uint64_t>(a | b) >> 31) == 0;
  if (!small && (a < 0 || b < 0 || (b != 0 && a > std::numeric_limits<int64_t>::max() / b))) {
    Fail("sizes ", a, " and ", b, " are negative or too large");
  }
  return a * b;
}

// A list of at most OL_MAX_RANK integers that never allocates.
class Shape {
 public:
  Shape() { dims_[0] = 0; }  // the rest stays uninitialised: shapes are made in every step
  Shape(const int64_t* first, const int64_t* last) { append(first, last); }
  Shape(std::initializer_list<int64_t> dims) : Shape(dims.begin(), dims.end()) {}
  Shape(const std::vector<int64_t>& dims) : Shape(dims.data(), dims.data() + dims.size()) {}
  Shape(const Shape& other) { *this = other; }
  Shape& operator=(const Shape& other) {
    size_ = other.size_;
    for (int i = 0; i < size_; ++i) dims_[i] = other.dims_[i];
    return *this;
  }
  static Shape Filled(int rank, int64_t value) {
    Shape shape;
    while (shape.size_ < rank) shape.push_back(value);
    return shape;
  }

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  int64_t& operator[](int i) { return dims_[i]; }
  int64_t operator[](int i) const { return dims_[i]; }
  int64_t& back() { return dims_[size_ - 1]; }
  int64_t back() const { return dims_[size_ - 1]; }
  const int64_t* begin() const { return dims_; }
  const int64_t* end() const { return dims_ + size_; }
  void pop_back() { --size_; }
  void push_back(int64_t dim) {
    if (size_ == OL_MAX_RANK) Fail("native kernels take at most ", OL_MAX_RANK, " dimensions");
    dims_[size_++] = dim;
  }
  void append(const int64_t* first, const int64_t* last) {
    while (first != last) push_back(*first++);
  }
  Shape Slice(int first, int last) const { return Shape(dims_ + first, dims_ + last); }

  // Of dimensions first to last - 1.
  int64_t Product(int first, int last) const {
    int64_t product = 1;
    for (int i = first; i < last; ++i) product = CheckedProduct(product, dims_[i]);
    return product;
  }
  int64_t Product() const { return Product(0, size_); }

  // Of a dense row-major tensor of this shape, in elements.
  Shape Strides() const {
    Shape strides = Filled(size_, 1);
    for (int i = size_ - 1; i > 0; --i) strides[i - 1] = CheckedProduct(strides[i], dims_[i]);
    return strides;
  }

  bool operator==(const Shape& other) const {
    bool same = size_ == other.size_;
    for (int i = 0; same && i < size_; ++i) same = dims_[i] == other.dims_[i];
    return same;
  }
  bool operator!=(const Shape& other) const { return !(*this == other); }

  std::string ToString() const {
    std::string text = "[";
    for (int i = 0; i < size_; ++i) text += (i ? ", " : "") + std::to_string(dims_[i]);
    return text + "]";
  }

 private:
  int size_ = 0;
  int64_t dims_[OL_MAX_RANK];
};

// An axis counted from the front; negative ones count from the back.
inline int NormalizeAxis(int64_t axis, int rank) {
  Require(axis >= -rank && axis < rank, "axis ", axis, " is out of range for rank ", rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

// The shape that NumPy's broadcasting gives.
inline Shape Broadcast(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (int i = 0; i < shorter.size(); ++i) {
    int64_t& dim = result[result.size() - shorter.size() + i];
    if (dim == 1) dim = shorter[i];
    Require(shorter[i] == 1 || shorter[i] == dim, "shapes ", a, " and ", b, " do not broadcast");
  }
  return result;
}

// The strides that read a tensor as if it had the shape `target`: 0 where it repeats.
inline Shape BroadcastStrides(const Shape& shape, const Shape& strides, const Shape& target) {
  const int offset = target.size() - shape.size();
  Shape result = Shape::Filled(target.size(), 0);
  for (int i = 0; i < shape.size(); ++i) {
    Require(offset >= 0 && (shape[i] == 1 || shape[i] == target[offset + i]), "shape ", shape,
            " does not broadcast to ", target);
    if (shape[i] != 1) result[offset + i] = strides[i];
  }
  return result;
}
inline Shape BroadcastStrides(const Shape& shape, const Shape& target) {
  return BroadcastStrides(shape, shape.Strides(), target);
}

}  // namespace onnx_light::core::runtime
