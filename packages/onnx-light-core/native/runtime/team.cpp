#include "team.h"

#include <algorithm>
#include <chrono>
#include <system_error>
#include <thread>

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
// Each thread wakes this many of those after it, so that a large team wakes in a few rounds.
constexpr int kFollowers = 4;
// A worker that has finished its own share helps with this many others. The caller looks at them all.
constexpr int kMostSharesToHelp = 4;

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

}  // namespace

std::atomic<int> runs_in_progress{0};

void Team::Board::Post(const Job& job) {
  const uint64_t last = version.load(std::memory_order_relaxed);
  version.store(last + 1, std::memory_order_relaxed);
  task.store(job.task, std::memory_order_release);
  data.store(job.data, std::memory_order_release);
  first.store(job.first, std::memory_order_release);
  count.store(job.count, std::memory_order_release);
  threads.store(job.threads, std::memory_order_release);
  mode.store(job.mode, std::memory_order_release);
  version.store(last + 2);
}

bool Team::Board::ReadNewer(uint64_t& seen, Job& job) const {
  const uint64_t current = version.load();
  if (current == seen || current % 2 != 0) return false;
  job = {task.load(), data.load(), first.load(), count.load(), threads.load(), mode.load()};
  if (version.load() != current) return false;
  seen = current;
  return true;
}

// A waker first changes what the sleeper waits for, and then looks at `is_asleep`. The sleeper does the same
// the other way round, so at least one of them sees the other.
void Team::Member::Wake() {
  if (!is_asleep.load() || !is_asleep.exchange(false)) return;
  const std::lock_guard<std::mutex> hold(mutex);
  woken.notify_one();
}

template <class Ready>
void Team::Member::SleepUnless(const Ready& ready) {
  std::unique_lock<std::mutex> hold(mutex);
  is_asleep.store(true);
  if (ready()) is_asleep.store(false);
  woken.wait(hold, [&] { return !is_asleep.load(); });
}

void Team::Grow(int threads) {
  try {
    for (; threads_ < threads; ++threads_) std::thread([this, thread = threads_] { Serve(thread); }).detach();
  } catch (const std::system_error&) {  // The system allows no more threads.
  }
}

void Team::WakeFollowers(const Job& job, int thread) {
  const int first = thread * kFollowers + 1;
  for (int follower = first; follower < std::min(job.threads, first + kFollowers); ++follower)
    members_[follower].Wake();
}

int64_t Team::RunShare(const Job& job, int share, int thread) {
  const int64_t begin = job.first + ShareStart(job.count, job.threads, share);
  const int64_t end = job.first + ShareStart(job.count, job.threads, share + 1);
  std::atomic<int64_t>& next = members_[share].next;
  int64_t done = 0;
  for (int64_t seen = next.load(std::memory_order_relaxed); seen < end;) {
    const int64_t number = std::max(seen, begin);
    if (!next.compare_exchange_weak(seen, number + 1, std::memory_order_relaxed)) continue;
    job.task(job.data, number - job.first, thread);
    ++done;
    seen = number + 1;
  }
  return done;
}

void Team::Serve(int thread) {
  Member& self = members_[thread];
  uint64_t seen = 0;
  Job job{};
  const auto has_job = [&] { return board_.ReadNewer(seen, job) && thread < job.threads; };
  const auto patience = [] {
    return runs_in_progress.load(std::memory_order_relaxed) > 0 ? kSpinWithinRun : kSpinBetweenRuns;
  };
  for (;;) {
    if (!SpinUntil(has_job, patience)) {
      // Any wake-up ends the sleep: one that came too late for its job still means that more is on the way.
      self.SleepUnless([&] { return board_.version.load() != seen && thread < board_.threads.load(); });
      continue;
    }
    WakeFollowers(job, thread);
    FloatingPointMode::FromBits(job.mode).Apply();
    for (int i = 0; i < std::min(job.threads, 1 + kMostSharesToHelp); ++i) {
      if (const int64_t done = RunShare(job, (thread + i) % job.threads, thread)) {
        self.finished.fetch_add(done);
        members_[0].Wake();
      }
    }
  }
}

int64_t Team::NewlyFinished(int threads) {
  int64_t total = 0;
  for (int thread = 1; thread < threads; ++thread) {
    const int64_t finished = members_[thread].finished.load();
    total += finished - counted_[thread];
    counted_[thread] = finished;
  }
  return total;
}

void Team::Run(int threads, int64_t count, OlTask task, void* data) {
  Grow(threads);
  const Job job{
      task, data, tasks_so_far_, count, std::min(threads, threads_), FloatingPointMode::Current().bits()};
  tasks_so_far_ += count;
  board_.Post(job);
  WakeFollowers(job, 0);
  int64_t left = count;
  for (int share = 0; share < job.threads; ++share) left -= RunShare(job, share, 0);

  const auto is_done = [&] { return left == 0 || (left -= NewlyFinished(job.threads)) == 0; };
  while (!SpinUntil(is_done, [] { return kSpinWithinRun; })) members_[0].SleepUnless(is_done);
}

}  // namespace onnx_light::internal
