// The extension module onnx_light_cpu._cpu.
#include <onnx_light/python.h>
#include <pybind11/pybind11.h>

#include "kernels/kernels.h"
#include "simd/target.h"

namespace py = pybind11;

PYBIND11_MODULE(_cpu, m) {
  m.def("simd_level", [] { return static_cast<int>(onnx_light_cpu::ActiveLevel()); });
  m.def("has_bfloat16", &onnx_light_cpu::HasBfloat16);
  m.def("kernels", [] {
    PyObject* capsule = onnx_light::core::runtime::ExportKernels(onnx_light_cpu::Kernels());
    if (!capsule) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(capsule);
  });
}
