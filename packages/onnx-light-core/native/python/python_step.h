// A Python callable as a kernel. It takes the GIL for its own step only.
#pragma once

#include "../runtime/prepared.h"
#include "blas_threads.h"
#include "numpy_memory.h"
#include "object_kernels.h"

namespace onnx_light::python {

// This is the exception of the Python step that failed last on this thread.
inline thread_local PyObject* raised = nullptr;

inline py::object TakeRaised() {
  return raised ? py::reinterpret_steal<py::object>(std::exchange(raised, nullptr)) : py::none();
}

// Keeps an exception until the run, which cannot pass it through native frames, has ended.
inline void KeepRaised(const py::error_already_set& error) {
  if (error.trace()) PyException_SetTraceback(error.value().ptr(), error.trace().ptr());
  Py_XDECREF(std::exchange(raised, error.value().inc_ref().ptr()));
}

// NumPy loops over the other dimensions of an empty array, and holds the GIL while it does.
inline void RefuseVastEmpty(const Value* value) {
  if (!value || value->size != 0) return;
  int64_t product = 1;
  for (int i = 0; i < value->rank; ++i) product *= value->shape[i] ? value->shape[i] : 1;
  Require(product < int64_t{1} << 31, "an input is empty, but its other dimensions span ", product,
          " elements, which is too large");
}

inline py::tuple ArgumentsOf(const Call& call) {
  for (size_t i = 0; i < call.num_inputs; ++i) RefuseVastEmpty(call.input(i));
  py::tuple arguments(call.num_inputs);
  for (size_t i = 0; i < call.num_inputs; ++i) arguments[i] = ReadOnlyView(call.pool, call.input(i));
  return arguments;
}

// The callable takes the inputs and returns a tuple with one item for each output.
inline py::tuple CallFunction(const void* function, const Call& call) {
  const BlasLimit blas(call.threads);
  return CallPython(static_cast<PyObject*>(const_cast<void*>(function)), ArgumentsOf(call));
}

// Going through Python would take longer than many of these kernels do.
inline py::tuple CallObjectKernel(const void* kernel, const Call& call) {
  try {
    return static_cast<const ObjectKernel*>(kernel)->Call(ArgumentsOf(call));
  } catch (const py::builtin_exception& error) {
    error.set_error();
    throw py::error_already_set();
  }
}

template <py::tuple (*kCall)(const void*, const Call&)>
int RunPythonStep(const void* target, OlCall* raw) {
  Call& call = static_cast<Call&>(*raw);
  // A kernel may load or call a library that changes the mode, which must not reach the later steps.
  const FloatingPointScope restore_mode(FloatingPointMode::Current());
  const WithGil gil;
  try {
    const py::tuple results = kCall(target, call);
    for (size_t i = 0; i < call.num_outputs; ++i) call.outputs[i] = ToValue(py::object(results[i]));
    return OL_OK;
  } catch (const py::error_already_set& error) {
    if (const std::string reason = std::exchange(refusal, "");
        !reason.empty() && error.matches(PyExc_MemoryError)) {
      kApi.set_error(reason.c_str());
      return OL_FAILED;
    }
    KeepRaised(error);
    kApi.set_error("");
  } catch (const std::exception& error) {
    kApi.set_error(error.what());
  }
  return OL_FAILED;
}

template <py::tuple (*kCall)(const void*, const Call&)>
std::shared_ptr<Prepared> StepOf(void* target) {
  static const OlKernel kernel = [] {
    OlKernel made{};
    made.run = RunPythonStep<kCall>;
    made.release = [](void*) {};
    return made;
  }();
  return std::make_shared<Prepared>(kernel, target);
}

// The caller keeps `function` alive, in a place where Python's cycle collector sees it.
inline std::shared_ptr<Prepared> PythonStep(py::handle function) {
  if (py::isinstance<ObjectKernel>(function)) return StepOf<CallObjectKernel>(function.cast<ObjectKernel*>());
  return StepOf<CallFunction>(function.ptr());
}

}  // namespace onnx_light::python
