// String tensors, which are NumPy arrays of Python strings. Everything here needs the GIL.
#pragma once

#include <algorithm>
#include <cstring>
#include <vector>

#include "arrays.h"

namespace onnx_light::python {

using Sizes = std::vector<int64_t>;

inline Sizes SizesOf(const py::array& array) { return {array.shape(), array.shape() + array.ndim()}; }

inline std::string SizesText(const Sizes& sizes) { return py::str(ShapeTuple(sizes.data(), sizes.size())); }

inline py::handle ObjectDtype() {
  static PyObject* const dtype = py::dtype("O").release().ptr();
  return dtype;
}

// Returns a dense array whose elements are yet to be written. In an array of objects they are null.
inline py::array EmptyArray(py::handle dtype, const Sizes& sizes) {
  auto* shape = reinterpret_cast<Py_intptr_t*>(const_cast<int64_t*>(sizes.data()));
  PyObject* array =
      Npy::get().PyArray_NewFromDescr_(Npy::get().PyArray_Type_, dtype.inc_ref().ptr(),
                                       static_cast<int>(sizes.size()), shape, nullptr, nullptr, 0, nullptr);
  if (!array) throw py::error_already_set();
  return py::reinterpret_steal<py::array>(array);
}

inline py::array FloatZeros(const Sizes& sizes) {
  py::array array = EmptyArray(numpy_dtypes[core::runtime::kFloat], sizes);
  std::fill_n(static_cast<float*>(array.mutable_data()), array.size(), 0.0f);
  return array;
}

// Returns the value as a dense and aligned array, which is a copy only if it must be.
inline py::array DenseArray(py::handle value) {
  if (!py::isinstance<py::array>(value)) throw py::value_error("expected a tensor");
  py::array array = py::array::ensure(value, Npy::NPY_ARRAY_C_CONTIGUOUS_ | Npy::NPY_ARRAY_ALIGNED_);
  if (!array) throw std::bad_alloc();
  return array;
}

inline bool HoldsObjects(const py::array& array) { return array.dtype().kind() == 'O'; }

// A string tensor that a kernel reads.
class Strings {
 public:
  explicit Strings(py::handle value) : array_(DenseArray(value)) {
    if (!HoldsObjects(array_))
      throw py::value_error("expected strings, got " + std::string(py::str(array_.dtype())));
  }

  int64_t size() const { return array_.size(); }
  Sizes sizes() const { return SizesOf(array_); }

  PyObject* operator[](int64_t i) const {
    PyObject* item = static_cast<PyObject* const*>(array_.data())[i];
    if (!item || !PyUnicode_Check(item)) throw py::value_error("a string tensor holds another object");
    return item;
  }

 private:
  py::array array_;
};

// Fills a new string tensor from its first element on.
class StringWriter {
 public:
  explicit StringWriter(const Sizes& sizes)
      : array_(EmptyArray(ObjectDtype(), sizes)), next_(static_cast<PyObject**>(array_.mutable_data())) {}

  void Append(py::handle item) { Py_XDECREF(std::exchange(*next_++, item.inc_ref().ptr())); }
  const py::array& array() const { return array_; }

 private:
  py::array array_;
  PyObject** next_;
};

// Returns the integer that a dictionary has for this key, or -1.
inline int64_t PositionIn(const py::dict& positions, PyObject* key) {
  PyObject* found = PyDict_GetItemWithError(positions.ptr(), key);
  const int64_t position = found ? PyLong_AsLongLong(found) : -1;
  if (position == -1 && PyErr_Occurred()) throw py::error_already_set();
  return position;
}

// Returns one element of an array of fixed-width text, or null if it is not valid Unicode.
inline py::object FixedWidthText(const Py_UCS4* characters, int64_t width) {
  constexpr Py_UCS4 kLastCodePoint = 0x10FFFF;
  while (width > 0 && characters[width - 1] == 0) --width;
  if (width > 0 && *std::max_element(characters, characters + width) > kLastCodePoint) return {};
  PyObject* text = PyUnicode_FromKindAndData(PyUnicode_4BYTE_KIND, characters, width);
  if (!text) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(text);
}

// Returns a feed as a read-only string tensor of the runtime's own. It returns null unless the feed is a
// plain array of fixed-width text, or one of objects that are all of type str.
inline py::object ImportStrings(py::handle feed) {
  if (Py_TYPE(feed.ptr()) != Npy::get().PyArray_Type_) return {};
  const py::dtype dtype = py::reinterpret_borrow<py::array>(feed).dtype();
  const bool is_fixed_width = dtype.kind() == 'U' && dtype.byteorder() == '=';
  if (!is_fixed_width && dtype.kind() != 'O') return {};
  const py::array array = DenseArray(feed);
  const int64_t count = array.size(), width = array.itemsize() / sizeof(Py_UCS4);
  StringWriter strings(SizesOf(array));
  for (int64_t i = 0; i < count; ++i) {
    const py::object item =
        is_fixed_width ? FixedWidthText(static_cast<const Py_UCS4*>(array.data()) + i * width, width)
                       : py::reinterpret_borrow<py::object>(static_cast<PyObject* const*>(array.data())[i]);
    if (!item || !PyUnicode_CheckExact(item.ptr())) return {};
    strings.Append(item);
  }
  py::detail::array_proxy(strings.array().ptr())->flags &= ~Npy::NPY_ARRAY_WRITEABLE_;
  return strings.array();
}

}  // namespace onnx_light::python
