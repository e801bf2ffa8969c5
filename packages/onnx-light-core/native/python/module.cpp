// The extension module onnx_light._native; _native.pyi describes it.
#include <pybind11/pybind11.h>

#include "../kernels/builtins.h"
#include "../runtime/cores.h"
#include "../runtime/guard_bytes.h"
#include "../runtime/thread_pool.h"
#include "arrays.h"
#include "function_kernel.h"
#include "mapped_file.h"
#include "nodes.h"
#include "python_plan.h"
#include "sampling.h"
#include "string_movement.h"
#include "subgraphs.h"
#include "text_kernels.h"

namespace onnx_light::python {
namespace {

py::object DescribeTuning(const OlTuning* tuning) {
  if (!tuning) return py::none();
  py::list parameters;
  for (size_t i = 0; i < tuning->num_parameters; ++i) {
    const OlParameter& p = *tuning->parameters[i];
    py::list candidates;
    for (size_t k = 0; k < p.num_candidates; ++k) candidates.append(p.candidates[k]);
    parameters.append(py::make_tuple(p.name, p.default_value, p.minimum, p.maximum, py::tuple(candidates)));
  }
  return py::make_tuple(tuning->abi, py::tuple(parameters), tuning->workloads ? tuning->workloads : "[]",
                        tuning->shared_with ? tuning->shared_with : "");
}

py::list ListKernels(py::handle capsule) {
  const auto* list =
      static_cast<const OlKernelList*>(PyCapsule_GetPointer(capsule.ptr(), OL_KERNELS_CAPSULE));
  if (!list) throw py::error_already_set();
  CheckAbi(*list);
  py::list result;
  for (size_t i = 0; i < list->count; ++i) {
    const OlKernel& k = *list->kernels[i];
    result.append(py::make_tuple(py::capsule(&k), k.library, k.implementation, k.domain, k.op_type, k.device,
                                 k.since, k.until, k.dtypes, DescribeTuning(k.tuning),
                                 (k.flags & OL_KERNEL_ANY_LAYOUT) != 0));
  }
  return result;
}

py::object Offer(const py::capsule& kernel, py::handle node, py::handle tuning) {
  std::string reason;
  auto prepared = Prepared::Offer(*kernel.get_pointer<const OlKernel>(), DescribeNode(node, tuning), reason);
  return prepared ? py::cast(std::move(prepared)) : py::object(Text(reason));
}

py::list KeptBy(const Prepared& kernel) {
  py::list views;
  for (const KeptMemory& kept : kernel.kept())
    views.append(py::memoryview::from_memory(kept.data, static_cast<py::ssize_t>(kept.bytes), true));
  return views;
}

void Restore(Prepared& kernel, py::handle arrays) {
  std::vector<ValueRef> stored;
  for (const py::handle array : arrays) stored.push_back(ToValue(array));
  kernel.Restore(std::move(stored));
}

py::list TimeTasks(const py::function& work) {
  const TaskRecorder recorder;
  work();
  py::list jobs;
  for (const std::vector<double>& job : recorder.seconds) {
    py::list tasks;
    for (const double seconds : job) tasks.append(seconds);
    jobs.append(tasks);
  }
  return jobs;
}

// A `with` block in which Python code computes as the steps of a run do.
class Computing {
 public:
  explicit Computing(const Resources& resources)
      : mode_(resources.floating_point), threads_(resources.threads) {}

  void Enter() {
    outer_mode_ = FloatingPointMode::Current();
    mode_.Apply();
    ticket_ = BlasThreads::Get().Enter(threads_);
  }

  void Exit(const py::args&) {
    BlasThreads::Get().Leave(ticket_);
    outer_mode_.Apply();
  }

 private:
  FloatingPointMode mode_, outer_mode_ = mode_;
  int threads_;
  uint64_t ticket_ = 0;
};

void DefineBlas(py::module_& m) {
  m.def("add_blas_library", [](uintptr_t get, uintptr_t set, bool per_thread) {
    BlasThreads::Get().AddLibrary(get, set, per_thread);
  });
  m.def("blas_users", [] {
    py::dict threads;
    for (const auto& user : BlasThreads::Get().users()) threads[py::int_(user.ticket)] = user.thread;
    return threads;
  });
  m.def("begin_fork", [] { BlasThreads::Get().BeginFork(); });
  m.def("end_fork", [](bool in_child) { BlasThreads::Get().EndFork(in_child); }, py::arg("in_child"));
  py::class_<Computing>(m, "Computing")
      .def(py::init<const Resources&>())
      .def("__enter__", &Computing::Enter)
      .def("__exit__", &Computing::Exit);
}

void DefineMappedFile(py::module_& m) {
#ifndef _WIN32
  py::class_<MappedFile>(m, "MappedFile", py::buffer_protocol())
      .def(py::init<int, size_t>())
      .def_buffer(&MappedFile::Buffer)
      .def_property_readonly("truncated", &MappedFile::truncated)
      .def("evict", &MappedFile::Evict)
      .def_static("catch_truncation", &MappedFile::CatchTruncation);
#else
  // Files are read there and never mapped, so the class has no instances.
  m.attr("MappedFile") = py::module_::import("builtins").attr("type")("MappedFile", py::tuple(), py::dict());
#endif
}

}  // namespace

PYBIND11_MODULE(_native, m, py::mod_gil_not_used()) {
  // These make Python objects at their first call. Two threads that met there could hold up the collector for
  // ever.
  names();
  ObjectDtype();
  ImportNumpyAllocatorApi();
  m.attr("ABI_VERSION") = OL_ABI_VERSION;
  m.attr("api") = py::capsule(&kApi, OL_API_CAPSULE);
  m.attr("builtins") = py::capsule(kernels::Builtins().get(), OL_KERNELS_CAPSULE);
  m.attr("function_kernel") = py::capsule(FunctionKernel::List().get()->kernels[0]);
  m.attr("StepFailed") = py::handle(StepFailed());
  m.attr("DimensionsDiffer") = py::handle(DimensionsDiffer());
  m.def("set_dtypes", &SetDtypes);
  m.def("list_kernels", &ListKernels);
  m.def("offer", &Offer);
  m.def("guard_outputs", [](bool on) { guards_outputs = on; });
  m.def("draw_token", &sampling::Draw);
  m.def("set_usable_processors", &SetUsableProcessors);
  m.def("count_processors", &CountProcessors);
  m.def("count_physical_cores", py::overload_cast<>(&CountPhysicalCores));
  m.def("time_tasks", &TimeTasks);

  py::class_<Prepared, std::shared_ptr<Prepared>>(m, "Prepared")
      .def_property_readonly("restores", &Prepared::restores)
      .def("kept", &KeptBy)
      .def("restore", &Restore);
  py::class_<Resources, std::shared_ptr<Resources>>(m, "Resources")
      .def(py::init<int, size_t, bool>(), py::arg("threads"), py::arg("memory_limit"),
           py::arg("flush_denormals") = false)
      .def_readonly("threads", &Resources::threads)
      .def_property_readonly("flush_denormals",
                             [](const Resources& self) { return self.floating_point.flushes_denormals(); });
  py::class_<StateTensor>(m, "StateTensor")
      .def_property_readonly("shape", &StateTensor::Dimensions)
      .def("shortened", &StateTensor::Shorter)
      .def("numpy", &StateTensor::Copy);
  py::class_<Control>(m, "Control")
      .def(py::init<>())
      .def_property(
          "terminate", [](const Control& self) { return self.terminate.load(); },
          [](Control& self, bool value) { self.terminate = value; });
  py::class_<PythonPlan>(m, "Plan")
      .def(py::init<std::shared_ptr<Resources>, py::object, py::object>())
      .def_property_readonly("id", &PythonPlan::id)
      .def("add_input", &PythonPlan::AddInput)
      .def("require_nonzero", &PythonPlan::RequireNonzero)
      .def("report_shapes", &PythonPlan::ReportShapes)
      .def("watch", &PythonPlan::Watch)
      .def("add_constant", &PythonPlan::AddConstant)
      .def("pack", &PythonPlan::Pack)
      .def("add_step", &PythonPlan::AddStep)
      .def("finish", &PythonPlan::Finish)
      .def("run", [](const PythonPlan& self, py::handle feeds) { return self.Run(feeds, {}); })
      .def("run_with",
           [](const PythonPlan& self, py::handle feeds, py::handle control, py::handle on_step,
              py::handle times, py::handle kept, py::handle on_body_step, py::handle body_seconds) {
             const Control* given = control.is_none() ? nullptr : control.cast<Control*>();
             return self.Run(feeds, {given, on_step, times, kept, on_body_step, body_seconds});
           })
      .def("run_nested", &PythonPlan::RunNested);
  DefineBlas(m);
  DefineControlFlow(m);
  DefineMappedFile(m);
  DefineObjectKernels(m);
  DefineStringMovement(m);
  DefineTextKernels(m);
}

}  // namespace onnx_light::python
