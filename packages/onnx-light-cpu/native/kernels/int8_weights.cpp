#include "int8_weights.h"

#include <algorithm>

namespace onnx_light_cpu {
namespace {

// A 16-bit sum cannot overflow while its positive weights, and its negative ones, add up to no more than
// this.
constexpr int kBudget = 32767 / 255;
constexpr int kLongestRun = 16;  // longer ones gain nothing
constexpr int kMostStepBytes = 32 * kStepDepth;
// In a plan, each step holds the length of the run that starts there, or one of these.
constexpr uint8_t kWide = 0, kInsideRun = 255;

typedef int16_t Halves __attribute__((vector_size(16)));
typedef uint16_t UnsignedHalves __attribute__((vector_size(16)));

// Sixteen weights, widened.
struct Pair {
  explicit Pair(const int8_t* weights) {
    std::memcpy(&odd, weights, 16);
    even = (Halves)((UnsignedHalves)odd << 8) >> 8;
    odd >>= 8;
  }
  Halves even, odd;
};

// One panel in the order of the depth, with zeros past its edges. `line` has room for a padded column.
void Arrange(const Int8Source& s, const uint8_t* matrix, int64_t first, int width, int64_t step_bytes,
             uint8_t* line, uint8_t* __restrict to) {
  const int64_t depth = s.depth, steps = CeilDiv(depth, kStepDepth), taps = s.taps, channels = depth / taps;
  const uint8_t flip = s.flip;
  std::fill_n(to, steps * step_bytes, 0);
  if (!s.transposed) {
    const int64_t n = s.columns, whole = depth / kStepDepth;
    const uint8_t* from = matrix + first;
    for (int64_t step = 0; step < whole; ++step, from += kStepDepth * n, to += step_bytes) {
      for (int64_t j = 0; j < width; ++j) {
        for (int i = 0; i < kStepDepth; ++i) to[j * kStepDepth + i] = from[i * n + j] ^ flip;
      }
    }
    for (int64_t i = 0; i < depth % kStepDepth; ++i) {
      for (int64_t j = 0; j < width; ++j) to[j * kStepDepth + i] = from[i * n + j] ^ flip;
    }
    return;
  }
  std::fill(line + depth, line + steps * kStepDepth, 0);
  for (int j = 0; j < width; ++j) {
    const uint8_t* from = matrix + (first + j) * depth;
    for (int64_t tap = 0; tap < taps; ++tap) {
      for (int64_t c = 0; c < channels; ++c) line[tap * channels + c] = from[c * taps + tap] ^ flip;
    }
    for (int64_t step = 0; step < steps; ++step)
      std::memcpy(to + step * step_bytes + j * kStepDepth, line + step * kStepDepth, kStepDepth);
  }
}

void SumColumns(const int8_t* panel, int64_t steps, int64_t step_bytes, int width, int32_t* sums) {
  uint32_t parts[kMostStepBytes] = {};
  for (int64_t step = 0; step < steps; ++step, panel += step_bytes) {
    for (int64_t i = 0; i < step_bytes; ++i) parts[i] += panel[i];
  }
  for (int j = 0; j < width; ++j)
    sums[j] = static_cast<int32_t>(parts[4 * j] + parts[4 * j + 1] + parts[4 * j + 2] + parts[4 * j + 3]);
}

// How much of the budget each 16-bit sum of a run has used.
struct Load {
  Halves positive[kMostStepBytes / 16] = {}, negative[kMostStepBytes / 16] = {};

  // Says whether the run still fits with this step.
  bool Add(const int8_t* step, int64_t step_bytes) {
    Halves over{};
    for (int64_t i = 0; i < step_bytes / 16; ++i) {
      const auto [even, odd] = Pair(step + 16 * i);
      const Halves above = (even & (even > 0)) + (odd & (odd > 0));
      positive[i] += above;
      negative[i] += above - even - odd;
      over |= (positive[i] > kBudget) | (negative[i] > kBudget);
    }
    uint64_t words[2];
    std::memcpy(words, &over, 16);
    return (words[0] | words[1]) == 0;
  }
};

// Cuts a panel into the longest runs that fit. A step that does not fit even alone is made wide.
void Plan(const int8_t* panel, int64_t steps, int64_t step_bytes, uint8_t* plan, Int8Panel& sizes) {
  std::fill_n(plan, steps, kInsideRun);
  for (int64_t first = 0; first < steps;) {
    Load load;
    int length = 0;
    while (length < kLongestRun && first + length < steps &&
           load.Add(panel + (first + length) * step_bytes, step_bytes))
      ++length;
    plan[first] = static_cast<uint8_t>(length);
    ++sizes.run_count;
    sizes.bytes += length ? 0 : step_bytes;
    first += std::max(length, 1);
  }
}

// Runs are sorted by length, which makes the tile's branches predictable.
void Emit(const int8_t* panel, int64_t steps, int64_t step_bytes, const uint8_t* plan, int8_t* to,
          Int8Run* runs) {
  int64_t next_run[kLongestRun + 1] = {}, next_step[kLongestRun + 1] = {}, counts[kLongestRun + 1] = {};
  const auto room = [](int length) { return length ? length : 2; };
  for (int64_t step = 0; step < steps; ++step) {
    if (plan[step] != kInsideRun) ++counts[plan[step]];
  }
  for (int length = 0; length < kLongestRun; ++length) {
    next_run[length + 1] = next_run[length] + counts[length];
    next_step[length + 1] = next_step[length] + counts[length] * room(length);
  }
  for (int64_t step = 0; step < steps; ++step, panel += step_bytes) {
    const int length = plan[step];
    if (length == kInsideRun) continue;
    runs[next_run[length]++] = {static_cast<int32_t>(step * kStepDepth), length};
    int8_t* target = to + next_step[length] * step_bytes;
    next_step[length] += room(length);
    std::memcpy(target, panel, length * step_bytes);
    for (int64_t i = 0; length == kWide && i < step_bytes; i += 16) {
      const Pair wide(panel + i);
      std::memcpy(target + i, &wide.even, 16);
      std::memcpy(target + step_bytes + i, &wide.odd, 16);
    }
  }
}

}  // namespace

const Int8Method& ActiveInt8Method() {
  static const Int8Method method = Int8Gemm().method();
  return method;
}

Int8Weights Int8Weights::Pack(KernelCall& call, const Int8Source& source, bool keep) {
  Require(source.depth < int64_t{1} << 30, "cannot sum ", source.depth, " products of bytes");
  const Int8Method& method = ActiveInt8Method();
  const auto allocate = [&](int64_t count, int64_t size, bool lasting) {
    const int64_t bytes = CheckedProduct(std::max<int64_t>(count, 1), std::max<int64_t>(size, 1));
    return static_cast<void*>(lasting ? call.Keep<char>(bytes) : call.Scratch<char>(bytes));
  };
  const int64_t each = CeilDiv(source.columns, method.panel_columns),
                count = CheckedProduct(source.count, each);
  const int64_t steps = CeilDiv(source.depth, kStepDepth), step_bytes = method.panel_columns * kStepDepth;
  const int64_t bytes = steps * step_bytes, line = RoundUp(steps * kStepDepth, 64);
  auto* panels = static_cast<Int8Panel*>(allocate(count, sizeof(Int8Panel), keep));
  auto* sums = static_cast<int32_t*>(allocate(source.count * source.columns, sizeof(int32_t), keep));
  auto* dense = static_cast<int8_t*>(allocate(count, bytes, keep && !method.short_sums));
  auto* plans = static_cast<uint8_t*>(allocate(count, steps, false));
  auto* lines = static_cast<uint8_t*>(allocate(call.threads(), line, false));

  const int64_t share = 16384 / (bytes + 64) + 1;
  const auto each_panel = [&](const auto& body) {
    call.ParallelFor(CeilDiv(count, share), [&](int64_t task, int thread) {
      for (int64_t i = task * share; i < std::min(count, (task + 1) * share); ++i) body(i, thread);
    });
  };
  each_panel([&](int64_t i, int thread) {
    const int64_t matrix = i / each, first = i % each * method.panel_columns;
    const auto width = static_cast<int>(std::min<int64_t>(method.panel_columns, source.columns - first));
    int8_t* panel = dense + i * bytes;
    Arrange(source, source.data + matrix * source.depth * source.columns, first, width, step_bytes,
            lines + thread * line, reinterpret_cast<uint8_t*>(panel));
    SumColumns(panel, steps, step_bytes, width, sums + matrix * source.columns + first);
    panels[i] = {panel, bytes, nullptr, 0};
    if (method.short_sums) Plan(panel, steps, step_bytes, plans + i * steps, panels[i]);
  });

  if (method.short_sums) {
    // A panel's runs lie before its weights, so that one stream of prefetches brings both.
    const auto header = [&](int64_t i) { return RoundUp(panels[i].run_count * sizeof(Int8Run), 64); };
    int64_t total = 0;
    for (int64_t i = 0; i < count; ++i) total += header(i) + panels[i].bytes;
    auto* next = static_cast<int8_t*>(allocate(total, 1, keep));
    for (int64_t i = 0; i < count; ++i) {
      panels[i].runs = reinterpret_cast<Int8Run*>(next);
      panels[i].weights = next + header(i);
      next += header(i) + panels[i].bytes;
    }
    each_panel([&](int64_t i, int) {
      Emit(dense + i * bytes, steps, step_bytes, plans + i * steps, const_cast<int8_t*>(panels[i].weights),
           const_cast<Int8Run*>(panels[i].runs));
    });
  }
  return {source.depth, source.columns, each, panels, sums};
}

}  // namespace onnx_light_cpu
