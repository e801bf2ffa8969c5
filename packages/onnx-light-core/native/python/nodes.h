// Python's graph nodes, described for native kernels.
#pragma once

#include "../runtime/prepared.h"
#include "arrays.h"

namespace onnx_light::python {

// Looking an attribute up by a C string makes and hashes a Python one each time. These are never freed.
struct AttributeNames {
  static py::handle Of(const char* name) { return PyUnicode_InternFromString(name); }
  py::handle dtype = Of("dtype"), shape = Of("shape"), constant = Of("constant"), domain = Of("domain"),
             op_type = Of("op_type"), opset = Of("opset"), inputs = Of("inputs"), outputs = Of("outputs"),
             attributes = Of("attributes");
};
inline const AttributeNames& names() {
  static const AttributeNames all;
  return all;
}

constexpr size_t kLargestOfferedConstant = 16 << 10;  // abi.h promises this for OlValueInfo::constant.

inline NodeDescription::Operand DescribeOperand(py::handle value) {
  NodeDescription::Operand operand;
  if (value.is_none()) return operand;
  operand.present = true;
  operand.dtype = value.attr(names().dtype).cast<int32_t>();
  if (const py::object shape = value.attr(names().shape); !shape.is_none()) {
    for (const py::handle dim : shape) {
      int overflow = 0;
      operand.shape.push_back(PyLong_Check(dim.ptr()) ? PyLong_AsLongLongAndOverflow(dim.ptr(), &overflow)
                                                      : -1);
    }
    operand.rank = static_cast<int32_t>(operand.shape.size());
  }
  const py::object constant = value.attr(names().constant);
  operand.is_constant = !constant.is_none() && ElementSize(operand.dtype) != 0;
  if (NativeDtype(constant)) operand.constant = ToValue(constant);
  if (operand.constant && operand.constant->bytes() > kLargestOfferedConstant) operand.constant = ValueRef();
  return operand;
}

inline NodeDescription::Attribute DescribeAttribute(py::handle name, py::handle value) {
  NodeDescription::Attribute attribute;
  attribute.name = name.cast<std::string>();
  if (NativeDtype(value)) {
    attribute.type = OL_ATTRIBUTE_TENSOR;
    attribute.tensor = ToValue(value);
    return attribute;
  }
  const bool many = PyList_Check(value.ptr()) || PyTuple_Check(value.ptr());
  const py::object items =
      many ? py::reinterpret_borrow<py::object>(value) : py::object(py::make_tuple(value));
  for (const py::handle item : items) {
    if (PyLong_Check(item.ptr())) {
      attribute.ints.push_back(item.cast<int64_t>());
    } else if (PyFloat_Check(item.ptr())) {
      attribute.floats.push_back(static_cast<float>(PyFloat_AS_DOUBLE(item.ptr())));
    } else if (PyUnicode_Check(item.ptr())) {
      attribute.strings.push_back(item.attr("encode")("utf-8", "surrogateescape").cast<std::string>());
    }
  }
  const size_t count = py::len(items);
  if (attribute.ints.size() == count) {
    attribute.type = OL_ATTRIBUTE_INTS;
  } else if (attribute.floats.size() == count) {
    attribute.type = OL_ATTRIBUTE_FLOATS;
  } else if (attribute.strings.size() == count) {
    attribute.type = OL_ATTRIBUTE_STRINGS;
  }
  return attribute;
}

inline NodeDescription DescribeNode(py::handle node, py::handle tuning) {
  NodeDescription described;
  described.domain = node.attr(names().domain).cast<std::string>();
  described.op_type = node.attr(names().op_type).cast<std::string>();
  described.opset = node.attr(names().opset).cast<int32_t>();
  for (const py::handle value : node.attr(names().inputs)) described.inputs.push_back(DescribeOperand(value));
  for (const py::handle value : node.attr(names().outputs)) {
    described.outputs.push_back(DescribeOperand(value));
  }
  for (const auto item : py::dict(node.attr(names().attributes))) {
    described.attributes.push_back(DescribeAttribute(item.first, item.second));
  }
  for (const py::handle value : tuning) described.tuning.push_back(value.cast<int64_t>());
  return described;
}

}  // namespace onnx_light::python
