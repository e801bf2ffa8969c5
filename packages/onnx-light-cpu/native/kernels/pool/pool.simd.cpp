#include "kernels/pool/pool.simd.h"

#include "kernels/conv/window.simd.h"

namespace onnx_light_cpu::OL_TARGET {
namespace {

struct Largest {
  OL_INLINE Vec Start(int64_t, int64_t) const { return Splat(-kInfinity); }
  OL_INLINE Vec Take(Vec total, Vec x, int64_t, int64_t, int64_t) const { return Max(total, x); }
  OL_INLINE Vec Finish(Vec total) const { return total; }
};

struct Mean {
  float count;

  OL_INLINE Vec Start(int64_t, int64_t) const { return Vec{}; }
  OL_INLINE Vec Take(Vec total, Vec x, int64_t, int64_t, int64_t) const { return total + x; }
  OL_INLINE Vec Finish(Vec total) const { return total / count; }
};

void Maximum(const WindowRun& run) { ReduceWindows(run, Largest{}); }

void Average(const WindowRun& run, int64_t count) {
  const Mean mean{static_cast<float>(count)};
  if (run.taps > kMostPoolFloatTaps) return SumLongWindows(run, mean, static_cast<double>(count));
  ReduceWindows(run, mean);
}

}  // namespace

extern const PoolTable kPoolLoops = {Maximum, Average};

}  // namespace onnx_light_cpu::OL_TARGET
