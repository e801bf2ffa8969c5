// Makes the native steps of If, Loop and Scan from the plans of their bodies.
#pragma once

#include "../runtime/control_flow.h"
#include "python_plan.h"

namespace onnx_light::python {

// `described` is (plan, its number of inputs, its number of outputs, positions of its captures, labels of its
// steps). The caller keeps the plan alive, in a place where Python's cycle collector sees it.
inline Body BodyOf(const py::tuple& described) {
  Body body;
  body.inputs = described[1].cast<size_t>();
  body.outputs = described[2].cast<size_t>();
  for (const py::handle position : described[3]) body.captured.push_back(position.cast<size_t>());
  std::vector<std::string> labels;
  for (const py::handle label : described[4]) labels.push_back(label.cast<std::string>());
  body.run = [plan = described[0].cast<const PythonPlan*>(), labels](const std::vector<ValueRef>& inputs) {
    return plan->RunAsBody(inputs, labels);
  };
  return body;
}

// `described` starts with the axis, and whether it goes backwards.
inline ScanAxis ScanAxisOf(py::handle described) {
  const auto fields = described.cast<py::tuple>();
  return {fields[0].cast<int64_t>(), fields[1].cast<bool>()};
}

// Each item is (axis, backward, dtype, shape or None).
inline std::vector<ScanOutput> ScanOutputsOf(py::handle items) {
  std::vector<ScanOutput> outputs;
  for (const py::handle item : items) {
    const auto fields = item.cast<py::tuple>();
    ScanOutput output{ScanAxisOf(item), fields[2].cast<int32_t>(), !fields[3].is_none(), {}};
    if (output.knows_rank) {
      for (const py::handle size : fields[3]) output.shape.push_back(size.cast<int64_t>());
    }
    outputs.push_back(std::move(output));
  }
  return outputs;
}

inline void DefineControlFlow(py::module_& m) {
  m.def("if_step", [](size_t inputs, size_t outputs, const py::tuple& then, const py::tuple& otherwise) {
    return IfStep(inputs, outputs, BodyOf(then), BodyOf(otherwise));
  });
  m.def("loop_step", [](size_t inputs, size_t outputs, const py::tuple& body, py::handle scanned) {
    return LoopStep(inputs, outputs, BodyOf(body), ScanOutputsOf(scanned));
  });
  m.def("scan_step",
        [](size_t inputs, size_t outputs, const py::tuple& body, py::handle walked, py::handle scanned) {
          std::vector<ScanAxis> sequences;
          for (const py::handle item : walked) sequences.push_back(ScanAxisOf(item));
          return ScanStep(inputs, outputs, BodyOf(body), std::move(sequences), ScanOutputsOf(scanned));
        });
}

}  // namespace onnx_light::python
