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

// NumPy's dtypes, indexed by ONNX's numbers. They are never freed.
inline PyObject* numpy_dtypes[kDtypeCount] = {};

inline PyObject* set_other_dtypes = nullptr;

// `set_others` calls this again for the types that NumPy lacks, whose module is slow to import.
inline void SetDtypes(const py::dict& table, const py::object& set_others) {
  for (const auto item : table)
    numpy_dtypes[item.first.cast<size_t>() % kDtypeCount] = item.second.inc_ref().ptr();
  set_other_dtypes = set_others.inc_ref().ptr();
}

inline PyObject* NumpyDtype(int32_t code) {
  if (!numpy_dtypes[code] && set_other_dtypes) py::handle{set_other_dtypes}();
  Require(numpy_dtypes[code] != nullptr, "ONNX element type ", code, " has no NumPy form");
  return numpy_dtypes[code];
}

// Messages may quote a model's bytes, or be cut in the middle of a character.
inline py::str Text(const std::string& text) {
  return py::reinterpret_steal<py::str>(
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace"));
}

inline py::tuple ShapeTuple(const int64_t* sizes, size_t rank) {
  py::tuple shape(rank);
  for (size_t i = 0; i < rank; ++i) shape[i] = sizes[i];
  return shape;
}

// Returns the ONNX type of a plain, dense and aligned array in native byte order, and 0 for anything else.
inline int32_t NativeDtype(py::handle object) {
  if (Py_TYPE(object.ptr()) != Npy::get().PyArray_Type_) return 0;
  const auto* array = py::detail::array_proxy(object.ptr());
  constexpr int kDense = Npy::NPY_ARRAY_C_CONTIGUOUS_ | Npy::NPY_ARRAY_ALIGNED_;
  if ((array->flags & kDense) != kDense) return 0;
  for (int32_t code = 1; code < kDtypeCount; ++code) {
    if (numpy_dtypes[code] == array->descr) return code;
  }
  for (int32_t code = 1; code < kDtypeCount; ++code) {  // Unpickling makes a new, equal dtype.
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
  PyObject* dtype = NumpyDtype(value.dtype);
  Py_INCREF(dtype);
  auto* shape = reinterpret_cast<Py_intptr_t*>(const_cast<int64_t*>(value.shape));
  PyObject* array = Npy::get().PyArray_NewFromDescr_(Npy::get().PyArray_Type_, dtype, value.rank, shape,
                                                     nullptr, data, flags, nullptr);
  if (!array) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(array);
}

// Returns an array over a dense tensor's memory, which lives until the array dies.
inline py::object WrapAsArray(const Value& value, bool writeable) {
  py::object array = NewArray(value, value.data, writeable ? Npy::NPY_ARRAY_WRITEABLE_ : 0);
  PyObject* owner = PyCapsule_New(const_cast<Value*>(&value), nullptr, [](PyObject* capsule) {
    Release(static_cast<const Value*>(PyCapsule_GetPointer(capsule, nullptr)));
  });
  if (!owner) throw py::error_already_set();
  Retain(&value);
  if (Npy::get().PyArray_SetBaseObject_(array.ptr(), owner) != 0) throw py::error_already_set();
  return array;
}

// Returns a value as kernels and observers see it, or None for null. Only a strided tensor is copied.
inline py::object ReadOnlyView(const std::shared_ptr<BufferPool>& pool, const Value* value) {
  if (!value) return py::none();
  auto* foreign = static_cast<PyObject*>(value->release_foreign == ReleaseObject ? value->foreign : nullptr);
  if (value->opaque() ||
      (foreign && !(py::detail::array_proxy(foreign)->flags & Npy::NPY_ARRAY_WRITEABLE_))) {
    return py::reinterpret_borrow<py::object>(foreign);
  }
  return WrapAsArray(value->strides ? *DenseCopy(pool, *value) : *value, false);
}

// Returns an array for the caller of a run, which nothing else can reach.
inline py::object ToOwnedArray(const std::shared_ptr<BufferPool>& pool, const Value& value) {
  constexpr size_t kMostCopiedBytes = 4096;  // Up to here, a copy costs less than a capsule.
  const size_t bytes = value.bytes();
  if (bytes <= kMostCopiedBytes && !value.strides) {
    py::object array = NewArray(value, nullptr, 0);
    if (bytes) std::memcpy(py::detail::array_proxy(array.ptr())->data, value.data, bytes);
    return array;
  }
  // A small view must not keep a large buffer alive.
  const bool lend = value.exclusive() && !value.strides && value.root().bytes() <= 2 * bytes;
  const ValueRef result = lend ? ValueRef(Retain(&value)) : DenseCopy(pool, value);
  Value& root = const_cast<Value&>(result->root());
  // Results do not count against the session's memory limit.
  if (root.pool) root.pool->Refund(std::exchange(root.block.charged, 0));
  return WrapAsArray(*result, true);
}

// A tensor that stays inside the runtime between runs, where kernels may grow it in place.
struct StateTensor {
  explicit StateTensor(const Value& tensor) : value(AsState(tensor)) {}
  py::tuple Dimensions() const { return ShapeTuple(value->shape, value->rank); }
  StateTensor Shorter(int axis, int64_t length) const {
    return StateTensor(*Shortened(*value, axis, length));
  }
  py::object Copy() const { return WrapAsArray(*DenseCopy(std::make_shared<BufferPool>(), *value), true); }

  ValueRef value;
};

}  // namespace onnx_light::python
