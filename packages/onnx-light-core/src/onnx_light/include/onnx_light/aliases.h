// The names that code written for ONNX's own C++ library expects.
#pragma once

#include <onnx_light/api.h>

// Define ONNX_LIGHT_NO_ONNX_ALIASES in a file that also includes that library.
#ifndef ONNX_LIGHT_NO_ONNX_ALIASES
#ifndef ONNX_API
#define ONNX_API
#endif
#ifndef ONNX_NAMESPACE
#define ONNX_NAMESPACE ONNX_LIGHT_NAMESPACE
#endif
namespace onnx = ONNX_LIGHT_NAMESPACE;
#endif
