#include <atomic>
#include <filesystem>
#include <fstream>
#include <random>
#include <thread>

#include "../../native/runtime/cores.h"
#include "../../native/runtime/floating_point.h"
#include "../../native/runtime/run_pools.h"
#include "../../native/runtime/thread_pool.h"
#include "check.h"

using namespace onnx_light::internal;

namespace {

bool FlushesInFact() {
  volatile float tiny = 1e-39f;
  return tiny * 0.5f == 0;
}

// Each task waits for the other, so one of them is sure to run on a worker.
TEST(WorkersComputeInTheModeOfEachCaller) {
  for (const bool flush : {true, false, true, false}) {
    const FloatingPointScope scope(FloatingPointMode::Standard(flush));
    struct Counts {
      std::atomic<int> started{0}, flushing{0};
    } counts;
    const OlTask task = [](void* data, int64_t, int32_t) {
      Counts& seen = *static_cast<Counts*>(data);
      ++seen.started;
      while (seen.started < 2) std::this_thread::yield();
      seen.flushing += FlushesInFact();
    };
    ParallelFor(2, 2, task, &counts);
    CHECK(counts.flushing == (FloatingPointMode::Current().flushes_denormals() ? 2 : 0));
  }
  CHECK(!FlushesInFact());
}

template <class Body>
void ForEachTask(int threads, int64_t count, Body body) {
  ParallelFor(
      threads, count,
      [](void* data, int64_t task, int32_t thread) { (*static_cast<Body*>(data))(task, thread); }, &body);
}

// The counts are plain integers, so ThreadSanitizer also checks that a job is ordered with its caller.
bool RunsEveryTaskOnce(int threads, int64_t count) {
  std::vector<int> by_task(count), by_thread(threads);
  ForEachTask(threads, count, [&](int64_t task, int thread) {
    ++by_task.at(task);
    ++by_thread.at(thread);
    if (task % 7 == 0) std::this_thread::yield();
  });
  int64_t total = 0;
  for (const int tasks : by_thread) total += tasks;
  return total == count && by_task == std::vector<int>(count, 1);
}

TEST(JobsOfAnySizeFollowEachOtherOnUpTo64Threads) {
  std::mt19937 random(0);
  for (int job = 0; job < 1000; ++job) CHECK(RunsEveryTaskOnce(1 + random() % 64, random() % 200));
}

TEST(SeveralCallersAndTheirTasksMayStartJobsAtOnce) {
  const int processors = UsableProcessors();
  SetUsableProcessors(64);
  std::atomic<int> wrong{0};
  std::vector<std::thread> callers;
  for (int caller = 0; caller < 4; ++caller) {
    callers.emplace_back([&] {
      for (int job = 0; job < 25; ++job)
        ForEachTask(8, 12, [&](int64_t task, int) { wrong += !RunsEveryTaskOnce(4, task); });
    });
  }
  for (std::thread& caller : callers) caller.join();
  SetUsableProcessors(processors);
  CHECK(wrong == 0);
}

// No task ends before all have started, so this ends only if every sleeper is woken, the caller among them.
TEST(ASleepingTeamOf64Wakes) {
  for (int round = 0; round < 3; ++round) {
    std::this_thread::sleep_for(std::chrono::milliseconds(30));
    std::atomic<int> started{0}, ended{0};
    ForEachTask(64, 64, [&](int64_t, int thread) {
      for (++started; started < 64;) std::this_thread::yield();
      if (thread != 0) std::this_thread::sleep_for(std::chrono::milliseconds(10));
      ++ended;
    });
    CHECK(ended == 64);
  }
}

TEST(ARecorderGivesEachTaskTheThreadOfItsShare) {
  const TaskRecorder recorder;
  std::vector<int> threads;
  ForEachTask(3, 7, [&](int64_t, int thread) { threads.push_back(thread); });
  CHECK(threads == std::vector<int>({0, 0, 1, 1, 2, 2, 2}));
  CHECK(recorder.seconds.size() == 1 && recorder.seconds[0].size() == 7);
}

TEST(ProcessorsOfOneCoreCountOnce) {
  const auto folder =
      std::filesystem::temp_directory_path() / ("cpus" + std::to_string(std::random_device()()));
  const char* siblings[] = {"0,2", "1,3", "0,2", "1,3", "4-5", "4-5"};
  for (int processor = 0; processor < 6; ++processor) {
    const auto topology = folder / ("cpu" + std::to_string(processor)) / "topology";
    std::filesystem::create_directories(topology);
    std::ofstream(topology / "thread_siblings_list") << siblings[processor] << "\n";
  }
  CHECK(CountPhysicalCores({0, 1, 2, 3, 4, 5}, folder.string()) == 3);
  CHECK(CountPhysicalCores({0, 2}, folder.string()) == 1);
  CHECK(CountPhysicalCores({2, 3, 6, 7}, folder.string()) == 4);  // Nothing is known of the last two.
  std::filesystem::remove_all(folder);
}

// Returns the pool that a run on another thread gets.
std::shared_ptr<BufferPool> PoolOfAnotherRun(RunPools& pools) {
  std::shared_ptr<BufferPool> pool;
  std::thread([&] { pool = RunPools::Lease(pools).pool(); }).join();
  return pool;
}

TEST(RunsThatOverlapHavePoolsOfTheirOwnUnlessMemoryIsLimited) {
  RunPools unlimited(0), limited(1 << 20);
  const RunPools::Lease run(unlimited), subgraph(unlimited), limited_run(limited);
  CHECK(run.pool() == unlimited.first() && subgraph.pool() == run.pool());
  CHECK(PoolOfAnotherRun(unlimited) != run.pool());
  CHECK(PoolOfAnotherRun(limited) == limited_run.pool());
}

TEST(APoolThatRunsNoLongerNeedIsGivenUp) {
  RunPools pools(0);
  std::weak_ptr<BufferPool> second;
  {
    const RunPools::Lease run(pools);
    second = PoolOfAnotherRun(pools);
  }
  CHECK(!second.expired());
  for (int run = 0; run < 200; ++run) RunPools::Lease{pools};
  CHECK(second.expired());
}

TEST(AScopeRestoresTheRoundingDirection) {
  std::fesetround(FE_UPWARD);
  int inside = 0;
  {
    const FloatingPointScope scope(FloatingPointMode::Standard(false));
    inside = std::fegetround();
  }
  const int after = std::fegetround();
  std::fesetround(FE_TONEAREST);
  CHECK(inside == FE_TONEAREST && after == FE_UPWARD);
}

}  // namespace
