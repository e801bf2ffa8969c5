#pragma once

namespace onnx_light_cpu {

// Registers the SIMD kernels for this processor, and behind them the built-ins for whatever they decline.
// Explicit registrations stay ahead, and a repeat does nothing. Throws if ONNX_LIGHT_CPU_SIMD names no level.
void RegisterAllKernels();

}  // namespace onnx_light_cpu
