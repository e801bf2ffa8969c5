// The product as other plugins get it.
#pragma once

#include <onnx_light_cpu/api.h>

namespace onnx_light_cpu {

const OlCpuApi& LentApi();

}  // namespace onnx_light_cpu
