// Counts the arrays that Python kernels make against a session's memory limit, before they are allocated.
#pragma once

#include <cstdlib>

#include "arrays.h"

namespace onnx_light::python {

// This says why this thread's last array was refused, since NumPy itself only raises MemoryError.
inline thread_local std::string refusal;

// An allocator for NumPy that charges a pool. It starts with NumPy's PyDataMem_Handler, which is spelled out
// here so that building needs no NumPy.
class NumpyAllocator {
 public:
  // Each array holds a reference to the capsule.
  static py::object Capsule(const std::shared_ptr<BufferPool>& pool) {
    return py::capsule(
        new NumpyAllocator(pool), "mem_handler",
        +[](void* self) { delete static_cast<NumpyAllocator*>(self); });
  }

 private:
  static constexpr size_t kHeader = 16;  // It holds the size, which NumPy does not pass to realloc.

  explicit NumpyAllocator(std::shared_ptr<BufferPool> pool) : pool_(std::move(pool)) {}

  static size_t& SizeOf(void* data) { return *reinterpret_cast<size_t*>(static_cast<char*>(data) - kHeader); }

  static void* Allocate(void* self, size_t bytes, bool zeroed) {
    BufferPool& pool = *static_cast<NumpyAllocator*>(self)->pool_;
    try {
      pool.Charge(bytes);
    } catch (const std::exception& error) {
      refusal = error.what();
      return nullptr;
    }
    char* base = static_cast<char*>(zeroed ? std::calloc(kHeader + bytes, 1) : std::malloc(kHeader + bytes));
    if (!base) {
      pool.Refund(bytes);
      return nullptr;
    }
    SizeOf(base + kHeader) = bytes;
    return base + kHeader;
  }

  static void Free(void* self, void* data, size_t) {
    if (!data) return;
    static_cast<NumpyAllocator*>(self)->pool_->Refund(SizeOf(data));
    std::free(&SizeOf(data));
  }

  static void* Resize(void* self, void* data, size_t bytes) {
    void* resized = Allocate(self, bytes, false);
    if (resized && data) {
      std::memcpy(resized, data, std::min(bytes, SizeOf(data)));
      Free(self, data, 0);
    }
    return resized;
  }

  struct Handler {
    char name[127];
    uint8_t version;
    void* context;
    void* (*allocate)(void*, size_t);
    void* (*allocate_zeroed)(void*, size_t, size_t);
    void* (*resize)(void*, void*, size_t);
    void (*free)(void*, void*, size_t);
  };
  [[maybe_unused]] Handler handler_{
      "onnx_light",
      1,
      this,
      [](void* self, size_t bytes) { return Allocate(self, bytes, false); },
      [](void* self, size_t count, size_t size) {
        return size && count > SIZE_MAX / size ? nullptr : Allocate(self, count * size, true);
      },
      Resize,
      Free};
  std::shared_ptr<BufferPool> pool_;
};

inline PyObject* (*set_numpy_allocator)(PyObject*) = nullptr;

inline void ImportNumpyAllocatorApi() {
  constexpr size_t kSetHandler = 304;  // This place in NumPy's function table is part of NumPy's ABI.
  const py::capsule table = py::module_::import("numpy._core.multiarray").attr("_ARRAY_API");
  set_numpy_allocator = reinterpret_cast<PyObject* (*)(PyObject*)>(table.get_pointer<void*>()[kSetHandler]);
}

// While it exists, this thread's new arrays come from the allocator, if one is given.
class UsingAllocator {
 public:
  explicit UsingAllocator(py::handle capsule)
      : outer_(capsule ? set_numpy_allocator(capsule.ptr()) : nullptr) {
    if (capsule && !outer_) throw py::error_already_set();
  }
  UsingAllocator(const UsingAllocator&) = delete;
  ~UsingAllocator() {
    if (!outer_) return;
    Py_XDECREF(set_numpy_allocator(outer_));
    Py_DECREF(outer_);
  }

 private:
  PyObject* outer_;
};

}  // namespace onnx_light::python
