// For Python extension modules; it needs no binding library.
#pragma once

#include <Python.h>
#include <onnx_light/plugin.h>

namespace onnx_light::core::runtime {

// Returns a new reference to the capsule that `onnx_light.native_kernels` takes, or null with a Python error
// set.
inline PyObject* ExportKernels(const KernelList& kernels) {
  // PyCapsule_Import would import only the package, which need not have loaded its extension yet.
  PyObject* runtime = PyImport_ImportModule("onnx_light._native");
  PyObject* capsule = runtime ? PyObject_GetAttrString(runtime, "api") : nullptr;
  const auto* api =
      capsule ? static_cast<const OlApi*>(PyCapsule_GetPointer(capsule, OL_API_CAPSULE)) : nullptr;
  Py_XDECREF(capsule);
  Py_XDECREF(runtime);
  if (!api) return nullptr;
  // With another version, `native_kernels` refuses the list.
  if (api->abi_version == OL_ABI_VERSION) detail::api = api;
  return PyCapsule_New(const_cast<OlKernelList*>(kernels.get()), OL_KERNELS_CAPSULE, nullptr);
}

// Returns a new module whose attribute `kernels` is that capsule, for the kernels that `add` lists.
inline PyObject* NewKernelModule(const char* name, const char* library, const char* implementation,
                                 void (*add)(KernelList& list)) {
  // Both must outlive every session, so they are never freed.
  auto* definition =
      new PyModuleDef{PyModuleDef_HEAD_INIT, name, nullptr, -1, nullptr, nullptr, nullptr, nullptr, nullptr};
  auto* list = new KernelList(library, implementation);
  add(*list);
  PyObject* capsule = ExportKernels(*list);
  PyObject* module = capsule ? PyModule_Create(definition) : nullptr;
  if (module && PyModule_AddObjectRef(module, "kernels", capsule) < 0) Py_CLEAR(module);
#ifdef Py_GIL_DISABLED
  if (module) PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);  // Kernels always run without it.
#endif
  Py_XDECREF(capsule);
  return module;
}

}  // namespace onnx_light::core::runtime

// Defines the extension module of that name. `add_kernels` is a function that takes a KernelList&.
#define OL_PYTHON_MODULE(module, library, add_kernels)                                            \
  PyMODINIT_FUNC PyInit_##module() {                                                              \
    return onnx_light::core::runtime::NewKernelModule(#module, library, "portable", add_kernels); \
  }
