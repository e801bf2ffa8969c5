#include "simd/caches.h"

#include <algorithm>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#else
#include <fstream>
#endif

namespace onnx_light_cpu {
namespace {

// Returns 0 if it is not known.
int64_t ReportedBytes() {
#if defined(__x86_64__)
  constexpr unsigned kCacheLeaf = 0x80000006;  // The upper half of ECX has the size in KiB.
  unsigned description = 0, unused = 0;
  __get_cpuid(kCacheLeaf, &unused, &unused, &description, &unused);
  return int64_t{description >> 16} << 10;
#elif defined(__APPLE__)
  const auto read = [](const char* name) {
    int64_t value = 0;
    size_t bytes = sizeof value;
    sysctlbyname(name, &value, &bytes, nullptr, 0);
    return value;
  };
  // The cores of a cluster share one cache.
  return read("hw.perflevel0.l2cachesize") / std::max<int64_t>(1, read("hw.perflevel0.cpusperl2"));
#else
  int64_t kilobytes = 0;
  std::ifstream("/sys/devices/system/cpu/cpu0/cache/index2/size") >> kilobytes;
  return kilobytes << 10;
#endif
}

}  // namespace

int64_t SecondLevelCacheBytes() {
  // A size outside these bounds is that of a shared cache, or a virtual machine's invention.
  constexpr int64_t kLeast = 256 << 10, kUsual = 512 << 10, kMost = 2 << 20;
  static const int64_t reported = ReportedBytes();
  return reported > 0 ? std::clamp(reported, kLeast, kMost) : kUsual;
}

}  // namespace onnx_light_cpu
