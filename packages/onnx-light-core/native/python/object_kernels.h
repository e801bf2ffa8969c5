// Compiled kernels for strings and maps. Those are Python objects, so these kernels run as Python steps and
// hold the GIL. Their operators' classes in `_builtin/operators` read the attributes and make them.
#pragma once

#include "string_arrays.h"

namespace onnx_light::python {

// It has one output, whose type it guarantees, so its result needs none of the checks of a Python kernel.
class ObjectKernel {
 public:
  virtual ~ObjectKernel() = default;

  // This is 0 for an output that is no tensor.
  int32_t output_dtype() const { return output_dtype_; }

  py::tuple Call(const py::args& inputs) const {
    if (inputs.size() != input_count_) {
      throw py::value_error("expected " + std::to_string(input_count_) + " input(s), got " +
                            std::to_string(inputs.size()));
    }
    return py::make_tuple(Run(inputs));
  }

 protected:
  ObjectKernel(size_t input_count, int32_t output_dtype)
      : input_count_(input_count), output_dtype_(output_dtype) {}

  virtual py::object Run(const py::args& inputs) const = 0;

 private:
  size_t input_count_;
  int32_t output_dtype_;
};

// Computes a string tensor in the usual cases, and leaves the others to a Python function, errors included.
class ShortCut : public ObjectKernel {
 protected:
  ShortCut(size_t input_count, py::function general)
      : ObjectKernel(input_count, core::runtime::kString), general_(std::move(general)) {
    if (input_count == 0) throw py::value_error("expected at least one input");
  }

  // Returns null for a case that it does not take.
  virtual py::object Try(const py::args& inputs) const = 0;

 private:
  py::object Run(const py::args& inputs) const override {
    const py::object result = Try(inputs);
    return result ? result : CallPython(general_, inputs);
  }

  py::function general_;
};

// Makes a dictionary from the labels to the scores of each row.
class ZipMap : public ObjectKernel {
 public:
  explicit ZipMap(const py::tuple& labels) : ObjectKernel(1, 0), labels_(labels) {
    for (const py::handle label : labels) blank_[label] = py::none();
  }

 private:
  py::object Run(const py::args& inputs) const override {
    const py::array x = DenseArray(inputs[0]);
    if (x.ndim() != 1 && x.ndim() != 2)
      throw py::value_error("expected an input of shape (samples, features), got " + SizesText(SizesOf(x)));
    const size_t columns = x.shape(x.ndim() - 1), rows = x.ndim() == 2 ? x.shape(0) : 1;
    if (columns != labels_.size()) {
      throw py::value_error("expected " + std::to_string(labels_.size()) + " features, got " +
                            std::to_string(columns));
    }
    if (NativeDtype(x) == core::runtime::kFloat) return Zip(static_cast<const float*>(x.data()), rows);
    const py::array_t<double, py::array::c_style | py::array::forcecast> doubles(x);
    return Zip(doubles.data(), rows);
  }

  template <class T>
  py::list Zip(const T* scores, size_t rows) const {
    py::list maps;
    for (size_t row = 0; row < rows; ++row) {
      // A copy has room for all its keys from the start.
      const auto map = py::reinterpret_steal<py::object>(PyDict_Copy(blank_.ptr()));
      if (!map) throw py::error_already_set();
      for (const py::handle label : labels_) {
        const py::float_ score(static_cast<double>(*scores++));
        if (PyDict_SetItem(map.ptr(), label.ptr(), score.ptr()) != 0) throw py::error_already_set();
      }
      maps.append(map);
    }
    return maps;
  }

  py::tuple labels_;
  py::dict blank_;
};

// One-hot encodes string tensors of one shape into one result. Each input has its dictionary from categories
// to columns.
class OneHotStrings : public ObjectKernel {
 public:
  OneHotStrings(const py::list& columns, int64_t width, bool allows_unknown)
      : ObjectKernel(columns.size(), core::runtime::kFloat), width_(width), allows_unknown_(allows_unknown) {
    if (columns.empty()) throw py::value_error("expected at least one input");
    for (const py::handle dictionary : columns) columns_.push_back(dictionary.cast<py::dict>());
  }

 private:
  py::object Run(const py::args& inputs) const override {
    const Sizes sizes = Strings(inputs[0]).sizes();
    Sizes result_sizes = sizes;
    result_sizes.push_back(width_);
    py::array result = FloatZeros(result_sizes);
    float* y = static_cast<float*>(result.mutable_data());
    for (size_t input = 0; input < columns_.size(); ++input) {
      const Strings x(inputs[input]);
      if (x.sizes() != sizes) {
        throw py::value_error("the inputs must have one shape, got " + SizesText(sizes) + " and " +
                              SizesText(x.sizes()));
      }
      for (int64_t i = 0, count = x.size(); i < count; ++i) {
        const int64_t column = PositionIn(columns_[input], x[i]);
        if (column >= 0 && column < width_) {
          y[i * width_ + column] = 1;
        } else if (!allows_unknown_) {
          throw py::value_error("unknown category " + std::string(py::repr(x[i])) + ", and zeros is 0");
        }
      }
    }
    return result;
  }

  std::vector<py::dict> columns_;
  int64_t width_;
  bool allows_unknown_;
};

// Gives values[positions[x]] for each string x. The last of the values is for all other strings.
class StringTable : public ObjectKernel {
 public:
  StringTable(py::dict positions, py::handle values)
      : ObjectKernel(1, HoldsObjects(DenseArray(values)) ? core::runtime::kString : NativeDtype(values)),
        positions_(std::move(positions)),
        values_(DenseArray(values)) {
    if (values_.size() == 0) throw py::value_error("the table lacks its default value");
  }

 private:
  py::object Run(const py::args& inputs) const override {
    const Strings x(inputs[0]);
    const int64_t count = x.size(), last = values_.size() - 1;
    const auto position = [&](int64_t i) {
      const int64_t found = PositionIn(positions_, x[i]);
      return found >= 0 && found < last ? found : last;
    };
    if (HoldsObjects(values_)) {
      const Strings values(values_);
      StringWriter y(x.sizes());
      for (int64_t i = 0; i < count; ++i) y.Append(values[position(i)]);
      return y.array();
    }
    py::array y = EmptyArray(values_.dtype(), x.sizes());
    const int64_t bytes = values_.itemsize();
    char* to = static_cast<char*>(y.mutable_data());
    for (int64_t i = 0; i < count; ++i)
      std::memcpy(to + i * bytes, static_cast<const char*>(values_.data()) + position(i) * bytes, bytes);
    return y;
  }

  py::dict positions_;
  py::array values_;
};

inline void DefineObjectKernels(py::module_& m) {
  py::class_<ObjectKernel>(m, "ObjectKernel")
      .def_property_readonly("output_dtype", &ObjectKernel::output_dtype)
      .def("__call__", &ObjectKernel::Call);
  py::class_<ZipMap, ObjectKernel>(m, "ZipMap").def(py::init<const py::tuple&>());
  py::class_<OneHotStrings, ObjectKernel>(m, "OneHotStrings")
      .def(py::init<const py::list&, int64_t, bool>(), py::arg("columns"), py::arg("width"),
           py::arg("allows_unknown"));
  py::class_<StringTable, ObjectKernel>(m, "StringTable").def(py::init<py::dict, py::handle>());
}

}  // namespace onnx_light::python
