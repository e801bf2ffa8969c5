#include "simd/processor.h"

#include <algorithm>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__linux__)
#include <sys/auxv.h>

#include <fstream>
#endif
#if defined(__APPLE__)
#include <sys/sysctl.h>
#endif

namespace onnx_light_cpu {
namespace {

#if defined(__APPLE__)
// Returns 0 for a name that the system does not know.
int64_t SystemValue(const char* name) {
  int64_t value = 0;
  size_t bytes = sizeof value;
  sysctlbyname(name, &value, &bytes, nullptr, 0);
  return value;
}
#endif

#if defined(__x86_64__)
// The compilers' own __builtin_cpu_supports needs a library that clang does not link on Windows.
struct Cpuid {
  // A leaf that the processor lacks gives zeros.
  explicit Cpuid(unsigned leaf, unsigned subleaf = 0) {
    __get_cpuid_count(leaf, subleaf, &eax, &ebx, &ecx, &edx);
  }
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
};

bool HasAll(unsigned word, unsigned bits) { return (word & bits) == bits; }

// Returns the lower half of XCR0, which has a bit for each kind of register that the system saves.
unsigned SavedRegisters() {
  if (!HasAll(Cpuid(1).ecx, bit_OSXSAVE)) return 0;
  unsigned low, high;
  __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

Processor Examine() {
  constexpr unsigned kAvxRegisters = 0x06, kAvx512Registers = 0xE6;
  constexpr unsigned kAvxVnniBit = 1u << 4, kAvx512Bf16Bit = 1u << 5;
  constexpr unsigned kCacheLeaf = 0x80000006;  // The upper half of ECX has the size in KiB.
  const Cpuid basic(1), extended(7), further(7, 1);
  const unsigned saved = SavedRegisters();
  bool saves_avx512 = HasAll(saved, kAvx512Registers);
#if defined(__APPLE__)
  saves_avx512 = SystemValue("hw.optional.avx512f") != 0;  // macOS sets the bits only at their first use.
#endif

  Processor found;
  found.has_avx = HasAll(saved, kAvxRegisters) && HasAll(basic.ecx, bit_AVX);
  found.has_avx2 = found.has_avx && HasAll(basic.ecx, bit_FMA | bit_F16C) && HasAll(extended.ebx, bit_AVX2);
  found.has_avx512 = found.has_avx2 && saves_avx512 &&
                     HasAll(extended.ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL);
  found.has_avx_vnni = found.has_avx2 && HasAll(further.eax, kAvxVnniBit);
  found.has_avx512_vnni = found.has_avx512 && HasAll(extended.ecx, bit_AVX512VNNI);
  found.has_avx512_bf16 = found.has_avx512 && HasAll(further.eax, kAvx512Bf16Bit);
  found.is_amd = Cpuid(0).ebx == signature_AMD_ebx;
  const unsigned base_family = basic.eax >> 8 & 0xF, extended_family = basic.eax >> 20 & 0xFF;
  found.family = static_cast<int>(base_family + extended_family);
  found.second_level_cache_bytes = int64_t{Cpuid(kCacheLeaf).ecx >> 16} << 10;
  return found;
}
#else
Processor Examine() {
  Processor found;
#if defined(__ARM_FEATURE_DOTPROD)
  found.has_neon_dots = true;
#elif defined(__aarch64__) && defined(__linux__)
  found.has_neon_dots = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#endif
#if defined(__APPLE__)
  // The cores of a cluster share one cache.
  const int64_t sharers = std::max<int64_t>(1, SystemValue("hw.perflevel0.cpusperl2"));
  found.second_level_cache_bytes = SystemValue("hw.perflevel0.l2cachesize") / sharers;
#elif defined(__linux__)
  int64_t kilobytes = 0;
  std::ifstream("/sys/devices/system/cpu/cpu0/cache/index2/size") >> kilobytes;
  found.second_level_cache_bytes = kilobytes << 10;
#endif
  return found;
}
#endif

}  // namespace

const Processor& ThisProcessor() {
  static const Processor processor = [] {
    // A size outside these bounds is that of a shared cache, or a virtual machine's invention.
    constexpr int64_t kLeastCache = 256 << 10, kUsualCache = 512 << 10, kMostCache = 2 << 20;
    Processor found = Examine();
    int64_t& bytes = found.second_level_cache_bytes;
    bytes = bytes > 0 ? std::clamp(bytes, kLeastCache, kMostCache) : kUsualCache;
    return found;
  }();
  return processor;
}

}  // namespace onnx_light_cpu
