// Decides which instruction set runs.
#include <onnx_light/api.h>

#include <cctype>
#include <cstdlib>
#include <iterator>

#include <onnx_light_cpu/simd/target.h>
#include "simd/processor.h"

namespace onnx_light_cpu {
namespace {

SimdLevel Supported() {
#if defined(ONNX_LIGHT_CPU_EMULATE_AVX512)
  return SimdLevel::kAvx512;
#elif defined(__x86_64__) || defined(_M_X64)
  const Processor& processor = ThisProcessor();
  if (processor.has_avx512) return SimdLevel::kAvx512;
  if (processor.has_avx2) return SimdLevel::kAvx2;
  return processor.has_avx ? SimdLevel::kAvx : SimdLevel::kSse2;
#elif defined(__aarch64__)
  return SimdLevel::kNeon;
#else
  return SimdLevel::kNone;
#endif
}

SimdLevel Capped(SimdLevel supported) {
  const char* setting = std::getenv("ONNX_LIGHT_CPU_SIMD");
  std::string name = setting ? setting : "";
  for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  if (name.empty()) return supported;
  for (size_t i = 0; i < std::size(kLevelNames); ++i) {
    if (name != kLevelNames[i]) continue;
    // NEON and SSE2 stand at the same height.
    const auto height = [](SimdLevel level) { return level == SimdLevel::kNeon ? SimdLevel::kSse2 : level; };
    const SimdLevel cap = height(static_cast<SimdLevel>(i));
    return cap < height(supported) ? cap : supported;
  }
  onnx_light::core::runtime::Fail("ONNX_LIGHT_CPU_SIMD is '", setting,
                                  "'; expected none, sse2, avx2, avx512 or neon");
}

}  // namespace

SimdLevel ActiveLevel() {
  static const SimdLevel level = Capped(Supported());
  return level;
}

const char* ActiveLevelName() { return kLevelNames[static_cast<int>(ActiveLevel())]; }

#if defined(ONNX_LIGHT_CPU_EMULATE_AVX512)
bool HasByteDots() { return ActiveLevel() == SimdLevel::kAvx512; }
bool HasBfloat16() { return ActiveLevel() == SimdLevel::kAvx512; }
bool HasSpareAdders() { return true; }
#else
bool HasByteDots() {
  if (ActiveLevel() == SimdLevel::kAvx512) return ThisProcessor().has_avx512_vnni;
#if defined(OL_KNOWS_AVX_VNNI)
  const bool is_capped = Capped(SimdLevel::kAvx512) != SimdLevel::kAvx512;
  if (ActiveLevel() == SimdLevel::kAvx2) return !is_capped && ThisProcessor().has_avx_vnni;
#endif
  return ActiveLevel() == SimdLevel::kNeon && ThisProcessor().has_neon_dots;
}

bool HasBfloat16() { return ActiveLevel() == SimdLevel::kAvx512 && ThisProcessor().has_avx512_bf16; }

bool HasSpareAdders() {
  constexpr int kZen3Family = 0x19;
  return ActiveLevel() == SimdLevel::kAvx2 && ThisProcessor().is_amd && ThisProcessor().family >= kZen3Family;
}
#endif

}  // namespace onnx_light_cpu
