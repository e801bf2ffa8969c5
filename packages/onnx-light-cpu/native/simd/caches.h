// The size of the processor's caches, which decides the size of a product's blocks.
#pragma once

#include <cstdint>

namespace onnx_light_cpu {

// Returns the bytes of second-level cache that one core has, or 512 KiB if the system does not say.
int64_t SecondLevelCacheBytes();

}  // namespace onnx_light_cpu
