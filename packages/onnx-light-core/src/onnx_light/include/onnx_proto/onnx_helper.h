// Graphs for programs that link the runtime. They are plain structs under ONNX's names, not protobuf
// messages.
#pragma once

#include <onnx_core/runtime/memory/simple_tensor.h>
#include <onnx_light/aliases.h>

namespace onnx_light {

// Written as a pair: {"axis", 1}, {"alpha", 0.5f}, {"mode", "edge"}, {"perm", {1, 0}} or {"value", tensor}.
struct AttributeProto {
  template <class T>
  AttributeProto(std::string attribute, const std::vector<T>& values) : name(std::move(attribute)) {
    if constexpr (std::is_integral_v<T>) {
      type = OL_ATTRIBUTE_INTS;
      for (const T value : values) ints.push_back(static_cast<int64_t>(value));
    } else if constexpr (std::is_floating_point_v<T>) {
      type = OL_ATTRIBUTE_FLOATS;
      for (const T value : values) floats.push_back(static_cast<float>(value));
    } else {
      type = OL_ATTRIBUTE_STRINGS;
      strings.assign(values.begin(), values.end());
    }
  }
  template <class T>
  AttributeProto(std::string attribute, std::initializer_list<T> values)
      : AttributeProto(std::move(attribute), std::vector<T>(values)) {}
  template <class T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
  AttributeProto(std::string attribute, T value)
      : AttributeProto(std::move(attribute), std::vector<T>(1, value)) {}
  AttributeProto(std::string attribute, const std::string& value)
      : AttributeProto(std::move(attribute), std::vector<std::string>(1, value)) {}
  AttributeProto(std::string attribute, const core::runtime::Tensor& value)
      : name(std::move(attribute)), type(OL_ATTRIBUTE_TENSOR), tensor(value.Retained()) {}

  std::string name;
  int32_t type = 0;  // one of OL_ATTRIBUTE_*, which says which field below is set
  std::vector<int64_t> ints;
  std::vector<float> floats;
  std::vector<std::string> strings;
  core::runtime::Tensor tensor;
};

struct NodeProto {
  std::string op_type;
  std::vector<std::string> input, output;  // "" omits one
  std::vector<AttributeProto> attribute;
  std::string domain, name;
};

struct TensorProto {
  std::string name;
  core::runtime::Tensor value;
};

class GraphProto {
 public:
  // They run in this order.
  std::vector<NodeProto>& ref_node() { return node_; }
  const std::vector<NodeProto>& ref_node() const { return node_; }
  // Constants, which kernels may repack. Any other name that no node writes is an input.
  std::vector<TensorProto>& ref_initializer() { return initializer_; }
  const std::vector<TensorProto>& ref_initializer() const { return initializer_; }
  // The values that a run keeps; the others are freed at their last use. If empty, every node's are kept.
  std::vector<std::string>& ref_output() { return output_; }
  const std::vector<std::string>& ref_output() const { return output_; }

 private:
  std::vector<NodeProto> node_;
  std::vector<TensorProto> initializer_;
  std::vector<std::string> output_;
};

inline NodeProto MakeNode(std::string op_type, std::vector<std::string> inputs,
                          std::vector<std::string> outputs, std::vector<AttributeProto> attributes = {},
                          std::string domain = "", std::string name = "") {
  return {std::move(op_type),    std::move(inputs), std::move(outputs),
          std::move(attributes), std::move(domain), std::move(name)};
}

}  // namespace onnx_light
