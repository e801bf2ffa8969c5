// For a Python extension whose kernels use the CPU plugin's vector type or its matrix product. Include it in
// ordinary files only, never in a *.simd.cpp file.
#pragma once

#include <onnx_light/python.h>
#include <onnx_light_cpu/api.h>
#include <onnx_light_cpu/simd/target.h>

namespace onnx_light_cpu::sdk {

namespace rt = onnx_light::core::runtime;

inline const OlCpuApi* api = nullptr;  // Each plugin has its own copy.

// Returns false, with a Python error set, if the CPU plugin is missing or too old.
inline bool Import() {
  PyObject* module = PyImport_ImportModule("onnx_light_cpu._cpu");
  PyObject* capsule = module ? PyObject_CallMethod(module, "api", nullptr) : nullptr;
  api = capsule ? static_cast<const OlCpuApi*>(PyCapsule_GetPointer(capsule, OL_CPU_API_CAPSULE)) : nullptr;
  Py_XDECREF(capsule);
  Py_XDECREF(module);
  if (api && api->struct_size < sizeof(OlCpuApi)) {
    PyErr_SetString(PyExc_ImportError, "it was built against a newer onnx-light-cpu; upgrade that");
    api = nullptr;
  }
  return api != nullptr;
}

// The right-hand side of a float product, in the form that the CPU plugin's own products read.
class PackedMatrix {
 public:
  PackedMatrix() = default;

  // Packs a matrix for good, in Pack. With `transposed`, the tensor is [columns, depth].
  static PackedMatrix Keep(rt::KernelCall& call, const rt::Tensor& b, bool transposed = false) {
    return {call, b, transposed, call.Keep<float>(Floats(b, transposed))};
  }
  // Packs a matrix for this call only.
  static PackedMatrix Scratch(rt::KernelCall& call, const rt::Tensor& b, bool transposed = false) {
    return {call, b, transposed, call.Scratch<float>(Floats(b, transposed))};
  }

  int64_t depth() const { return depth_; }
  int64_t columns() const { return columns_; }

  // Computes c = a * this + bias on the session's threads. `a` is [rows, depth], and `bias` may be null.
  void Multiply(rt::KernelCall& call, const float* a, int64_t rows, const float* bias, float* c) const {
    Check(api->multiply(call.get(), a, rows, data_, depth_, columns_, bias, c));
  }

 private:
  PackedMatrix(rt::KernelCall& call, const rt::Tensor& b, bool transposed, float* memory)
      : depth_(b.dim(transposed)), columns_(b.dim(!transposed)), data_(memory) {
    if (call.Restoring()) return;
    const int64_t row_step = transposed ? 1 : columns_, column_step = transposed ? depth_ : 1;
    Check(api->pack(call.get(), b.AsFloat(), depth_, columns_, row_step, column_step, memory));
  }

  static int64_t Floats(const rt::Tensor& b, bool transposed) {
    rt::Require(b.rank() == 2 && b.dense(), "expected a dense matrix, got shape ", b.shape());
    const int64_t multiple = api->column_multiple;
    return rt::CheckedProduct(b.dim(transposed), (b.dim(!transposed) + multiple - 1) / multiple * multiple);
  }

  static void Check(int status) {
    if (status != OL_OK) rt::Fail(rt::Api().last_error());
  }

  int64_t depth_ = 0, columns_ = 0;
  const float* data_ = nullptr;
};

}  // namespace onnx_light_cpu::sdk

// As OL_PYTHON_MODULE, for a module that uses this SDK. Its kernels' implementation is the SIMD level.
#define OL_CPU_PYTHON_MODULE(module, library, add_kernels)                                   \
  onnx_light_cpu::SimdLevel onnx_light_cpu::ActiveLevel() {                                  \
    return static_cast<SimdLevel>(sdk::api->simd_level);                                     \
  }                                                                                          \
  PyMODINIT_FUNC PyInit_##module() {                                                         \
    if (!onnx_light_cpu::sdk::Import()) return nullptr;                                      \
    const char* level = onnx_light_cpu::kLevelNames[onnx_light_cpu::sdk::api->simd_level];   \
    return onnx_light::core::runtime::NewKernelModule(#module, library, level, add_kernels); \
  }
