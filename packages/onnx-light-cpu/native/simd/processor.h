// What the processor says of itself. simd/target.h says what the kernels then use.
#pragma once

#include <cstdint>

namespace onnx_light_cpu {

// An x86 instruction set counts only if the system also saves its registers.
struct Processor {
  bool has_avx = false;
  bool has_avx2 = false;    // with FMA and F16C
  bool has_avx512 = false;  // F, BW, DQ and VL
  bool has_avx_vnni = false, has_avx512_vnni = false, has_avx512_bf16 = false;
  bool has_neon_dots = false;
  bool is_amd = false;
  int family = 0;  // of an x86 processor

  // That of one core. It is 512 KiB if the system does not say.
  int64_t second_level_cache_bytes = 0;
};

const Processor& ThisProcessor();

}  // namespace onnx_light_cpu
