// Rounding of sizes. These functions are always inlined, so the per-target files may use them too.
#pragma once

#include <cstdint>

namespace onnx_light_cpu {

constexpr int64_t kCacheLineBytes = 64;

[[gnu::always_inline]] constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
[[gnu::always_inline]] constexpr int64_t RoundUp(int64_t a, int64_t unit) { return CeilDiv(a, unit) * unit; }

}  // namespace onnx_light_cpu
