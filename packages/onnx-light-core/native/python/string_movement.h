// The object kernels that only move strings. A pipeline has many such steps on a few strings each, so that
// NumPy's calls would be most of its time.
#pragma once

#include "object_kernels.h"

namespace onnx_light::python {

using Indices = py::array_t<int64_t, py::array::c_style>;

inline int64_t ProductOf(const Sizes& sizes, size_t first, size_t last) {
  int64_t product = 1;
  for (size_t axis = first; axis < last; ++axis) product *= sizes[axis];
  return product;
}

// Returns the axis counted from the front, or -1 if it is out of range.
inline int64_t FromFront(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) return -1;
  return axis < 0 ? axis + rank : axis;
}

// Returns the same strings in another shape, which must have as many elements.
inline py::object Reshaped(const Strings& x, const Sizes& sizes) {
  StringWriter y(sizes);
  for (int64_t i = 0, count = x.size(); i < count; ++i) y.Append(x[i]);
  return y.array();
}

// Gather, or with `extracts_features` ArrayFeatureExtractor.
class GatherStrings : public ShortCut {
 public:
  GatherStrings(py::function general, int64_t axis, bool extracts_features)
      : ShortCut(2, std::move(general)), axis_(axis), extracts_features_(extracts_features) {}

 private:
  py::object Try(const py::args& inputs) const override {
    const Strings data(inputs[0]);
    const Indices indices(DenseArray(inputs[1]));
    const Sizes sizes = data.sizes();
    const int64_t axis = FromFront(axis_, sizes.size()), count = indices.size(), *picked = indices.data();
    if (axis < 0 || data.size() == 0 || count == 0) return {};
    const int64_t length = sizes[axis], inner = ProductOf(sizes, axis + 1, sizes.size());
    const auto [lowest, highest] = std::minmax_element(picked, picked + count);
    if (*lowest < (extracts_features_ ? 0 : -length) || *highest >= length) return {};

    Sizes result(sizes.begin(), sizes.begin() + axis);
    const Sizes picks = extracts_features_ ? Sizes{count} : SizesOf(indices);
    if (extracts_features_ && result.empty()) result.push_back(1);
    result.insert(result.end(), picks.begin(), picks.end());
    result.insert(result.end(), sizes.begin() + axis + 1, sizes.end());
    StringWriter y(result);
    for (int64_t start = 0, end = data.size(); start < end; start += length * inner) {
      for (int64_t i = 0; i < count; ++i) {
        const int64_t index = picked[i] < 0 ? picked[i] + length : picked[i];
        for (int64_t j = 0; j < inner; ++j) y.Append(data[start + index * inner + j]);
      }
    }
    return y.array();
  }

  int64_t axis_;
  bool extracts_features_;
};

class ReshapeStrings : public ShortCut {
 public:
  explicit ReshapeStrings(py::function general) : ShortCut(2, std::move(general)) {}

 private:
  py::object Try(const py::args& inputs) const override {
    const Strings x(inputs[0]);
    const Indices shape(DenseArray(inputs[1]));
    Sizes sizes(shape.data(), shape.data() + shape.size());
    int64_t left = x.size(), *open = nullptr;
    for (int64_t& size : sizes) {
      if (size == -1 && !open) {
        open = &size;
      } else if (size > 0 && left % size == 0) {
        left /= size;
      } else {
        return {};
      }
    }
    if (left == 0 || (!open && left != 1)) return {};
    if (open) *open = left;
    return Reshaped(x, sizes);
  }
};

class FlattenStrings : public ShortCut {
 public:
  FlattenStrings(py::function general, int64_t axis) : ShortCut(1, std::move(general)), axis_(axis) {}

 private:
  py::object Try(const py::args& inputs) const override {
    const Strings x(inputs[0]);
    const Sizes sizes = x.sizes();
    const int64_t axis = FromFront(axis_, sizes.size());
    if (axis < 0 || x.size() == 0) return {};
    return Reshaped(x, {ProductOf(sizes, 0, axis), ProductOf(sizes, axis, sizes.size())});
  }

  int64_t axis_;
};

class ConcatStrings : public ShortCut {
 public:
  ConcatStrings(py::function general, size_t count, int64_t axis)
      : ShortCut(count, std::move(general)), axis_(axis) {}

 private:
  py::object Try(const py::args& inputs) const override {
    Sizes sizes = Strings(inputs[0]).sizes();
    const int64_t axis = FromFront(axis_, sizes.size());
    if (axis < 0) return {};
    std::vector<Strings> parts;
    int64_t length = 0;
    for (const py::handle input : inputs) {
      const Sizes own = parts.emplace_back(input).sizes();
      if (own.size() != sizes.size() || parts.back().size() == 0) return {};
      sizes[axis] = own[axis];
      if (own != sizes) return {};
      length += own[axis];
    }
    sizes[axis] = length;
    StringWriter y(sizes);
    for (int64_t row = 0, rows = ProductOf(sizes, 0, axis); row < rows; ++row) {
      for (const Strings& part : parts) {
        for (int64_t i = 0, width = part.size() / rows; i < width; ++i) y.Append(part[row * width + i]);
      }
    }
    return y.array();
  }

  int64_t axis_;
};

// The short cut takes operands that have the condition's shape, or are one string.
class WhereStrings : public ShortCut {
 public:
  explicit WhereStrings(py::function general) : ShortCut(3, std::move(general)) {}

 private:
  py::object Try(const py::args& inputs) const override {
    if (NativeDtype(inputs[0]) != core::runtime::kBool) return {};
    const py::array condition = DenseArray(inputs[0]);
    const Sizes sizes = SizesOf(condition);
    const Strings operands[] = {Strings(inputs[2]), Strings(inputs[1])};
    for (const Strings& operand : operands) {
      const Sizes own = operand.sizes();
      if (own != sizes && (operand.size() != 1 || own.size() > sizes.size())) return {};
    }
    const bool is_single[] = {operands[0].size() == 1, operands[1].size() == 1};
    StringWriter y(sizes);
    for (int64_t i = 0, count = condition.size(); i < count; ++i) {
      const bool chosen = static_cast<const uint8_t*>(condition.data())[i] != 0;
      y.Append(operands[chosen][is_single[chosen] ? 0 : i]);
    }
    return y.array();
  }
};

inline void DefineStringMovement(py::module_& m) {
  py::class_<GatherStrings, ObjectKernel>(m, "GatherStrings")
      .def(py::init<py::function, int64_t, bool>(), py::arg("general"), py::arg("axis"),
           py::arg("extracts_features"));
  py::class_<ReshapeStrings, ObjectKernel>(m, "ReshapeStrings").def(py::init<py::function>());
  py::class_<FlattenStrings, ObjectKernel>(m, "FlattenStrings").def(py::init<py::function, int64_t>());
  py::class_<ConcatStrings, ObjectKernel>(m, "ConcatStrings").def(py::init<py::function, size_t, int64_t>());
  py::class_<WhereStrings, ObjectKernel>(m, "WhereStrings").def(py::init<py::function>());
}

}  // namespace onnx_light::python
