// A group of threads that works on one job at a time.
#pragma once

#include <onnx_light/abi.h>

#include <atomic>
#include <condition_variable>
#include <mutex>

#include "floating_point.h"
#include "thread_pool.h"

namespace onnx_light::internal {

// Workers spin longer between the jobs of a run than between runs. This counts the runs of the process.
extern std::atomic<int> runs_in_progress;

// The caller is thread 0, and the workers are the others. Moving a cache line from one core to another can
// take hundreds of nanoseconds, so a job is handed out by writing one line, whatever the size of the team.
//
// Tasks are numbered through all the jobs of a team. A worker that comes late to a job therefore finds its
// numbers taken, and touches nothing that belonged to it. So the caller waits for tasks, and never for
// workers.
//
// A team is never destroyed, and its threads are detached, so exit waits for nothing.
class Team {
 public:
  // Only the thread that has acquired the team may give it a job.
  bool TryAcquire() { return !is_acquired_.load(std::memory_order_relaxed) && !is_acquired_.exchange(true); }
  void Release() { is_acquired_.store(false, std::memory_order_release); }

  // Runs the tasks on up to `threads` threads, which must be no more than there are tasks. It starts the
  // workers that it lacks, as far as the system allows.
  void Run(int threads, int64_t count, OlTask task, void* data);

 private:
  // Processors fetch cache lines in pairs, so what different threads write lies this far apart.
  static constexpr size_t kApart = 128;

  struct Job {
    OlTask task;
    void* data;
    int64_t first, count;  // the number of its first task, and how many it has
    int threads;
    FloatingPointMode::Bits mode;
  };

  // The current job, under a sequence lock: `version` is odd while the other fields change.
  struct alignas(kApart) Board {
    std::atomic<uint64_t> version{0};
    std::atomic<OlTask> task{};
    std::atomic<void*> data{};
    std::atomic<int64_t> first{}, count{};
    std::atomic<int> threads{};
    std::atomic<FloatingPointMode::Bits> mode{};

    void Post(const Job& job);
    // Returns false if there is no other job than version `seen`, or if it is being written just now.
    bool ReadNewer(uint64_t& seen, Job& job) const;
  };

  struct Member {
    // Thread t starts on share t of a job, so that it meets the data that it left in its cache the step
    // before.
    alignas(kApart) std::atomic<int64_t> next{0};  // No task of its share below this number is left.
    std::atomic<int64_t> finished{0};              // It has run this many tasks, from any share.

    alignas(kApart) std::atomic<bool> is_asleep{false};
    std::mutex mutex;
    std::condition_variable woken;

    void Wake();
    template <class Ready>
    void SleepUnless(const Ready& ready);
  };

  void Grow(int threads);
  void Serve(int thread);
  void WakeFollowers(const Job& job, int thread);
  // Runs what is left of a share on this thread, and returns how many tasks that was.
  int64_t RunShare(const Job& job, int share, int thread);
  // Returns how many tasks the workers have finished since the last call.
  int64_t NewlyFinished(int threads);

  Board board_;
  Member members_[kMaxThreads];

  // The rest belongs to the thread that has acquired the team.
  alignas(kApart) std::atomic<bool> is_acquired_{false};
  int threads_ = 1;
  int64_t tasks_so_far_ = 0;
  int64_t counted_[kMaxThreads] = {};  // for each member, how much of `finished` is accounted for
};

// Returns the first task of a share. Those of a job are neighbours, and differ in size by at most one.
constexpr int64_t ShareStart(int64_t count, int threads, int share) { return count * share / threads; }

}  // namespace onnx_light::internal
