#include "cores.h"

#include <algorithm>
#include <fstream>
#include <set>
#include <thread>

#if defined(__linux__)
#include <sched.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(_WIN32)
#define NOMINMAX 1
#include <windows.h>
#endif

namespace onnx_light::internal {
namespace {

std::vector<int> AllowedProcessors() {
  std::vector<int> processors;
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
    for (int processor = 0; processor < CPU_SETSIZE; ++processor) {
      if (CPU_ISSET(processor, &allowed)) processors.push_back(processor);
    }
    return processors;
  }
#endif
  const int count = std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
  for (int processor = 0; processor < count; ++processor) processors.push_back(processor);
  return processors;
}

}  // namespace

int CountProcessors() { return static_cast<int>(AllowedProcessors().size()); }

int CountPhysicalCores(const std::vector<int>& processors, const std::string& folder) {
  std::set<int> cores;
  for (const int processor : processors) {
    // The list starts with the lowest processor of the core. One that has no list counts as a core.
    std::ifstream siblings(folder + "/cpu" + std::to_string(processor) + "/topology/thread_siblings_list");
    int lowest;
    cores.insert(siblings >> lowest ? lowest : processor);
  }
  return static_cast<int>(cores.size());
}

int CountPhysicalCores() {
#if defined(__APPLE__)
  int cores = 0;
  size_t bytes = sizeof cores;
  return sysctlbyname("hw.physicalcpu", &cores, &bytes, nullptr, 0) == 0 ? cores : CountProcessors();
#elif defined(_WIN32)
  DWORD bytes = 0;
  GetLogicalProcessorInformation(nullptr, &bytes);
  std::vector<SYSTEM_LOGICAL_PROCESSOR_INFORMATION> parts(bytes /
                                                          sizeof(SYSTEM_LOGICAL_PROCESSOR_INFORMATION));
  if (!GetLogicalProcessorInformation(parts.data(), &bytes)) return CountProcessors();
  return static_cast<int>(std::count_if(parts.begin(), parts.end(), [](const auto& part) {
    return part.Relationship == RelationProcessorCore;
  }));
#else
  return CountPhysicalCores(AllowedProcessors(), "/sys/devices/system/cpu");
#endif
}

}  // namespace onnx_light::internal
