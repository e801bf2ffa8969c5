// For Python extension modules; it needs no binding library.
#pragma once

#include <Python.h>
#include <onnx_light/plugin.h>

namespace onnx_light::core::runtime {

// A new reference to the capsule that `onnx_light.native_kernels` takes, or null with a Python error set.
inline PyObject* ExportKernels(const KernelList& kernels) {
  // PyCapsule_Import would import only the package, which need not have loaded its extension yet.
  PyObject* runtime = PyImport_ImportModule("onnx_light._native");
  PyObject* capsule = runtime ? PyObject_GetAttrString(runtime, "api") : nullptr;
  const auto* api =
      capsule ? static_cast<const OlApi*>(PyCapsule_GetPointer(capsule, OL_API_CAPSULE)) : nullptr;
  Py_XDECREF(capsule);
  Py_XDECREF(runtime);
  if (!api) return nullptr;
  if (api->abi_version == OL_ABI_VERSION) detail::api = api;  // otherwise `native_kernels` refuses the list
  return PyCapsule_New(const_cast<OlKernelList*>(kernels.get()), OL_KERNELS_CAPSULE, nullptr);
}

}  // namespace onnx_light::core::runtime
