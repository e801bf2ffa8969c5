// The extension module onnx_light_cpu._cpu.
#include <onnx_light/python.h>
#include <pybind11/pybind11.h>

#include <onnx_light_cpu/simd/target.h>
#include "gemm/lent_api.h"
#include "kernels/elementwise/program.h"
#include "kernels/kernels.h"

namespace py = pybind11;

namespace {

// Describes the table of element-wise operations for the fusions.
py::dict DescribeOperations() {
  using onnx_light_cpu::Operation;
  const auto& table = onnx_light_cpu::Operations();
  py::dict operations;
  for (const Operation* operation = table.first; operation != table.last; ++operation) {
    py::dict attributes;
    for (const Operation::Attribute& attribute : operation->attributes) {
      if (attribute.name) attributes[attribute.name] = attribute.default_value;
    }
    operations[operation->name] =
        py::dict(py::arg("inputs") = operation->arity, py::arg("attributes") = attributes,
                 py::arg("standard") = operation->role != Operation::kInternal);
  }
  return operations;
}

py::object ExportedKernels() {
  PyObject* capsule = onnx_light::core::runtime::ExportKernels(onnx_light_cpu::Kernels());
  if (!capsule) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(capsule);
}

}  // namespace

PYBIND11_MODULE(_cpu, m, py::mod_gil_not_used()) {
  m.attr("MAX_CHAIN_INPUTS") = onnx_light_cpu::Program::kMaxInputs;
  m.attr("MAX_CHAIN_OPERATIONS") = onnx_light_cpu::Program::kMaxInstructions;
  m.def("operations", &DescribeOperations);
  m.def("simd_level", [] { return static_cast<int>(onnx_light_cpu::ActiveLevel()); });
  m.def("has_bfloat16", &onnx_light_cpu::HasBfloat16);
  m.def("kernels", &ExportedKernels);
  m.def("api", [] {
    ExportedKernels();  // That connects this library to the runtime.
    return py::capsule(&onnx_light_cpu::LentApi(), OL_CPU_API_CAPSULE);
  });
}
