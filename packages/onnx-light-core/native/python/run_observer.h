// What Python may ask of one run besides its outputs: to stop it, time it, or look at its steps.
#pragma once

#include <chrono>

#include "../runtime/plan.h"
#include "arrays.h"

namespace onnx_light::python {

struct Control {
  std::atomic<bool> terminate{false};
};

// This is the Control of the run that this thread is inside. Subgraphs obey it too.
inline thread_local const Control* current_control = nullptr;

// Each field may be null or None.
struct RunExtras {
  const Control* control = nullptr;
  py::handle on_step = {};  // It is called with (step, inputs, outputs).
  py::handle times = {};    // This list receives (start, end) of every step, in seconds.
  py::handle kept = {};     // These are the positions of the outputs to return as StateTensor.
};

inline bool Given(py::handle object) { return object && !object.is_none(); }

class RunObserver : public Observer {
 public:
  // `on_shapes` may be null. See PythonPlan::ReportShapes.
  RunObserver(const RunExtras& extras, py::handle on_shapes, const std::vector<ValueRef>& inputs)
      : extras_(extras), on_shapes_(on_shapes), outer_(std::exchange(current_control, extras.control)) {
    if (!on_shapes_) return;
    for (const ValueRef& input : inputs) NoteShape(input);
  }
  ~RunObserver() override { current_control = outer_; }

  bool needed() const {
    return extras_.control || on_shapes_ || Given(extras_.on_step) || Given(extras_.times);
  }
  bool ReadsValues() const override { return Given(extras_.on_step); }

  void CheckTerminated(size_t step) const {
    if (extras_.control && extras_.control->terminate) throw StepError(step, "the run was terminated");
  }

  void BeforeStep(size_t step) override {
    CheckTerminated(step);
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
    CallPython(extras_.on_step, py::make_tuple(step, inputs, outputs));
  }

  // Hands Python what was noted while the run did not hold the GIL.
  void Report() const {
    for (size_t i = 0; i + 1 < times_.size(); i += 2) {
      extras_.times.attr("append")(py::make_tuple(times_[i], times_[i + 1]));
    }
    if (!on_shapes_) return;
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

 private:
  void NoteTime() {
    if (!Given(extras_.times)) return;
    const auto now = std::chrono::steady_clock::now().time_since_epoch();
    times_.push_back(std::chrono::duration<double>(now).count());
  }

  void NoteShape(const ValueRef& value) {
    auto& [dtype, shape] = shapes_.emplace_back();
    if (!value) return;
    dtype = value->dtype;
    shape.assign(value->shape, value->shape + value->rank);
  }

  const RunExtras& extras_;
  const py::handle on_shapes_;
  const Control* outer_;
  std::vector<double> times_;
  std::vector<std::pair<int32_t, std::vector<int64_t>>> shapes_;
};

}  // namespace onnx_light::python
