// Gathers the operands of attention with narrow heads, and shares its blocks of queries among the threads.
#include "kernels/attention/narrow.simd.h"
#include "kernels/attention/online_softmax.h"

namespace onnx_light_cpu::attention {
namespace {

// Copies one head into dense rows of `width` features, and fills the rows and their number up with zeros.
void CopyHead(const Heads& x, int64_t b, int64_t head, int64_t positions, int64_t features, int64_t width,
              float* to) {
  std::fill_n(to, RoundUp(positions, kNarrowGroup) * width, 0.0f);
  for (int64_t position = 0; position < positions; ++position, to += width) {
    const float* from = x.At(b, head, position);
    if (x.feature_step == 1) {
      std::copy_n(from, features, to);
    } else {
      for (int64_t j = 0; j < features; ++j) to[j] = from[j * x.feature_step];
    }
  }
}

// `block` has the keys and the values. This gives it the queries from `first` on, and finishes their outputs.
void AttendBlock(const Problem& p, NarrowBlock block, int64_t b, int64_t head, int64_t first) {
  constexpr int kFloats = kMostNarrowFeatures * kMostNarrowQueries;
  const int64_t width = NarrowLoops().queries, count = std::min(width, p.queries - first);
  float queries[kFloats], weighted[kFloats], rows[kFloats], maxima[kMostNarrowQueries],
      sums[kMostNarrowQueries];
  if (count < width) std::fill_n(queries, p.depth * width, 0.0f);
  Arrays().transpose(p.query.At(b, head, first), p.query.position_step, count, p.depth, queries, width);
  block.queries = queries;
  block.mask = p.mask.data ? p.mask.At(b, head, 0) : nullptr;
  block.weighted = weighted;
  block.maxima = maxima;
  block.sums = sums;
  NarrowLoops().attend(block);
  Arrays().transpose(weighted, width, p.value_depth, count, rows, p.value_depth);
  for (int64_t i = 0; i < count; ++i)
    OnlineSoftmax{maxima[i], sums[i]}.Finish(p, {b, head, first + i}, rows + i * p.value_depth);
}

}  // namespace

bool AttendIfNarrow(KernelCall& call, const Problem& p) {
  const bool is_narrow = p.depth > 0 && std::max(p.depth, p.value_depth) <= kMostNarrowFeatures;
  const bool masks_queries_alike = !p.visible && (!p.mask.data || p.mask.position_step == 0);
  if (!is_narrow || !masks_queries_alike || p.softcap != 0) return false;

  const int64_t value_width = RoundUp(p.value_depth, kNarrowGroup), keys = RoundUp(p.keys, kNarrowGroup);
  const int64_t room = RoundUp(CheckedProduct(keys, p.depth + value_width), kLineFloats);
  float* memory = call.Scratch<float>(CheckedProduct(room, call.threads()));
  const int64_t blocks = CeilDiv(p.queries, NarrowLoops().queries), items = p.batch * p.heads * blocks;
  constexpr int64_t kTasksPerThread = 4;  // Each copies the keys and the values of the heads that it meets.
  const int64_t tasks = TaskCount(call, p, std::min(items, kTasksPerThread * call.threads()));
  call.ParallelFor(tasks, [&](int64_t task, int thread) {
    float *key = memory + thread * room, *value = key + keys * p.depth;
    NarrowBlock block{};
    block.keys = p.keys, block.depth = p.depth, block.value_depth = value_width;
    block.scale = p.scale;
    block.key = key, block.value = value;
    int64_t copied_group = -1;
    for (int64_t item = items * task / tasks; item < items * (task + 1) / tasks; ++item) {
      const int64_t b = item / blocks / p.heads, head = item / blocks % p.heads,
                    group = item / blocks / p.group;
      if (group != copied_group) {
        CopyHead(p.key, b, head / p.group, p.keys, p.depth, p.depth, key);
        CopyHead(p.value, b, head / p.group, p.keys, p.value_depth, value_width, value);
        copied_group = group;
      }
      AttendBlock(p, block, b, head, item % blocks * NarrowLoops().queries);
    }
  });
  return true;
}

}  // namespace onnx_light_cpu::attention
