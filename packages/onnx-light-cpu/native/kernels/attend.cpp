#include "attend.h"

#include <algorithm>
#include <limits>

#include "../simd/rows.h"
#include "product.h"

namespace onnx_light_cpu {
namespace {

// A block of scores, with the keys and values that it meets, stays in the second-level cache.
constexpr int64_t kQueryBlock = 96, kKeyBlock = 384;
// Up to this many queries for one head of keys, as in decoding, packing the keys would cost more than it
// saves.
constexpr int64_t kFewQueries = 8;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

// A softmax that takes its scores a block at a time, and rescales what it has when a larger one comes.
struct RunningSoftmax {
  float peak = -kInfinity, sum = 0;

  // Turns the first `visible` scores into weights and the rest into 0. `output` holds the weighted values so
  // far.
  void Absorb(float* scores, int64_t visible, int64_t count, float* output, int64_t width, bool first) {
    const float highest = std::max(peak, Rows().largest(scores, visible)),
                shift = highest == -kInfinity ? 0 : highest;
    if (!first && highest != peak) {
      float factor;
      Rows().exponentials(&peak, &factor, 1, shift);
      Elementwise().binary(Operation::kMul, output, 1, &factor, 0, output, width);
      sum *= factor;
    }
    peak = highest;
    sum += Rows().exponentials(scores, scores, visible, shift);
    std::fill(scores + visible, scores + count, 0.0f);
  }

  void Finish(float* output, int64_t width, bool zero_undefined) const {
    const float factor = 1 / sum;
    if (zero_undefined && !(sum > 0)) return static_cast<void>(std::fill_n(output, width, 0.0f));
    Elementwise().binary(Operation::kMul, output, 1, &factor, 0, output, width);
  }
};

// How many of the `count` keys from `start` on a query sees.
int64_t Visible(const AttentionProblem& p, int64_t query, int64_t start, int64_t count) {
  return p.causal ? std::clamp<int64_t>(query + p.causal_offset + 1 - start, 0, count) : count;
}

int64_t TaskCount(const KernelCall& call, const AttentionProblem& p, int64_t items) {
  const double work = static_cast<double>(p.batch * p.heads * p.queries) *
                      static_cast<double>(p.keys * (p.depth + p.value_depth + 16));
  return work < 65536 || call.threads() == 1 ? 1 : items;
}

// Reads keys and values once, where they lie, for all the queries of a group of heads.
void AttendFew(KernelCall& call, const AttentionProblem& p) {
  const int64_t rows = p.group * p.queries, shared = p.heads / p.group, width = p.value_depth;
  const int64_t step = RoundUp(p.keys, 16), room = rows * (step + RoundUp(width, 16)),
                items = p.batch * shared;
  float* memory = call.Scratch<float>(CheckedProduct(room, call.threads()));
  const int64_t tasks = TaskCount(call, p, items), panel = Gemm().panel_columns;
  call.ParallelFor(tasks, [&](int64_t task, int thread) {
    float *scores = memory + thread * room, *results = scores + rows * step;
    for (int64_t item = items * task / tasks; item < items * (task + 1) / tasks; ++item) {
      const int64_t b = item / shared, h = item % shared;
      const auto at = [&](const Heads& heads, int64_t row) {
        return heads.At(b, h * p.group + row / p.queries, row % p.queries);
      };
      const float* queries[kFewQueries];
      RunningSoftmax softmax[kFewQueries];
      for (int64_t r = 0; r < rows; ++r) queries[r] = at(p.query, r);
      Gemm().dots(queries, rows, p.key.At(b, h, 0), p.key.position_step, p.keys, p.depth, p.scale, scores,
                  step);
      for (int64_t r = 0; r < rows; ++r) {
        float* row = scores + r * step;
        if (p.mask.data) Elementwise().binary(Operation::kAdd, row, 1, at(p.mask, r), 1, row, p.keys);
        softmax[r].Absorb(row, Visible(p, r % p.queries, 0, p.keys), p.keys, nullptr, 0, true);
      }
      Blocking blocking;
      blocking.depth = 64;  // all panels of these keys are read while their rows are in the first-level cache
      const Panels values{p.keys, width, p.value.At(b, h, 0), panel, p.value.position_step};
      MultiplyHere({{scores, step}, values, results, width}, blocking, rows);
      for (int64_t r = 0; r < rows; ++r) {
        softmax[r].Finish(results + r * width, width, p.zero_undefined);
        std::copy_n(results + r * width, width, at(p.output, r));
      }
    }
  });
}

// One thread's packed keys and values, which it keeps while its tasks stay with the same head.
class PackedHead {
 public:
  PackedHead(const AttentionProblem& p, int64_t block, float* memory)
      : p_(p), block_(block), memory_(memory) {}

  static int64_t BlockFloats(const AttentionProblem& p, int64_t block) {
    return Panels::Floats(p.depth, block) + Panels::Floats(block, p.value_depth);
  }
  int64_t Count(int64_t start) const { return std::min(block_, p_.keys - start); }
  Panels Keys(int64_t start) const {
    return Panels::Over(memory_ + start / block_ * BlockFloats(p_, block_), p_.depth, Count(start));
  }
  Panels Values(int64_t start) const {
    return Panels::Over(const_cast<float*>(Keys(start).data) + Panels::Floats(p_.depth, block_), Count(start),
                        p_.value_depth);
  }
  void Fill(int64_t batch, int64_t head) const {
    for (int64_t start = 0; start < p_.keys; start += block_) {
      Keys(start).Fill(p_.key.At(batch, head, start), p_.key.feature_step, p_.key.position_step);
      Values(start).Fill(p_.value.At(batch, head, start), p_.value.position_step, p_.value.feature_step);
    }
  }

 private:
  const AttentionProblem& p_;
  int64_t block_;
  float* memory_;
};

void AttendMany(KernelCall& call, const AttentionProblem& p) {
  const int64_t block = RoundUp(CeilDiv(p.keys, CeilDiv(p.keys, kKeyBlock)), Gemm().panel_columns),
                step = block | 16;
  const int64_t pieces = CeilDiv(p.queries, kQueryBlock),
                piece = RoundUp(CeilDiv(p.queries, pieces), Gemm().tile_rows);
  // Queries and results are staged side by side: in their tensors, rows are far apart and fight for cache
  // sets.
  const int64_t staged =
      RoundUp(piece * step, 16) + RoundUp(piece * p.depth, 16) + RoundUp(piece * p.value_depth, 16);
  const int64_t room = staged + CheckedProduct(CeilDiv(p.keys, block), PackedHead::BlockFloats(p, block));
  float* memory = call.Scratch<float>(CheckedProduct(room, call.threads()));
  int64_t* held = call.Scratch<int64_t>(call.threads());
  std::fill_n(held, call.threads(), -1);
  const int64_t items = p.batch * p.heads * pieces, tasks = TaskCount(call, p, items);
  const Blocking blocking;

  call.ParallelFor(tasks, [&](int64_t task, int thread) {
    float *scores = memory + thread * room, *queries = scores + RoundUp(piece * step, 16);
    float* results = queries + RoundUp(piece * p.depth, 16);
    const PackedHead packed(p, block, scores + staged);
    for (int64_t item = items * task / tasks; item < items * (task + 1) / tasks; ++item) {
      const int64_t b = item / pieces / p.heads, h = item / pieces % p.heads;
      const int64_t first = item % pieces * piece, rows = std::min(piece, p.queries - first);
      if (rows <= 0) continue;
      if (held[thread] != item / pieces / p.group) packed.Fill(b, h / p.group);
      held[thread] = item / pieces / p.group;
      for (int64_t r = 0; r < rows; ++r)
        std::copy_n(p.query.At(b, h, first + r), p.depth, queries + r * p.depth);

      RunningSoftmax softmax[kQueryBlock];
      for (int64_t start = 0; start == 0 || (start < p.keys && Visible(p, first + rows - 1, start, 1));
           start += block) {
        const int64_t count = std::max<int64_t>(1, Visible(p, first + rows - 1, start, packed.Count(start)));
        Product compare{{queries, p.depth}, packed.Keys(start), scores, step, p.scale};
        compare.addend = p.mask.data ? p.mask.At(b, h, first) + start : nullptr;
        compare.addend_step = p.mask.position_step;
        MultiplyBlock(compare, blocking, 0, rows, 0, CeilDiv(count, Gemm().panel_columns));
        for (int64_t r = 0; r < rows; ++r) {
          softmax[r].Absorb(scores + r * step, Visible(p, first + r, start, count), count,
                            results + r * p.value_depth, p.value_depth, start == 0);
        }
        Product blend{{scores, step}, packed.Values(start), results, p.value_depth, 1, start > 0};
        blend.b.depth = count;
        MultiplyHere(blend, blocking, rows);
      }
      for (int64_t r = 0; r < rows; ++r) {
        softmax[r].Finish(results + r * p.value_depth, p.value_depth, p.zero_undefined);
        std::copy_n(results + r * p.value_depth, p.value_depth, p.output.At(b, h, first + r));
      }
    }
  });
}

}  // namespace

void Attend(KernelCall& call, const AttentionProblem& p) {
  if (p.batch == 0 || p.heads == 0 || p.queries == 0 || p.value_depth == 0) return;
  if (p.keys == 0) {  // an empty sum
    for (int64_t row = 0; row < p.batch * p.heads * p.queries; ++row) {
      std::fill_n(p.output.At(row / p.queries / p.heads, row / p.queries % p.heads, row % p.queries),
                  p.value_depth, 0.0f);
    }
    return;
  }
  const bool in_place =
      p.key.feature_step == 1 && p.value.feature_step == 1 && p.value_depth % Gemm().panel_columns == 0;
  in_place&& p.group* p.queries <= kFewQueries ? AttendFew(call, p) : AttendMany(call, p);
}

}  // namespace onnx_light_cpu
