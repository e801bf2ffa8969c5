#include "thread_pool.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>

#include "floating_point.h"

#ifndef _WIN32
#include <pthread.h>
#include <sched.h>
#endif
#if defined(__x86_64__) || defined(_M_X64)
#include <emmintrin.h>
#endif

namespace onnx_light::internal {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::microseconds;

// Waking a sleeper takes 30 to 100 microseconds, far longer than the gap between two steps. A waiter yields
// early all the same, because the thread it waits for may need this very core.
constexpr microseconds kSpinWithinRun{2000}, kSpinBetweenRuns{200}, kYieldAfter{30};
constexpr int kSpinsPerClockReading = 32;

void Pause() {
#if defined(__x86_64__) || defined(_M_X64)
  _mm_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

// Spins until ready(), or gives up and returns false once the wait is longer than patience().
template <class Ready, class Patience>
bool SpinUntil(const Ready& ready, const Patience& patience) {
  for (Clock::time_point start;;) {
    for (int i = 0; i < kSpinsPerClockReading; ++i) {
      if (ready()) return true;
      Pause();
    }
    const Clock::time_point now = Clock::now();
    if (start == Clock::time_point()) start = now;
    if (now - start > patience()) return false;
    if (now - start > kYieldAfter) std::this_thread::yield();
  }
}

struct Job {
  // Thread t starts on share t, so that it meets the data it left in its cache during the step before.
  struct alignas(64) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };
  OlTask task;
  void* data;
  int threads;
  FloatingPointMode mode = FloatingPointMode::Current();
  Share shares[kMaxThreads];

  void Work(int thread) {
    for (int i = 0; i < threads; ++i) {
      Share& share = shares[(thread + i) % threads];
      while (share.next.load(std::memory_order_relaxed) < share.end) {
        const int64_t index = share.next.fetch_add(1, std::memory_order_relaxed);
        if (index < share.end) task(data, index, thread);
      }
    }
  }
};

struct alignas(64) Worker {
  // A caller moves it from kFree to kOffered, and back to kFree; the worker from kOffered to kDone.
  enum State { kFree, kReserved, kOffered, kWorking, kDone };
  std::atomic<State> state{kFree};
  Job* job = nullptr;
  int thread = 0;
  std::atomic<int> sleepers{0};
  std::mutex mutex;
  std::condition_variable changed;

  void Set(State next) {
    state.store(next);
    if (sleepers.load() == 0) return;
    const std::lock_guard<std::mutex> hold(mutex);
    changed.notify_all();
  }

  template <class Patience>
  void Await(State wanted, const Patience& patience) {
    const auto ready = [&] { return state.load() == wanted; };
    if (SpinUntil(ready, patience)) return;
    std::unique_lock<std::mutex> hold(mutex);
    ++sleepers;
    // Any wake-up ends the sleep: one that came too late for its job still means that more is on the way.
    if (!ready()) changed.wait(hold);
    --sleepers;
  }
};

// The pool is never destroyed, and its threads are detached, so exit waits for nothing.
struct Pool {
  std::atomic<int> count{0};
  std::atomic<int> runs{0};
  std::mutex growing;
  Worker* workers[kMaxThreads];

  void Serve(Worker& worker) {
    for (;;) {
      worker.Await(Worker::kOffered, [&] {
        return runs.load(std::memory_order_relaxed) > 0 ? kSpinWithinRun : kSpinBetweenRuns;
      });
      Worker::State offered = Worker::kOffered;
      if (!worker.state.compare_exchange_strong(offered, Worker::kWorking)) continue;
      worker.job->mode.Apply();
      worker.job->Work(worker.thread);
      worker.Set(Worker::kDone);
    }
  }

  void Grow(int wanted) {
    const std::lock_guard<std::mutex> hold(growing);
    for (int have = count.load(); have < wanted; ++have) {
      Worker* worker = new Worker;
      try {
        std::thread([this, worker] { Serve(*worker); }).detach();
      } catch (const std::system_error&) {  // The system allows no more threads.
        delete worker;
        return;
      }
      workers[have] = worker;
      count.store(have + 1);
    }
  }
};

Pool*& ThePool() {
  static Pool* pool = [] {
#ifndef _WIN32
    pthread_atfork(nullptr, nullptr, [] { ThePool() = new Pool; });  // A child has none of the threads.
#endif
    return new Pool;
  }();
  return pool;
}

int AffinityCores() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return static_cast<int>(std::thread::hardware_concurrency());
}

std::atomic<int> usable_cores{0};  // It is 0 until it is first needed or set.

}  // namespace

void SetUsableCores(int cores) { usable_cores = std::clamp(cores, 1, kMaxThreads); }

int UsableCores() {
  if (usable_cores == 0) SetUsableCores(AffinityCores());
  return usable_cores;
}

void ParallelFor(int threads, int64_t count, OlTask task, void* data) {
  threads = static_cast<int>(std::min<int64_t>(std::min(threads, kMaxThreads), count));
  if (threads <= 1) {
    for (int64_t index = 0; index < count; ++index) task(data, index, 0);
    return;
  }
  Job job;
  job.task = task;
  job.data = data;
  job.threads = threads;
  for (int t = 0; t < threads; ++t) {
    job.shares[t].next.store(count * t / threads, std::memory_order_relaxed);
    job.shares[t].end = count * (t + 1) / threads;
  }

  // Sessions that run side by side each get their own workers, as long as there are cores for them.
  const int most_workers = std::max(threads, UsableCores()) - 1;
  Pool& pool = *ThePool();
  Worker* team[kMaxThreads];
  int size = 0;
  for (int i = 0; size < threads - 1 && i < most_workers; ++i) {
    if (i >= pool.count.load()) pool.Grow(i + 1);
    if (i >= pool.count.load()) break;
    Worker& worker = *pool.workers[i];
    Worker::State free = Worker::kFree;
    if (!worker.state.compare_exchange_strong(free, Worker::kReserved)) continue;
    team[size++] = &worker;
    worker.job = &job;
    worker.thread = size;
    worker.Set(Worker::kOffered);
  }

  job.Work(0);

  for (int i = 0; i < size; ++i) {
    Worker& worker = *team[i];
    Worker::State offered = Worker::kOffered;
    if (worker.state.compare_exchange_strong(offered, Worker::kFree)) continue;
    while (worker.state.load() != Worker::kDone) worker.Await(Worker::kDone, [] { return kSpinWithinRun; });
    worker.state.store(Worker::kFree);
  }
}

RunInProgress::RunInProgress() { ThePool()->runs.fetch_add(1, std::memory_order_relaxed); }
RunInProgress::~RunInProgress() { ThePool()->runs.fetch_sub(1, std::memory_order_relaxed); }

}  // namespace onnx_light::internal
