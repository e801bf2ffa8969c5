// A plan as Python sees it: one call checks the feeds, runs without the GIL and hands the outputs over.
#pragma once

#include <chrono>

#include "../runtime/plan.h"
#include "python_step.h"

namespace onnx_light::python {

// Raised with (step, message, the exception of a Python kernel or None). Step -1 is the run itself.
inline PyObject* StepFailed() {
  static PyObject* const type = PyErr_NewException("onnx_light._native.StepFailed", nullptr, nullptr);
  return type;
}

// Raised, before anything runs, if dimensions that the model gives one name are not equal.
inline PyObject* DimensionsDiffer() {
  static PyObject* const type = PyErr_NewException("onnx_light._native.DimensionsDiffer", nullptr, nullptr);
  return type;
}

struct Control {
  std::atomic<bool> terminate{false};
};

// The Control of the run that this thread is inside, which subgraphs obey too.
inline thread_local const Control* current_control = nullptr;

// Each may be null or None.
struct RunExtras {
  const Control* control = nullptr;
  py::handle on_step = {};  // called with (step, inputs, outputs)
  py::handle times = {};    // a list that receives (start, end) of every step, in seconds
  py::handle kept = {};     // the positions of outputs to return as StateTensor
};

inline bool Given(py::handle object) { return object && !object.is_none(); }

class RunObserver : public Observer {
 public:
  explicit RunObserver(const RunExtras& extras)
      : extras_(extras), outer_(std::exchange(current_control, extras.control)) {}
  ~RunObserver() override { current_control = outer_; }

  bool needed() const { return extras_.control || Given(extras_.on_step) || Given(extras_.times); }
  bool ReadsValues() const override { return Given(extras_.on_step); }
  void CheckTerminated(size_t step) const {
    if (extras_.control && extras_.control->terminate) throw StepError(step, "the run was terminated");
  }
  void BeforeStep(size_t step) override {
    CheckTerminated(step);
    Stamp();
  }
  void AfterStep(size_t step, const Call& call) override {
    Stamp();
    if (!ReadsValues()) return;
    const WithGil gil;
    py::list inputs, outputs;
    for (size_t i = 0; i < call.num_inputs; ++i) inputs.append(Peek(call.pool, call.input(i)));
    for (size_t i = 0; i < call.num_outputs; ++i) outputs.append(Peek(call.pool, call.outputs[i].get()));
    CallPython(extras_.on_step, py::make_tuple(step, inputs, outputs));
  }
  void ReportTimes() const {
    for (size_t i = 0; i + 1 < stamps_.size(); i += 2) {
      extras_.times.attr("append")(py::make_tuple(stamps_[i], stamps_[i + 1]));
    }
  }

 private:
  void Stamp() {
    if (!Given(extras_.times)) return;
    stamps_.push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count());
  }

  const RunExtras& extras_;
  const Control* outer_;
  std::vector<double> stamps_;
};

class PythonPlan {
 public:
  // coerce(feeds) is the slow way in: it returns the inputs in order, converted, or raises the user's error.
  // own(value) makes a string tensor, sequence or map the caller's.
  PythonPlan(std::shared_ptr<Resources> resources, py::object coerce, py::object own)
      : plan_(std::move(resources)), coerce_(std::move(coerce)), own_(std::move(own)) {
    const auto& pool = plan_.resources().pool;
    if (pool->limited()) allocator_ = NumpyAllocator::Capsule(pool);
  }

  // `dims` is None for any rank. A dimension is its size, -1 for any, or -2 - n for the size named n.
  int AddInput(py::object name, int32_t dtype, py::handle dims) {
    Input input{std::move(name), dtype, !dims.is_none(), {}};
    if (input.ranked) input.dims = Integers<int64_t>(dims);
    for (const int64_t dim : input.dims) {
      if (dim <= -2) named_sizes_ = std::max(named_sizes_, static_cast<size_t>(-1 - dim));
    }
    inputs_.push_back(std::move(input));
    return plan_.AddInput();
  }

  int AddConstant(py::handle value) { return plan_.AddConstant(ToValue(value)); }

  py::list Pack(Prepared& kernel, py::handle constants) {
    std::vector<ValueRef> values;
    for (const py::handle constant : constants)
      values.push_back(NativeDtype(constant) ? ToValue(constant) : ValueRef());
    py::list released;
    for (const size_t input : kernel.Pack(plan_.resources(), arena_, values)) released.append(input);
    return released;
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
      if (!ReadFeeds(feeds, inputs)) {
        inputs.clear();
        for (const py::handle value : CallPython(coerce_, py::make_tuple(feeds)))
          inputs.push_back(Import(value));
        CheckTypes(inputs);
      }
      CheckNamedSizes(inputs);
      const auto& pool = plan_.resources().pool;
      pool->Age();
      std::vector<ValueRef> results = Execute(inputs, extras, allocator_);
      py::list outputs(results.size());
      if (Given(extras.kept)) {
        for (const size_t i : Integers<size_t>(extras.kept)) {
          Require(i < results.size() && results[i] && !results[i]->opaque(), "output ", i,
                  " cannot be state");
          ValueRef result = std::move(results[i]);
          if (result->root().foreign) result = DenseCopy(pool, *result);  // it may be the caller's array
          outputs[i] = py::cast(StateTensor(*result));
        }
      }
      for (size_t i = 0; i < results.size(); ++i) {
        const ValueRef result = std::move(results[i]);
        if (!result) continue;
        outputs[i] = result->opaque() ? CallPython(own_, py::make_tuple(Peek(pool, result.get())))
                                      : Surrender(pool, *result);
      }
      return outputs;
    } catch (const core::runtime::Error& error) {
      RaiseFailure(-1, error.what());
    }
  }

  // For subgraphs: inputs by position, outputs read-only.
  py::list RunNested(py::handle values) const {
    std::vector<ValueRef> inputs;
    for (const py::handle value : values) inputs.push_back(ToValue(value));
    CheckTypes(inputs);
    py::list outputs;
    for (const ValueRef& result : Execute(inputs, {current_control}, {})) {
      outputs.append(Peek(plan_.resources().pool, result.get()));
    }
    return outputs;
  }

 private:
  struct Input {
    py::object name;
    int32_t dtype;
    bool ranked;
    std::vector<int64_t> dims;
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

  // True if the feeds are exactly the inputs, each already in the form it is declared with.
  bool ReadFeeds(py::handle feeds, std::vector<ValueRef>& values) const {
    if (!PyDict_CheckExact(feeds.ptr()) ||
        static_cast<size_t>(PyDict_GET_SIZE(feeds.ptr())) != inputs_.size()) {
      return false;
    }
    for (const Input& input : inputs_) {
      PyObject* item = PyDict_GetItem(feeds.ptr(), input.name.ptr());
      if (!item) return false;
      const Value& value = *values.emplace_back(Import(item));
      if (value.opaque() || value.dtype != input.dtype) return false;
      if (input.ranked && static_cast<size_t>(value.rank) != input.dims.size()) return false;
      for (size_t i = 0; i < input.dims.size(); ++i) {
        if (input.dims[i] >= 0 && input.dims[i] != value.shape[i]) return false;
      }
    }
    return true;
  }

  // Native kernels were chosen for these types, and rely on them.
  void CheckTypes(const std::vector<ValueRef>& values) const {
    Require(values.size() == inputs_.size(), "expected ", inputs_.size(), " inputs");
    for (size_t i = 0; i < values.size(); ++i) {
      const int32_t expected = inputs_[i].dtype, found = values[i]->dtype;
      if (found == expected || ElementSize(expected) == 0) continue;
      const py::str text =
          py::str("input {!r}: expected {}, got {}")
              .format(inputs_[i].name, py::handle(numpy_dtypes[expected]),
                      found ? py::str(numpy_dtypes[found]) : py::str("no tensor of numbers"));
      RaiseFailure(-1, std::string(text).c_str());
    }
  }

  void CheckNamedSizes(const std::vector<ValueRef>& values) const {
    std::vector<int64_t> sizes(named_sizes_, -1);
    for (size_t k = 0; k < inputs_.size(); ++k) {
      const auto& dims = inputs_[k].dims;
      for (size_t i = 0; i < dims.size() && static_cast<int>(i) < values[k]->rank; ++i) {
        if (dims[i] > -2) continue;
        int64_t& size = sizes[-2 - dims[i]];
        if (size >= 0 && size != values[k]->shape[i]) {
          PyErr_SetNone(DimensionsDiffer());
          throw py::error_already_set();
        }
        size = values[k]->shape[i];
      }
    }
  }

  std::vector<ValueRef> Execute(const std::vector<ValueRef>& inputs, const RunExtras& extras,
                                py::handle allocator) const {
    RunObserver observer(extras);
    std::vector<ValueRef> results;
    try {
      observer.CheckTerminated(static_cast<size_t>(-1));
      const UsingAllocator limited(allocator);
      const WithoutGil released;
      results = plan_.Run(inputs, observer.needed() ? &observer : nullptr);
    } catch (const StepError& error) {
      RaiseFailure(static_cast<int64_t>(error.step), error.what());
    }
    observer.ReportTimes();
    return results;
  }

  Plan plan_;
  std::shared_ptr<Arena> arena_ = std::make_shared<Arena>();
  py::object coerce_, own_, allocator_;
  std::vector<Input> inputs_;
  size_t named_sizes_ = 0;
};

}  // namespace onnx_light::python
