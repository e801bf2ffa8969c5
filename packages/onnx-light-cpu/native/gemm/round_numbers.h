// Sums of round numbers may be exact, and the fast methods would round them, so their guards look for these.
#pragma once

#include <cstdint>

namespace onnx_light_cpu {

// A float is round if these bits are clear. An input is round if it has at most 20 significant bits, and a
// weight if it has at most 6, so that weights from bfloat16 are not.
constexpr int32_t kInputLowBits = (1 << 4) - 1, kWeightLowBits = (1 << 18) - 1;

}  // namespace onnx_light_cpu
