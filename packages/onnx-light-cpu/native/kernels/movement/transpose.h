#pragma once

#include "kernels/kernels.h"

namespace onnx_light_cpu {

// Transposes `count` dense matrices of rows x columns, on all threads.
void TransposeMatrices(KernelCall& call, const float* from, float* to, int64_t count, int64_t rows,
                       int64_t columns);

}  // namespace onnx_light_cpu
