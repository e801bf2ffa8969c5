// Decides which instruction set runs.
#include <onnx_light/api.h>

#include <cctype>
#include <cstdlib>
#include <iterator>

#include <onnx_light_cpu/simd/target.h>

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#elif defined(__x86_64__)
#include <cpuid.h>
#endif

namespace onnx_light_cpu {
namespace {

SimdLevel Supported() {
#if defined(ONNX_LIGHT_CPU_EMULATE_AVX512)
  return SimdLevel::kAvx512;
#elif defined(__x86_64__) || defined(_M_X64)
  // These also ask whether the system saves the registers. Every processor with AVX2 and FMA has F16C.
  if (!__builtin_cpu_supports("avx")) return SimdLevel::kSse2;
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return SimdLevel::kAvx;
  const bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                    __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return wide ? SimdLevel::kAvx512 : SimdLevel::kAvx2;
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

bool HasSpareAdders() {
#if defined(ONNX_LIGHT_CPU_EMULATE_AVX512)
  return true;
#elif defined(__x86_64__)
  constexpr unsigned kZen3Family = 0x19;
  unsigned signature = 0, unused = 0;
  if (ActiveLevel() != SimdLevel::kAvx2 || !__builtin_cpu_is("amd")) return false;
  __get_cpuid(1, &signature, &unused, &unused, &unused);
  const unsigned base_family = signature >> 8 & 0xF, extended_family = signature >> 20 & 0xFF;
  return base_family + extended_family >= kZen3Family;
#else
  return false;
#endif
}

#if defined(ONNX_LIGHT_CPU_EMULATE_AVX512)
bool HasByteDots() { return ActiveLevel() == SimdLevel::kAvx512; }
bool HasBfloat16() { return ActiveLevel() == SimdLevel::kAvx512; }
#elif defined(__x86_64__) || defined(_M_X64)
bool HasByteDots() {
  if (ActiveLevel() == SimdLevel::kAvx512) return __builtin_cpu_supports("avx512vnni");
#if defined(OL_KNOWS_AVX_VNNI)
  constexpr unsigned kAvxVnniBit = 1u << 4;  // It is in EAX of CPUID's leaf 7, subleaf 1.
  unsigned features = 0, unused = 0;
  return ActiveLevel() == SimdLevel::kAvx2 && Capped(SimdLevel::kAvx512) == SimdLevel::kAvx512 &&
         __get_cpuid_count(7, 1, &features, &unused, &unused, &unused) && (features & kAvxVnniBit);
#else
  return false;
#endif
}
bool HasBfloat16() { return ActiveLevel() == SimdLevel::kAvx512 && __builtin_cpu_supports("avx512bf16"); }
#else
bool HasByteDots() {
#if defined(__ARM_FEATURE_DOTPROD)
  return ActiveLevel() == SimdLevel::kNeon;
#elif defined(__aarch64__) && defined(__linux__)
  return ActiveLevel() == SimdLevel::kNeon && (getauxval(AT_HWCAP) & HWCAP_ASIMDDP);
#else
  return false;
#endif
}
bool HasBfloat16() { return false; }
#endif

}  // namespace onnx_light_cpu
