#pragma once

#include <onnx_core/runtime/memory/simple_tensor.h>

namespace onnx_light::core::runtime {

struct OpsetId {
  std::string domain;
  int version;
};

inline OpsetId DefaultOpset(int version) { return {"", version}; }

// What a kernel's constructor may ask about its node; do not keep it. Made from an opset alone, it describes
// a node with no attributes. A node with an attribute that the constructor never asks for is declined, so
// that nothing a newer opset adds is silently ignored.
class KernelContext {
 public:
  explicit KernelContext(const OpsetId& opset) : opset_(opset.version) {}
  KernelContext(const OlKernel& kernel, const OlNode& node)
      : opset_(node.opset), kernel_(&kernel), node_(&node) {}

  int opset() const { return opset_; }
  std::string op_type() const { return node_ ? node_->op_type : ""; }
  size_t num_inputs() const { return node_ ? node_->num_inputs : 0; }
  size_t num_outputs() const { return node_ ? node_->num_outputs : 0; }
  bool has_input(size_t i) const { return Input(i) != nullptr; }
  bool has_output(size_t i) const { return i < num_outputs() && node_->outputs[i]; }
  DataType input_dtype(size_t i) const { return static_cast<DataType>(Input(i) ? Input(i)->dtype : 0); }
  DataType output_dtype(size_t i) const {
    return static_cast<DataType>(has_output(i) ? node_->outputs[i]->dtype : 0);
  }
  // -1 when unknown.
  int input_rank(size_t i) const { return Input(i) ? Input(i)->rank : -1; }
  int64_t input_dim(size_t i, int axis) const {
    return axis >= 0 && axis < input_rank(i) ? Input(i)->shape[axis] : -1;
  }
  bool is_constant(size_t i) const { return Input(i) && Input(i)->is_constant; }
  // False unless the input is a constant of up to 16 KiB. Pack sees the larger ones.
  Tensor constant(size_t i) const { return Tensor::Borrow(Input(i) ? Input(i)->constant : nullptr); }

  // Also the way to accept an attribute that makes no difference to this kernel.
  bool Has(const char* name) const { return Find(name) != nullptr; }
  int64_t Int(const char* name, int64_t fallback) const {
    const OlAttribute* found = One(name, OL_ATTRIBUTE_INTS);
    return found ? found->ints[0] : fallback;
  }
  float Float(const char* name, float fallback) const {
    const OlAttribute* found = One(name, OL_ATTRIBUTE_FLOATS);
    return found ? found->floats[0] : fallback;
  }
  std::string String(const char* name, const char* fallback) const {
    const OlAttribute* found = One(name, OL_ATTRIBUTE_STRINGS);
    return found ? found->strings[0] : fallback;
  }
  // Absent lists are empty.
  std::vector<int64_t> Ints(const char* name) const {
    return List<int64_t>(name, OL_ATTRIBUTE_INTS, &OlAttribute::ints);
  }
  std::vector<float> Floats(const char* name) const {
    return List<float>(name, OL_ATTRIBUTE_FLOATS, &OlAttribute::floats);
  }
  std::vector<std::string> Strings(const char* name) const {
    return List<std::string>(name, OL_ATTRIBUTE_STRINGS, &OlAttribute::strings);
  }
  // The handle keeps the tensor alive.
  Tensor TensorAttribute(const char* name) const {
    const OlAttribute* found = One(name, OL_ATTRIBUTE_TENSOR);
    return found ? Tensor::Borrow(found->tensor).Retained() : Tensor();
  }

  // The active value of a parameter that the kernel declared when it was registered.
  int64_t Tuned(const char* name) const {
    const OlTuning* tuning = kernel_ ? kernel_->tuning : nullptr;
    for (size_t i = 0; tuning && i < tuning->num_parameters; ++i) {
      if (std::strcmp(tuning->parameters[i]->name, name) != 0) continue;
      return node_->tuning ? node_->tuning[i] : tuning->parameters[i]->default_value;
    }
    Fail("the kernel declares no tuning parameter '", name, "'");
  }

  // The name of an attribute that nobody asked for, or null.
  const char* UnreadAttribute() const {
    for (size_t i = 0; node_ && i < node_->num_attributes; ++i) {
      if (i >= 64 || !(read_ >> i & 1)) return node_->attributes[i]->name;
    }
    return nullptr;
  }

 private:
  const OlValueInfo* Input(size_t i) const { return i < num_inputs() ? node_->inputs[i] : nullptr; }

  const OlAttribute* Find(const char* name) const {
    for (size_t i = 0; node_ && i < node_->num_attributes && i < 64; ++i) {
      if (std::strcmp(node_->attributes[i]->name, name) != 0) continue;
      read_ |= uint64_t{1} << i;
      return node_->attributes[i];
    }
    return nullptr;
  }
  const OlAttribute* One(const char* name, int type) const {
    const OlAttribute* found = Find(name);
    Require(!found || (found->type == type && found->count == 1), "attribute '", name,
            "' has the wrong type");
    return found;
  }
  template <class T, class Field>
  std::vector<T> List(const char* name, int type, Field field) const {
    const OlAttribute* found = Find(name);
    if (!found || (found->type != 0 && found->count == 0)) return {};
    Require(found->type == type, "attribute '", name, "' has the wrong type");
    return std::vector<T>(found->*field, found->*field + found->count);
  }

  int opset_;
  const OlKernel* kernel_ = nullptr;
  const OlNode* node_ = nullptr;
  mutable uint64_t read_ = 0;
};

}  // namespace onnx_light::core::runtime
