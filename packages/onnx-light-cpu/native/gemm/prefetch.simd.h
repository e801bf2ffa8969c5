// Prefetching for the tiles of every product.
#pragma once

#include <onnx_light_cpu/simd/vec.h>

namespace onnx_light_cpu::OL_TARGET {

constexpr int kCacheLine = 64;

// Walks through what the next call will read, a little in each step of a tile, and brings it into the
// second-level cache. The address is an integer because it may pass the end, which a prefetch ignores.
struct PrefetchCursor {
  uintptr_t address;
  int64_t step;

  OL_INLINE void Fetch() { __builtin_prefetch(reinterpret_cast<const void*>(address += step), 0, 2); }
};

// Fetches kFloats from start + offset on, which may lie outside the array, and takes them away from any other
// core at once. After a plain prefetch, the store would have to ask for that again.
template <int kFloats>
OL_INLINE void PrefetchForWriting(const float* start, int64_t offset) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(start) + offset * sizeof(float);
  OL_UNROLL for (size_t i = 0; i < kFloats * sizeof(float); i += kCacheLine) {
#if defined(OL_AVX2) || defined(OL_AVX512)
    __asm__ volatile("prefetchw (%0)" : : "r"(address + i));  // Haswell, which lacks it, takes it as a no-op.
#else
    __builtin_prefetch(reinterpret_cast<const void*>(address + i), 1);
#endif
  }
}

// A loop that streams through memory calls this when it reads kBytes at `here`.
template <int kBytes>
OL_INLINE void ReadAhead(const void* here) {
  constexpr int kDistance = 2048;  // far enough to cover the latency of memory
  const uintptr_t soon = reinterpret_cast<uintptr_t>(here) + kDistance;
  OL_UNROLL for (int i = 0; i < kBytes; i += kCacheLine)
      __builtin_prefetch(reinterpret_cast<const void*>(soon + i));
}

}  // namespace onnx_light_cpu::OL_TARGET
