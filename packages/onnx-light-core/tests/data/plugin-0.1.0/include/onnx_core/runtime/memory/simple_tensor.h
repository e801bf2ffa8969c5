#pragma once

#include <onnx_core/runtime/memory/shape.h>

#include <cstring>
#include <utility>

namespace onnx_light::core::runtime {

// ONNX's element types, with its numbers. Those not named here are valid too.
enum DataType : int32_t {
  kUndefined = 0,
  kFloat = 1,
  kUint8 = 2,
  kInt8 = 3,
  kUint16 = 4,
  kInt16 = 5,
  kInt32 = 6,
  kInt64 = 7,
  kString = 8,
  kBool = 9,
  kFloat16 = 10,
  kDouble = 11,
  kUint32 = 12,
  kUint64 = 13,
  kBfloat16 = 16,
};

template <class T>
constexpr DataType DataTypeOf() {
  if constexpr (std::is_same_v<T, float>) {
    return kFloat;
  } else if constexpr (std::is_same_v<T, double>) {
    return kDouble;
  } else if constexpr (std::is_same_v<T, bool>) {
    return kBool;
  } else {
    static_assert(std::is_integral_v<T>, "not an ONNX element type");
    constexpr bool sign = std::is_signed_v<T>;
    return sizeof(T) == 1   ? (sign ? kInt8 : kUint8)
           : sizeof(T) == 2 ? (sign ? kInt16 : kUint16)
           : sizeof(T) == 4 ? (sign ? kInt32 : kUint32)
                            : (sign ? kInt64 : kUint64);
  }
}

// A handle on one of the runtime's tensors; copies share the memory. Those that a KernelCall hands out
// are valid until the kernel returns.
class Tensor {
 public:
  Tensor() = default;
  // Uninitialised.
  Tensor(DataType dtype, const Shape& shape)
      : tensor_(Checked(Api().tensor_create(dtype, shape.size(), shape.begin()))), owned_(true) {}
  static Tensor Borrow(const OlTensor* tensor) {
    Tensor result;
    result.tensor_ = tensor;
    return result;
  }
  // A handle that keeps the tensor alive.
  Tensor Retained() const {
    Tensor result = Borrow(tensor_);
    if ((result.owned_ = tensor_ != nullptr)) Api().tensor_retain(tensor_);
    return result;
  }
  Tensor(const Tensor& other) : tensor_(other.tensor_), owned_(other.owned_) {
    if (owned_) Api().tensor_retain(tensor_);
  }
  Tensor(Tensor&& other) noexcept : tensor_(other.tensor_), owned_(std::exchange(other.owned_, false)) {}
  Tensor& operator=(Tensor other) noexcept {
    std::swap(tensor_, other.tensor_);
    std::swap(owned_, other.owned_);
    return *this;
  }
  ~Tensor() {
    if (owned_) Api().tensor_release(tensor_);
  }

  // `name` is used in error messages.
  template <class T>
  static Tensor From(const std::string& name, const Shape& shape, const std::vector<T>& values) {
    Require(shape.Product() == static_cast<int64_t>(values.size()), "tensor '", name, "' has shape ", shape,
            " but ", values.size(), " values");
    Tensor result(DataTypeOf<T>(), shape);
    T* data = result.As<T>();
    for (const T value : values) *data++ = value;
    return result;
  }
  static Tensor FromFloat(const std::string& name, const Shape& shape, const std::vector<float>& values) {
    return From(name, shape, values);
  }
  static Tensor FromDouble(const std::string& name, const Shape& shape, const std::vector<double>& values) {
    return From(name, shape, values);
  }
  static Tensor FromInt64(const std::string& name, const Shape& shape, const std::vector<int64_t>& values) {
    return From(name, shape, values);
  }

  // False for an omitted input.
  explicit operator bool() const { return tensor_ != nullptr; }
  const OlTensor* get() const { return tensor_; }

  DataType dtype() const { return static_cast<DataType>(Valid().dtype); }
  int rank() const { return Valid().rank; }
  int64_t size() const { return Valid().size; }
  int64_t dim(int64_t axis) const { return Valid().shape[NormalizeAxis(axis, rank())]; }
  Shape shape() const { return Shape(Valid().shape, Valid().shape + rank()); }
  bool dense() const { return Valid().strides == nullptr; }
  Shape strides() const {
    return dense() ? shape().Strides() : Shape(get()->strides, get()->strides + rank());
  }
  size_t element_size() const { return Api().element_size(dtype()); }
  size_t bytes() const { return static_cast<size_t>(size()) * element_size(); }

  // Write only to outputs and to tensors of your own.
  void* data() const { return Valid().data; }
  template <class T>
  T* As() const {
    constexpr int expected = DataTypeOf<std::remove_const_t<T>>();
    Require(dtype() == expected, "expected ONNX element type ", expected, ", got ", Valid().dtype);
    return static_cast<T*>(data());
  }
  float* AsFloat() const { return As<float>(); }
  double* AsDouble() const { return As<double>(); }
  int64_t* AsInt64() const { return As<int64_t>(); }

  // The values of a short int64 or int32 tensor, such as a shape or a list of axes.
  Shape Ints() const {
    if (dtype() != kInt32) return Shape(AsInt64(), AsInt64() + size());
    Shape values;
    for (int64_t i = 0; i < size(); ++i) values.push_back(As<int32_t>()[i]);
    return values;
  }

 private:
  const OlTensor& Valid() const {
    if (!tensor_) Fail("a required tensor is missing");
    return *tensor_;
  }

  const OlTensor* tensor_ = nullptr;
  bool owned_ = false;
};

}  // namespace onnx_light::core::runtime
