// Giving up and taking the GIL, in ways that are safe for a daemon thread while Python exits.
#pragma once

#include <pybind11/pybind11.h>

#include <chrono>
#include <thread>
#include <utility>

namespace onnx_light::python {

namespace py = pybind11;

// A thread that asks for the GIL during exit is ended by pthread_exit. That unwinds the stack, runs our
// destructors without the GIL and aborts in the first noexcept function. So the thread sleeps here instead.
// `action` calls only C functions. Inlined into a destructor, this would lose its guard.
template <class Action>
PYBIND11_NOINLINE void SleepIfExiting(const Action& action) {
  struct Guard {
    bool unwinding = true;
    ~Guard() {
      while (unwinding) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  } guard;
  action();
  guard.unwinding = false;
}

// Python code may give the GIL up at any point.
inline py::object CallPython(py::handle function, const py::tuple& arguments) {
  PyObject* result = nullptr;
  SleepIfExiting([&] { result = PyObject_Call(function.ptr(), arguments.ptr(), nullptr); });
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

// This is set while this thread runs a plan. PyGILState_Ensure would crash once the interpreter is gone.
inline thread_local PyThreadState* paused_state = nullptr;

class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()), outer_(std::exchange(paused_state, state_)) {}
  WithoutGil(const WithoutGil&) = delete;
  ~WithoutGil() {
    paused_state = outer_;
    SleepIfExiting([&] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState *state_, *outer_;
};

// Holds the GIL for a scope. It works on any thread, whether or not that has the GIL already.
class WithGil {
 public:
  WithGil() {
    if (paused_state && py::detail::get_thread_state_unchecked() != paused_state) {
      resumed_ = std::exchange(paused_state, nullptr);
      SleepIfExiting([&] { PyEval_RestoreThread(resumed_); });
    } else {
      SleepIfExiting([&] { ensured_ = PyGILState_Ensure(); });
    }
  }
  WithGil(const WithGil&) = delete;
  ~WithGil() {
    if (resumed_) {
      paused_state = PyEval_SaveThread();
    } else {
      PyGILState_Release(ensured_);
    }
  }

 private:
  PyThreadState* resumed_ = nullptr;
  PyGILState_STATE ensured_ = PyGILState_LOCKED;
};

}  // namespace onnx_light::python
