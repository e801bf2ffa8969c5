// The process's one thread pool.
#pragma once

#include <onnx_light/abi.h>

namespace onnx_light::internal {

constexpr int kMaxThreads = 256;

// Runs the tasks on the calling thread and on up to threads - 1 workers that are free just now. Any number
// of threads may call it at once, tasks included. A worker that is late finds its share taken by the others.
// The workers compute in the caller's floating-point mode.
void ParallelFor(int threads, int64_t count, OlTask task, void* data);

// Returns how many cores the process may keep busy. The pool grows past that only for a call that asks for
// more threads. It starts as the size of the CPU affinity mask, and a host that knows of a quota sets it.
int UsableCores();
void SetUsableCores(int cores);

// While one exists, idle workers spin a little longer before they sleep.
class RunInProgress {
 public:
  RunInProgress();
  RunInProgress(const RunInProgress&) = delete;
  ~RunInProgress();
};

}  // namespace onnx_light::internal
