// The instruction sets, and how a kernel reaches the functions that were compiled for this processor.
//
// Every *.simd.cpp file is compiled once for each target, with OL_TARGET as its
// namespace. Those files keep to raw pointers and to functions of that namespace: a template or inline
// function from outside it might be the copy that the linker keeps, and then crash an older processor.
#pragma once

#include <cstddef>
#include <cstdint>

namespace onnx_light_cpu {

// The widest target has this many floats in a vector.
constexpr int kMaxLanes = 16;

enum class SimdLevel { kNone, kSse2, kAvx, kAvx2, kAvx512, kNeon };
constexpr const char* kLevelNames[] = {"none", "sse2", "avx", "avx2", "avx512", "neon"};

// Returns the processor's best level, capped by ONNX_LIGHT_CPU_SIMD. Throws if that names no level.
SimdLevel ActiveLevel();
const char* ActiveLevelName();
// Returns whether the active level has VNNI, or NEON's dot products. A cap of avx2 excludes AVX-VNNI.
bool HasByteDots();
// Returns whether the active level has AVX-512's bfloat16 instructions.
bool HasBfloat16();
// Returns whether vector additions run beside multiply-adds at no cost to them, as at the avx2 level of AMD's
// processors from Zen 3 on.
bool HasSpareAdders();

// The table of a plugin that has one element-wise function.
using ArrayFunction = void (*)(const float* x, float* y, int64_t count);

// Older compilers do not know AVX-VNNI.
#if __has_include(<avxvnniintrin.h>)
#define OL_KNOWS_AVX_VNNI 1
#endif

// Declares the table `k<Name>` that each target defines, and the function `Name()` that gives the active one.
#if defined(__x86_64__) || defined(_M_X64)
#define OL_SIMD_TABLE(Table, Name)                                                       \
  namespace baseline {                                                                   \
  extern const Table k##Name;                                                            \
  }                                                                                      \
  namespace avx2 {                                                                       \
  extern const Table k##Name;                                                            \
  }                                                                                      \
  namespace avx512 {                                                                     \
  extern const Table k##Name;                                                            \
  }                                                                                      \
  inline const Table& Name() {                                                           \
    static const Table& table = ActiveLevel() == SimdLevel::kAvx512 ? avx512::k##Name    \
                                : ActiveLevel() == SimdLevel::kAvx2 ? avx2::k##Name      \
                                                                    : baseline::k##Name; \
    return table;                                                                        \
  }
#else
#define OL_SIMD_TABLE(Table, Name) \
  namespace baseline {             \
  extern const Table k##Name;      \
  }                                \
  inline const Table& Name() { return baseline::k##Name; }
#endif

}  // namespace onnx_light_cpu
