// NumPy arrays as values and back. Everything here needs the GIL.
//
// The headers of this folder are parts of module.cpp: pybind11 is slow to compile, so it is compiled once.
#pragma once

#include <pybind11/numpy.h>

#include "../runtime/value.h"
#include "gil.h"

namespace onnx_light::python {

using namespace internal;
using core::runtime::Fail;
using core::runtime::Require;
using Npy = py::detail::npy_api;

static_assert(sizeof(Py_intptr_t) == sizeof(int64_t), "onnx-light needs a 64-bit Python");

inline PyObject* numpy_dtypes[64] = {};  // by ONNX number; never freed

inline void SetDtypes(const py::dict& table) {
  for (const auto item : table) numpy_dtypes[item.first.cast<size_t>() % 64] = item.second.inc_ref().ptr();
}

// Messages may quote a model's bytes, or be cut in the middle of a character.
inline py::str Text(const std::string& text) {
  return py::reinterpret_steal<py::str>(
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace"));
}

// The ONNX type of a plain, dense and aligned array in native byte order; 0 for anything else.
inline int32_t NativeDtype(py::handle object) {
  if (Py_TYPE(object.ptr()) != Npy::get().PyArray_Type_) return 0;
  const auto* array = py::detail::array_proxy(object.ptr());
  constexpr int kDense = Npy::NPY_ARRAY_C_CONTIGUOUS_ | Npy::NPY_ARRAY_ALIGNED_;
  if ((array->flags & kDense) != kDense) return 0;
  for (int32_t code = 1; code < 64; ++code) {
    if (numpy_dtypes[code] == array->descr) return code;
  }
  for (int32_t code = 1; code < 64; ++code) {  // an equal dtype may be another object, as after unpickling
    if (numpy_dtypes[code] && Npy::get().PyArray_EquivTypes_(numpy_dtypes[code], array->descr)) return code;
  }
  return 0;
}

inline void ReleaseObject(void* object) {
  const WithGil gil;
  SleepIfExiting([&] { Py_DECREF(static_cast<PyObject*>(object)); });
}

// Shares the memory of an array that has a NativeDtype. Any other object becomes an opaque value.
inline ValueRef ToValue(py::handle object) {
  const int32_t dtype = NativeDtype(object);
  const auto* array = py::detail::array_proxy(object.ptr());
  ValueRef value = dtype ? NewForeign(dtype, array->nd, reinterpret_cast<const int64_t*>(array->dimensions),
                                      array->data, object.ptr(), ReleaseObject)
                         : NewForeign(0, 0, nullptr, nullptr, object.ptr(), ReleaseObject);
  object.inc_ref();
  return value;
}

inline py::object NewArray(const Value& value, void* data, int flags) {
  PyObject* dtype = numpy_dtypes[value.dtype];
  Require(dtype != nullptr, "ONNX element type ", value.dtype, " has no NumPy form");
  Py_INCREF(dtype);
  auto* shape = reinterpret_cast<Py_intptr_t*>(const_cast<int64_t*>(value.shape));
  PyObject* array = Npy::get().PyArray_NewFromDescr_(Npy::get().PyArray_Type_, dtype, value.rank, shape,
                                                     nullptr, data, flags, nullptr);
  if (!array) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(array);
}

// An array over a dense tensor's memory, which lives until the array dies.
inline py::object Lend(const Value& value, bool writeable) {
  py::object array = NewArray(value, value.data, writeable ? Npy::NPY_ARRAY_WRITEABLE_ : 0);
  PyObject* owner = PyCapsule_New(const_cast<Value*>(&value), nullptr, [](PyObject* capsule) {
    Release(static_cast<const Value*>(PyCapsule_GetPointer(capsule, nullptr)));
  });
  if (!owner) throw py::error_already_set();
  Retain(&value);
  if (Npy::get().PyArray_SetBaseObject_(array.ptr(), owner) != 0) throw py::error_already_set();
  return array;
}

// For kernels and observers: read-only, without a copy unless it is strided. None for null.
inline py::object Peek(const std::shared_ptr<BufferPool>& pool, const Value* value) {
  if (!value) return py::none();
  auto* foreign = static_cast<PyObject*>(value->release_foreign == ReleaseObject ? value->foreign : nullptr);
  if (value->opaque() ||
      (foreign && !(py::detail::array_proxy(foreign)->flags & Npy::NPY_ARRAY_WRITEABLE_))) {
    return py::reinterpret_borrow<py::object>(foreign);
  }
  return Lend(value->strides ? *DenseCopy(pool, *value) : *value, false);
}

// For the caller: an array that nothing else can reach.
inline py::object Surrender(const std::shared_ptr<BufferPool>& pool, const Value& value) {
  const size_t bytes = value.bytes();
  if (bytes <= 4096 && !value.strides) {  // cheaper than a capsule
    py::object array = NewArray(value, nullptr, 0);
    if (bytes) std::memcpy(py::detail::array_proxy(array.ptr())->data, value.data, bytes);
    return array;
  }
  // A small view must not keep a large buffer alive.
  const bool lend = value.exclusive() && !value.strides && value.root().bytes() <= 2 * bytes;
  const ValueRef result = lend ? ValueRef(Retain(&value)) : DenseCopy(pool, value);
  Value& root = const_cast<Value&>(result->root());
  if (root.pool) root.pool->Refund(std::exchange(root.block.charged, 0));  // results are not the session's
  return Lend(*result, true);
}

// A tensor that stays inside the runtime between runs, where kernels may grow it in place.
struct StateTensor {
  explicit StateTensor(const Value& tensor) : value(AsState(tensor)) {}
  explicit StateTensor(py::handle array) {
    Require(NativeDtype(array) != 0, "state must be a dense array of numbers");
    value = AsState(*DenseCopy(std::make_shared<BufferPool>(), *ToValue(array)));
  }
  py::tuple Dimensions() const {
    py::tuple shape(value->rank);
    for (int i = 0; i < value->rank; ++i) shape[i] = value->shape[i];
    return shape;
  }
  py::object Copy() const { return Lend(*DenseCopy(std::make_shared<BufferPool>(), *value), true); }

  ValueRef value;
};

}  // namespace onnx_light::python
