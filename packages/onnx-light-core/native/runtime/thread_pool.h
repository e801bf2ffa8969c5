// The process's one thread pool.
#pragma once

#include <onnx_light/abi.h>

#include <vector>

namespace onnx_light::internal {

constexpr int kMaxThreads = 256;

// Runs the tasks on the calling thread and on up to threads - 1 workers that are free just now. Any number
// of threads may call it at once, tasks included. A worker that is late finds its share taken by the others.
// The workers compute in the caller's floating-point mode.
void ParallelFor(int threads, int64_t count, OlTask task, void* data);

// Returns how many threads the process may keep busy. The pool uses more only for a call that asks for more.
// It starts as the number of processors in the affinity mask, and a host that knows of a quota sets it.
int UsableProcessors();
void SetUsableProcessors(int processors);

// While one exists, idle workers spin a little longer before they sleep.
class RunInProgress {
 public:
  RunInProgress();
  RunInProgress(const RunInProgress&) = delete;
  ~RunInProgress();
};

// While one exists, its thread runs the tasks of its own jobs one after another, each under the number of the
// thread that would start on it, and times them. benchmarks/cores.py simulates larger machines from that.
class TaskRecorder {
 public:
  TaskRecorder();
  TaskRecorder(const TaskRecorder&) = delete;
  ~TaskRecorder();

  std::vector<std::vector<double>> seconds;  // by job and task
};

}  // namespace onnx_light::internal
