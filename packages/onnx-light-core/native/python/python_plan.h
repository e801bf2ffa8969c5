// A plan as Python sees it: one call checks the feeds, runs without the GIL and hands the outputs over.
#pragma once

#include "python_step.h"
#include "run_observer.h"
#include "string_arrays.h"

namespace onnx_light::python {

// This is raised with (step, message, the exception of a Python kernel or None). Step -1 is the run itself.
inline PyObject* StepFailed() {
  static PyObject* const type = PyErr_NewException("onnx_light._native.StepFailed", nullptr, nullptr);
  return type;
}

// This is raised, before anything runs, if the feeds break what the plan assumes of its named dimensions:
// that those of one name are equal, or that one is not 0.
inline PyObject* DimensionsDiffer() {
  static PyObject* const type = PyErr_NewException("onnx_light._native.DimensionsDiffer", nullptr, nullptr);
  return type;
}

class PythonPlan {
 public:
  // coerce(feeds) is the slow way in: it returns the inputs in order, converted, or raises the user's error.
  // own(value) makes a string tensor, sequence or map the caller's.
  PythonPlan(std::shared_ptr<Resources> resources, py::object coerce, py::object own)
      : plan_(std::move(resources)), coerce_(std::move(coerce)), own_(std::move(own)) {
    const auto& pool = plan_.resources().pools.first();
    if (pool->limited()) allocator_ = NumpyAllocator::Capsule(pool);
  }

  // `dims` is None for any rank. A dimension is its size, -1 for any, or kFirstName - n for the name n.
  int AddInput(py::object name, int32_t dtype, py::handle dims) {
    Input input{std::move(name), dtype, !dims.is_none(), {}};
    if (input.ranked) input.dims = Integers<int64_t>(dims);
    for (const int64_t dim : input.dims) {
      if (dim <= kFirstName) name_count_ = std::max(name_count_, static_cast<size_t>(kFirstName - dim + 1));
    }
    inputs_.push_back(std::move(input));
    return plan_.AddInput();
  }

  // Makes a run raise DimensionsDiffer if the size with this name is 0.
  void RequireNonzero(size_t name) {
    Require(name < name_count_, "no input has the named size ", name);
    nonzero_names_.push_back(name);
  }

  // After each run, `callback` gets a list with an entry for each input and then for each output of each
  // step: (dtype, shape), or None if that is not a tensor of numbers.
  void ReportShapes(py::object callback) { on_shapes_ = std::move(callback); }

  // Makes runs fail once this MappedFile, which holds weights, has been truncated and reads as zeros.
  void Watch(py::object file) { watched_.push_back(std::move(file)); }

  int AddConstant(py::handle value) { return plan_.AddConstant(ToValue(value)); }

  // Returns the positions of the inputs that the kernel no longer needs, and of those that it holds on to.
  py::tuple Pack(Prepared& kernel, py::handle constants) {
    std::vector<ValueRef> values;
    for (const py::handle constant : constants) {
      values.push_back(NativeDtype(constant) ? ToValue(constant) : ValueRef());
    }
    py::list released, retained;
    for (const size_t input : kernel.Pack(plan_.resources(), arena_, values)) released.append(input);
    for (size_t input = 0; input < values.size(); ++input) {
      if (values[input] && values[input]->references > 1) retained.append(input);
    }
    return py::make_tuple(released, retained);
  }

  int AddStep(py::handle kernel, py::handle inputs, py::handle dtypes) {
    auto prepared =
        py::isinstance<Prepared>(kernel) ? kernel.cast<std::shared_ptr<Prepared>>() : PythonStep(kernel);
    return plan_.AddStep(std::move(prepared), Integers<int>(inputs), Integers<int32_t>(dtypes));
  }

  void Finish(py::handle outputs) { plan_.Finish(Integers<int>(outputs)); }

  py::list Run(py::handle feeds, const RunExtras& extras) const {
    try {
      std::vector<ValueRef> inputs;
      inputs.reserve(inputs_.size());
      if (!ReadFeeds(feeds, inputs)) CoerceFeeds(feeds, inputs);
      CheckNamedSizes(inputs);
      std::vector<ValueRef> results = Execute(inputs, extras, allocator_);
      for (const py::object& file : watched_) {
        Require(!file.attr("truncated").cast<bool>(),
                "the session's file in the plan cache has been truncated; make a new session");
      }
      return HandOver(std::move(results), extras.kept);
    } catch (const core::runtime::Error& error) {
      RaiseFailure(kWholeRun, error.what());
    }
  }

  uintptr_t id() const { return reinterpret_cast<uintptr_t>(this); }

  // Runs a subgraph for a Python kernel. Its inputs come by position, and its outputs are read-only.
  py::list RunNested(py::handle values) const {
    std::vector<ValueRef> inputs;
    for (const py::handle value : values) inputs.push_back(ToValue(value));
    CheckTypes(inputs);
    py::list outputs;
    const Control* control = CurrentRun::Get() ? CurrentRun::Get()->extras.control : nullptr;
    for (const ValueRef& result : Execute(inputs, {control}, {})) {
      outputs.append(ReadOnlyView(plan_.resources().pools.first(), result.get()));
    }
    return outputs;
  }

  // Runs a subgraph for a native step, without the GIL. An error starts with the label of its step.
  std::vector<ValueRef> RunAsBody(const std::vector<ValueRef>& inputs,
                                  const std::vector<std::string>& labels) const {
    CurrentRun& run = *CurrentRun::Get();
    try {
      run.CheckTerminated(labels.size());
      run.CheckSignals();
      if (const std::string fault = TypeFault(inputs); !fault.empty()) Fail(fault);
      RunObserver observer(run, id(), on_shapes_, inputs);
      observer.BeforeBody(plan_.resources().pools.first(), inputs);
      std::vector<ValueRef> results = plan_.Run(inputs, observer.needed() ? &observer : nullptr);
      observer.AfterBody();
      return results;
    } catch (const StepError& error) {
      Fail(error.step < labels.size() ? labels[error.step] + ": " : "", error.what());
    } catch (const py::error_already_set& error) {
      const WithGil gil;
      KeepRaised(error);
      Fail("");
    }
  }

 private:
  static constexpr int64_t kFirstName = -2;
  static constexpr int64_t kWholeRun = -1;  // It stands for the step where no step is at fault.

  struct Input {
    py::object name;
    int32_t dtype;
    bool ranked;
    std::vector<int64_t> dims;

    bool Fits(size_t rank, const int64_t* shape) const {
      if (ranked && rank != dims.size()) return false;
      for (size_t i = 0; i < dims.size(); ++i) {
        if (dims[i] >= 0 && dims[i] != shape[i]) return false;
      }
      return true;
    }
  };

  template <class T>
  static std::vector<T> Integers(py::handle items) {
    std::vector<T> result;
    for (const py::handle item : items) result.push_back(item.cast<T>());
    return result;
  }

  [[noreturn]] static void RaiseFailure(int64_t step, const char* message) {
    PyErr_SetObject(StepFailed(), py::make_tuple(step, Text(message), TakeRaised()).ptr());
    throw py::error_already_set();
  }

  static ValueRef Import(py::handle value) {
    const bool state = Py_TYPE(value.ptr()) != Npy::get().PyArray_Type_ && py::isinstance<StateTensor>(value);
    return state ? value.cast<const StateTensor&>().value : ToValue(value);
  }

  // Without the GIL, another thread could take a borrowed item out of the dictionary and so free it.
  static py::object ItemOrNull(py::handle dictionary, py::handle key) {
#ifdef Py_GIL_DISABLED
    PyObject* item = nullptr;
    if (PyDict_GetItemRef(dictionary.ptr(), key.ptr(), &item) < 0) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(item);
#else
    return py::reinterpret_borrow<py::object>(PyDict_GetItem(dictionary.ptr(), key.ptr()));
#endif
  }

  // Returns false unless the feeds are exactly the inputs, each already in the form it is declared with.
  bool ReadFeeds(py::handle feeds, std::vector<ValueRef>& values) const {
    if (!PyDict_CheckExact(feeds.ptr()) ||
        static_cast<size_t>(PyDict_GET_SIZE(feeds.ptr())) != inputs_.size()) {
      return false;
    }
    for (const Input& input : inputs_) {
      const py::object item = ItemOrNull(feeds, input.name);
      if (!item) return false;
      if (input.dtype == core::runtime::kString) {
        const py::object strings = ImportStrings(item);
        if (!strings) return false;
        const auto* array = py::detail::array_proxy(strings.ptr());
        if (!input.Fits(array->nd, reinterpret_cast<const int64_t*>(array->dimensions))) return false;
        values.push_back(ToValue(strings));
        continue;
      }
      const Value& value = *values.emplace_back(Import(item));
      if (value.opaque() || value.dtype != input.dtype || !input.Fits(value.rank, value.shape)) return false;
    }
    return true;
  }

  void CoerceFeeds(py::handle feeds, std::vector<ValueRef>& values) const {
    const FloatingPointScope mode(plan_.resources().floating_point);  // Numbers in lists are rounded.
    values.clear();
    for (const py::handle value : CallPython(coerce_, py::make_tuple(feeds))) values.push_back(Import(value));
    CheckTypes(values);
  }

  // Native kernels were chosen for the inputs' types, and rely on them. This says what is wrong, if anything.
  std::string TypeFault(const std::vector<ValueRef>& values) const {
    Require(values.size() == inputs_.size(), "expected ", inputs_.size(), " inputs");
    for (size_t i = 0; i < values.size(); ++i) {
      const int32_t expected = inputs_[i].dtype, found = values[i]->dtype;
      if (found == expected || ElementSize(expected) == 0) continue;
      const WithGil gil;
      return py::str("input {!r}: expected {}, got {}")
          .format(inputs_[i].name, py::handle(NumpyDtype(expected)),
                  found ? py::str(NumpyDtype(found)) : py::str("no tensor of numbers"));
    }
    return "";
  }

  void CheckTypes(const std::vector<ValueRef>& values) const {
    if (const std::string fault = TypeFault(values); !fault.empty()) RaiseFailure(kWholeRun, fault.c_str());
  }

  [[noreturn]] static void RaiseDimensionsDiffer() {
    PyErr_SetNone(DimensionsDiffer());
    throw py::error_already_set();
  }

  void CheckNamedSizes(const std::vector<ValueRef>& values) const {
    std::vector<int64_t> sizes(name_count_, -1);
    for (size_t input = 0; input < inputs_.size(); ++input) {
      const auto& dims = inputs_[input].dims;
      const Value& value = *values[input];
      for (size_t axis = 0; axis < dims.size() && static_cast<int>(axis) < value.rank; ++axis) {
        if (dims[axis] > kFirstName) continue;
        int64_t& size = sizes[kFirstName - dims[axis]];
        if (size >= 0 && size != value.shape[axis]) RaiseDimensionsDiffer();
        size = value.shape[axis];
      }
    }
    for (const size_t name : nonzero_names_) {
      if (sizes[name] == 0) RaiseDimensionsDiffer();
    }
  }

  std::vector<ValueRef> Execute(const std::vector<ValueRef>& inputs, const RunExtras& extras,
                                py::handle allocator) const {
    CurrentRun run(extras);
    RunObserver observer(run, /*body_id=*/0, on_shapes_, inputs);
    std::vector<ValueRef> results;
    try {
      run.CheckTerminated(static_cast<size_t>(kWholeRun));
      const UsingAllocator limited(allocator);
      const WithoutGil released;
      results = plan_.Run(inputs, observer.needed() ? &observer : nullptr);
    } catch (const StepError& error) {
      RaiseFailure(static_cast<int64_t>(error.step), error.what());
    }
    observer.Report();
    return results;
  }

  // Turns the results into Python objects. Those at the positions `kept` stay inside the runtime.
  py::list HandOver(std::vector<ValueRef> results, py::handle kept) const {
    const auto& pool = plan_.resources().pools.first();
    py::list outputs(results.size());
    if (Given(kept)) {
      for (const size_t i : Integers<size_t>(kept)) {
        Require(i < results.size() && results[i] && !results[i]->opaque(), "output ", i, " cannot be state");
        ValueRef result = std::move(results[i]);
        if (result->root().foreign) result = DenseCopy(pool, *result);  // It may be the caller's array.
        outputs[i] = py::cast(StateTensor(*result));
      }
    }
    for (size_t i = 0; i < results.size(); ++i) {
      const ValueRef result = std::move(results[i]);
      if (!result) continue;
      if (result->opaque()) {
        outputs[i] = CallPython(own_, py::make_tuple(ReadOnlyView(pool, result.get())));
      } else {
        outputs[i] = ToOwnedArray(pool, *result);
      }
    }
    return outputs;
  }

  Plan plan_;
  std::shared_ptr<Arena> arena_ = std::make_shared<Arena>();
  py::object coerce_, own_, allocator_, on_shapes_;
  std::vector<py::object> watched_;
  std::vector<Input> inputs_;
  size_t name_count_ = 0;
  std::vector<size_t> nonzero_names_;
};

}  // namespace onnx_light::python
