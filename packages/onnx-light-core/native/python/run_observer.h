// What Python may ask of one run besides its outputs: to stop it, time it, or look at its steps.
#pragma once

#include <chrono>
#include <map>

#include "../runtime/plan.h"
#include "arrays.h"

namespace onnx_light::python {

struct Control {
  std::atomic<bool> terminate{false};
};

using Clock = std::chrono::steady_clock;

// Each field may be null or None.
struct RunExtras {
  const Control* control = nullptr;
  py::handle on_step = {};  // It is called with (step, inputs, outputs).
  py::handle times = {};    // This list receives (start, end) of every step, in seconds.
  py::handle kept = {};     // These are the positions of the outputs to return as StateTensor.
  // It is called with (the plan's id, step, inputs, outputs) for the steps of subgraphs. Step -1 stands for
  // the start of a subgraph, and has its inputs.
  py::handle on_body_step = {};
  py::handle body_seconds = {};  // This dict receives the total time of each step, by the subgraph's id.
};

inline bool Given(py::handle object) { return object && !object.is_none(); }

// One call from Python, which the subgraphs that run inside it share.
class CurrentRun {
 public:
  explicit CurrentRun(const RunExtras& given) : extras(given), outer_(std::exchange(current_, this)) {}
  CurrentRun(const CurrentRun&) = delete;
  ~CurrentRun() { current_ = outer_; }

  // Returns the run that this thread is inside, or null.
  static CurrentRun* Get() { return current_; }

  void CheckTerminated(size_t step) const {
    if (extras.control && extras.control->terminate) throw StepError(step, "the run was terminated");
  }

  // Lets Python's signal handlers run now and then, so that Ctrl-C stops a loop. It takes the GIL for that.
  void CheckSignals() {
    constexpr std::chrono::milliseconds kInterval(100);
    const Clock::time_point now = Clock::now();
    if (last_check_ == Clock::time_point()) last_check_ = now;
    if (now - last_check_ < kInterval) return;
    last_check_ = now;
    const FloatingPointScope restore_mode(FloatingPointMode::Current());
    const WithGil gil;
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
  }

  void ReportBodySeconds() const {
    for (const auto& [id, seconds] : body_seconds) {
      py::list totals;
      for (const double total : seconds) totals.append(total);
      extras.body_seconds[py::int_(id)] = totals;
    }
  }

  const RunExtras& extras;
  std::map<uintptr_t, std::vector<double>> body_seconds;

 private:
  static inline thread_local CurrentRun* current_ = nullptr;
  CurrentRun* outer_;
  Clock::time_point last_check_;
};

// Watches one run of one plan.
class RunObserver : public Observer {
 public:
  // `body_id` is 0 for the main graph. `on_shapes` may be null; see PythonPlan::ReportShapes.
  RunObserver(CurrentRun& run, uintptr_t body_id, py::handle on_shapes, const std::vector<ValueRef>& inputs)
      : run_(run),
        body_id_(body_id),
        on_step_(body_id ? run.extras.on_body_step : run.extras.on_step),
        on_shapes_(on_shapes),
        timed_(Given(body_id ? run.extras.body_seconds : run.extras.times)) {
    if (!on_shapes_) return;
    for (const ValueRef& input : inputs) NoteShape(input);
  }

  bool needed() const { return run_.extras.control || on_shapes_ || ReadsValues() || timed_; }
  bool ReadsValues() const override { return Given(on_step_); }

  void BeforeBody(const std::shared_ptr<BufferPool>& pool, const std::vector<ValueRef>& values) const {
    if (!ReadsValues()) return;
    const WithGil gil;
    py::list inputs;
    for (const ValueRef& value : values) inputs.append(ReadOnlyView(pool, value.get()));
    CallPython(on_step_, py::make_tuple(body_id_, -1, inputs, py::list()));
  }

  void BeforeStep(size_t step) override {
    run_.CheckTerminated(step);
    NoteTime();
  }

  void AfterStep(size_t step, const Call& call) override {
    NoteTime();
    for (size_t i = 0; on_shapes_ && i < call.num_outputs; ++i) NoteShape(call.outputs[i]);
    if (!ReadsValues()) return;
    const WithGil gil;
    py::list inputs, outputs;
    for (size_t i = 0; i < call.num_inputs; ++i) inputs.append(ReadOnlyView(call.pool, call.input(i)));
    for (size_t i = 0; i < call.num_outputs; ++i)
      outputs.append(ReadOnlyView(call.pool, call.outputs[i].get()));
    if (body_id_) {
      CallPython(on_step_, py::make_tuple(body_id_, step, inputs, outputs));
    } else {
      CallPython(on_step_, py::make_tuple(step, inputs, outputs));
    }
  }

  // Adds a subgraph's times to the run's totals. It takes the GIL only if shapes are watched.
  void AfterBody() const {
    if (timed_) {
      std::vector<double>& totals = run_.body_seconds[body_id_];
      totals.resize(times_.size() / 2);
      for (size_t step = 0; step < totals.size(); ++step)
        totals[step] += times_[2 * step + 1] - times_[2 * step];
    }
    if (!on_shapes_) return;
    const WithGil gil;
    ReportShapes();
  }

  // Hands Python what was noted while the run did not hold the GIL.
  void Report() const {
    for (size_t i = 0; i + 1 < times_.size(); i += 2) {
      run_.extras.times.attr("append")(py::make_tuple(times_[i], times_[i + 1]));
    }
    run_.ReportBodySeconds();
    if (on_shapes_) ReportShapes();
  }

 private:
  void ReportShapes() const {
    py::list described;
    for (const auto& [dtype, shape] : shapes_) {
      if (dtype == 0) {
        described.append(py::none());
      } else {
        described.append(py::make_tuple(dtype, ShapeTuple(shape.data(), shape.size())));
      }
    }
    CallPython(on_shapes_, py::make_tuple(described));
  }

  void NoteTime() {
    if (timed_) times_.push_back(std::chrono::duration<double>(Clock::now().time_since_epoch()).count());
  }

  void NoteShape(const ValueRef& value) {
    auto& [dtype, shape] = shapes_.emplace_back();
    if (!value) return;
    dtype = value->dtype;
    shape.assign(value->shape, value->shape + value->rank);
  }

  CurrentRun& run_;
  const uintptr_t body_id_;
  const py::handle on_step_, on_shapes_;
  const bool timed_;
  std::vector<double> times_;
  std::vector<std::pair<int32_t, std::vector<int64_t>>> shapes_;
};

}  // namespace onnx_light::python
