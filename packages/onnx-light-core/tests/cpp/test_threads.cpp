#include <atomic>
#include <thread>

#include "../../native/runtime/floating_point.h"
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
