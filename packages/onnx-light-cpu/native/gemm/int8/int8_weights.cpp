#include "gemm/int8/int8_weights.h"

#include <algorithm>

namespace onnx_light_cpu {
namespace {

// Two products cannot overflow 16 bits while their weights add up to no more than this, either way.
constexpr int kPairBudget = INT16_MAX / 255;
constexpr int kMostStepBytes = 32 * kStepDepth;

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

// Writes one panel in the order of the depth, with zeros past its edges. `line` has room for a padded column.
void PackPanel(const Int8Source& s, const uint8_t* matrix, int64_t first, int width, int64_t step_bytes,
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

// Returns the SquaredNorm of A below which no sum can leave 16 bits, if its weights have this squared norm.
SquaredNorm Limit(uint32_t squares) {
  return static_cast<SquaredNorm>(std::min(uint32_t{INT16_MAX * INT16_MAX} / (4 * squares + 1), 0xFFFFu));
}

// Finds when the short sums of a chunk fit, and writes the sums of its weights.
Int8Chunk BoundChunk(const int8_t* weights, int64_t steps, int64_t step_bytes, int16_t* half_sums) {
  typedef uint32_t Words __attribute__((vector_size(16)));
  struct Total {  // of eight halves, in two sets of four
    void Add(Halves a, Halves b) {
      const auto squares = (Words)((UnsignedHalves)(a * a) + (UnsignedHalves)(b * b));
      low += squares & 0xFFFF;
      high += squares >> 16;
    }
    Words low{}, high{};
  };
  Halves over[kChunkSteps] = {};
  uint32_t one_sign = 0, both_signs = 0;
  for (int64_t i = 0; i < step_bytes; i += 16) {
    Halves sums{};
    Total positive, all;
    for (int64_t step = 0; step < steps; ++step) {
      const auto [even, odd] = Pair(weights + step * step_bytes + i);
      sums += even + odd;
      over[step] |= (even + odd > kPairBudget) | (even + odd < -kPairBudget);
      positive.Add(even & (even > 0), odd & (odd > 0));
      all.Add(even, odd);
    }
    std::memcpy(half_sums + i / 2, &sums, 16);
    for (int j = 0; j < 4; ++j) {
      one_sign = std::max({one_sign, positive.low[j], positive.high[j], all.low[j] - positive.low[j],
                           all.high[j] - positive.high[j]});
      both_signs = std::max({both_signs, all.low[j], all.high[j]});
    }
  }
  uint8_t wide = 0;
  for (int step = 0; step < kChunkSteps; ++step) {
    uint64_t words[2];
    std::memcpy(words, &over[step], 16);
    wide |= ((words[0] | words[1]) != 0) << step;
  }
  // Without an offset no byte is negative, so weights of opposite signs cannot add up, and the bound on the
  // whole sum holds for each pair too. With one, the pairs are not what is bounded.
  return {{Limit(one_sign), wide ? SquaredNorm{0} : Limit(both_signs)}, wide};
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
  const int64_t chunks = method.squared_norms ? CeilDiv(steps, kChunkSteps) : 0;
  const int64_t header = RoundUp(chunks * sizeof(Int8Chunk), kLineBytes),
                line = RoundUp(steps * kStepDepth, kLineBytes);
  const int64_t bytes = header + (steps + chunks) * step_bytes;
  auto* sums = static_cast<int32_t*>(allocate(source.count * source.columns, sizeof(int32_t), keep));
  auto* memory = static_cast<int8_t*>(allocate(count, bytes, keep));
  const Int8Weights packed{source.depth, source.columns, each,   memory,
                           sums,         bytes,          header, header + steps * step_bytes};
  if (call.Restoring()) return packed;

  auto* lines = static_cast<uint8_t*>(allocate(call.threads(), line, false));
  const int64_t share = GrainFor(bytes + kLineBytes) + 1;
  call.ParallelFor(CeilDiv(count, share), [&](int64_t task, int thread) {
    for (int64_t i = task * share; i < std::min(count, (task + 1) * share); ++i) {
      const int64_t matrix = i / each, first = i % each * method.panel_columns;
      const auto width = static_cast<int>(std::min<int64_t>(method.panel_columns, source.columns - first));
      int8_t* weights = memory + i * bytes + header;
      auto* bounds = reinterpret_cast<Int8Chunk*>(memory + i * bytes);
      auto* half_sums = reinterpret_cast<int16_t*>(weights + steps * step_bytes);
      PackPanel(source, source.data + matrix * source.depth * source.columns, first, width, step_bytes,
                lines + thread * line, reinterpret_cast<uint8_t*>(weights));
      SumColumns(weights, steps, step_bytes, width, sums + matrix * source.columns + first);
      for (int64_t c = 0, step = 0; c < chunks; ++c, step += kChunkSteps) {
        bounds[c] = BoundChunk(weights + step * step_bytes, std::min<int64_t>(kChunkSteps, steps - step),
                               step_bytes, half_sums + c * step_bytes / 2);
      }
    }
  });
  return packed;
}

}  // namespace onnx_light_cpu
