#include "thread_pool.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "cores.h"
#include "team.h"

#ifndef _WIN32
#include <pthread.h>
#endif

namespace onnx_light::internal {
namespace {

// Sessions that run side by side each get a team of their own, as long as there are processors for them.
class Pool {
 public:
  // Returns how many of `wanted` workers may start, if no more than `most` may be busy in all.
  int Reserve(int wanted, int most) {
    int busy = busy_workers_.load(), granted;
    do {
      granted = std::min(wanted, most - busy);
    } while (granted > 0 && !busy_workers_.compare_exchange_weak(busy, busy + granted));
    return std::max(granted, 0);
  }
  void Return(int workers) { busy_workers_ -= workers; }

  // Returns a free team. `preferred` is tried first, and may be null.
  Team& Acquire(Team* preferred) {
    if (preferred && preferred->TryAcquire()) return *preferred;
    const std::lock_guard<std::mutex> hold(mutex_);
    for (Team* team : teams_) {
      if (team->TryAcquire()) return *team;
    }
    Team& team = *teams_.emplace_back(new Team);
    team.TryAcquire();
    return team;
  }

 private:
  alignas(64) std::atomic<int> busy_workers_{0};
  std::mutex mutex_;
  std::vector<Team*> teams_;
};

// A thread keeps to one team, whose workers then find their data in their caches.
thread_local Team* last_team = nullptr;
thread_local TaskRecorder* recorder = nullptr;
thread_local int nested_runs = 0;

Pool*& ThePool() {
  static Pool* pool = [] {
#ifndef _WIN32
    pthread_atfork(nullptr, nullptr, [] {  // A child has only the thread that forked.
      ThePool() = new Pool;
      last_team = nullptr;
      runs_in_progress = nested_runs > 0 ? 1 : 0;
    });
#endif
    return new Pool;
  }();
  return pool;
}

std::atomic<int> usable_processors{0};  // It is 0 until it is first needed or set.

void RecordTasks(int threads, int64_t count, OlTask task, void* data) {
  TaskRecorder& own = *std::exchange(recorder, nullptr);  // The jobs of a task count as part of it.
  std::vector<double>& seconds = own.seconds.emplace_back(count);
  // A task starts when the last one ends. Reading the clock would otherwise count as work that is not split.
  auto start = std::chrono::steady_clock::now();
  for (int thread = 0; thread < threads; ++thread) {
    for (int64_t i = ShareStart(count, threads, thread); i < ShareStart(count, threads, thread + 1); ++i) {
      task(data, i, thread);
      const auto end = std::chrono::steady_clock::now();
      seconds[i] = std::chrono::duration<double>(end - std::exchange(start, end)).count();
    }
  }
  recorder = &own;
}

}  // namespace

void SetUsableProcessors(int processors) { usable_processors = std::clamp(processors, 1, kMaxThreads); }

int UsableProcessors() {
  if (usable_processors == 0) SetUsableProcessors(CountProcessors());
  return usable_processors;
}

void ParallelFor(int threads, int64_t count, OlTask task, void* data) {
  threads = std::min(threads, kMaxThreads);
  const auto useful_threads = static_cast<int>(std::min<int64_t>(threads, count));
  if (useful_threads > 1 && recorder) return RecordTasks(useful_threads, count, task, data);
  Pool& pool = *ThePool();
  // All the workers that the caller may use are reserved, so that jobs with few tasks do not make more teams.
  const int workers =
      useful_threads > 1 ? pool.Reserve(threads - 1, std::max(threads, UsableProcessors()) - 1) : 0;
  if (workers == 0) {
    for (int64_t index = 0; index < count; ++index) task(data, index, 0);
    return;
  }
  Team& team = pool.Acquire(last_team);
  team.Run(std::min(useful_threads, workers + 1), count, task, data);
  team.Release();
  pool.Return(workers);
  last_team = &team;
}

RunInProgress::RunInProgress() {
  if (nested_runs++ == 0) runs_in_progress.fetch_add(1, std::memory_order_relaxed);
}

RunInProgress::~RunInProgress() {
  if (--nested_runs == 0) runs_in_progress.fetch_sub(1, std::memory_order_relaxed);
}

TaskRecorder::TaskRecorder() { recorder = this; }
TaskRecorder::~TaskRecorder() { recorder = nullptr; }

}  // namespace onnx_light::internal
