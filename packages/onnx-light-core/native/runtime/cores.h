// How many processors and cores the process may run on.
#pragma once

#include <string>
#include <vector>

namespace onnx_light::internal {

// Counts the logical processors of the affinity mask.
int CountProcessors();
// Counts the cores that those belong to. Two threads on one core share its multipliers and its caches, so the
// second one gains a kernel nothing.
int CountPhysicalCores();
// Does the same for the listed processors, from a folder that is laid out as Linux's /sys/devices/system/cpu.
int CountPhysicalCores(const std::vector<int>& processors, const std::string& folder);

}  // namespace onnx_light::internal
