#include "kernels/attention/attend.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "gemm/product.h"
#include "kernels/attention/attend_options.h"
#include "kernels/attention/decode.simd.h"
#include "kernels/elementwise/activation.h"
#include "kernels/softmax/softmax.simd.h"
#include "simd/arrays.h"

namespace onnx_light_cpu {
namespace {

// A block of scores, with the keys and values that it meets, stays in the second-level cache.
constexpr int64_t kQueryBlock = 96, kKeyBlock = 384;
// Up to this many queries for one head of keys, as in decoding, packing the keys would cost more than it
// saves. Threads then share the keys in runs, whose length does not depend on their number.
constexpr int64_t kFewQueries = 16, kKeyRun = 128;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

struct Problem : AttentionProblem, AttentionOptions {
  Span Seen(int64_t b, int64_t query) const {
    if (spans) return spans[b * queries + query];
    return {0, causal ? std::clamp<int64_t>(query + causal_offset + 1, 0, keys) : keys};
  }
  // The same among the `count` keys from `start` on, and counted from there.
  Span Seen(int64_t b, int64_t query, int64_t start, int64_t count) const {
    const Span span = Seen(b, query);
    return {std::clamp<int64_t>(span.first - start, 0, count),
            std::clamp<int64_t>(span.last - start, 0, count)};
  }
  Span SeenByAny(int64_t b, int64_t first, int64_t count) const {
    Span all = Seen(b, first);
    for (int64_t query = first + 1; query < first + count; ++query) {
      const Span span = Seen(b, query);
      all = {std::min(all.first, span.first), std::max(all.last, span.last)};
    }
    return all;
  }

  float ScaleBeforeCap() const { return softcap != 0 ? scale / softcap : scale; }
  void CapAndMask(float* scores, int64_t b, int64_t head, int64_t query, int64_t start, int64_t count) const {
    if (softcap != 0) {
      static const Activation tanh = ActivationNamed("Tanh");
      tanh.Apply(scores, scores, count);
      Arrays().scale(scores, softcap, scores, count);
    }
    if (mask.data) Arrays().add(scores, mask.At(b, head, query) + start, scores, count);
  }
};

// A softmax that takes its scores a block at a time, and rescales what it has when a larger one comes.
struct RunningSoftmax {
  float peak = -kInfinity, sum = 0;

  // Turns the scores that are seen into weights and the rest into 0. `output` holds the weighted values so
  // far.
  void Absorb(float* scores, Span seen, int64_t count, float* output, int64_t width, bool first) {
    float* visible = scores + seen.first;
    const float highest = std::max(peak, SoftmaxLoops().largest(visible, seen.last - seen.first)),
                shift = highest == -kInfinity ? 0 : highest;
    if (!first && highest != peak) {
      float factor;
      SoftmaxLoops().exponentials(&peak, &factor, 1, shift);
      Arrays().scale(output, factor, output, width);
      sum *= factor;
    }
    peak = highest;
    sum += SoftmaxLoops().exponentials(visible, visible, seen.last - seen.first, shift);
    std::fill(scores, visible, 0.0f);
    std::fill(scores + seen.last, scores + count, 0.0f);
  }

  void Finish(const Problem& p, int64_t head, const float* weighted, float* output) const {
    const float factor = 1 / (p.sinks ? sum + std::exp(p.sinks[head] - peak) : sum);
    if ((p.zero_undefined && !(sum > 0)) || (p.zero_unseen && sum == 0)) {
      std::fill_n(output, p.value_depth, 0.0f);
    } else {
      Arrays().scale(weighted, factor, output, p.value_depth);
    }
  }
};

int64_t TaskCount(const KernelCall& call, const AttentionProblem& p, int64_t items) {
  const double work = static_cast<double>(p.batch * p.heads * p.queries) *
                      static_cast<double>(p.keys * (p.depth + p.value_depth + 16));
  return work < 65536 || call.threads() == 1 ? 1 : items;
}

// Reads keys and values once, where they lie, for all the queries of a group of heads. Each run of keys gets
// a softmax of its own, and the runs are then merged.
class FewQueries {
 public:
  FewQueries(KernelCall& call, const Problem& p)
      : p_(p), rows_(p.group * p.queries), shared_(p.heads / p.group), seen_(call.Scratch<Span>(p.batch)) {
    for (int64_t b = 0; b < p.batch; ++b) {
      seen_[b] = p.SeenByAny(b, 0, p.queries);
      runs_ = std::max(runs_, CeilDiv(seen_[b].last - seen_[b].first, kKeyRun));
    }
    const int64_t partials = CheckedProduct(p.batch * p.heads * p.queries, runs_);
    softmaxes_ = call.Scratch<RunningSoftmax>(partials);
    results_ = call.Scratch<float>(CheckedProduct(partials, p.value_depth));
  }

  void Run(KernelCall& call) const {
    const int64_t room = rows_ * kKeyRun + RoundUp(runs_, 16), heads = p_.batch * shared_,
                  items = heads * runs_;
    float* memory = call.Scratch<float>(CheckedProduct(room, call.threads()));
    const int64_t tasks = TaskCount(call, p_, std::min<int64_t>(items, 8 * call.threads()));
    call.ParallelFor(tasks, [&](int64_t task, int thread) {
      for (int64_t item = items * task / tasks; item < items * (task + 1) / tasks; ++item) {
        Weigh(item, memory + thread * room);
        if (runs_ == 1) Merge(item, memory + thread * room);
      }
    });
    if (runs_ == 1) return;
    const int64_t merges = items * rows_ * p_.value_depth < 65536 ? 1 : heads;
    call.ParallelFor(merges, [&](int64_t task, int thread) {
      for (int64_t head = heads * task / merges; head < heads * (task + 1) / merges; ++head)
        Merge(head, memory + thread * room);
    });
  }

 private:
  void Weigh(int64_t item, float* scores) const {
    const int64_t b = item / runs_ / shared_, h = item / runs_ % shared_, run = item % runs_;
    const int64_t length = seen_[b].last - seen_[b].first, start = seen_[b].first + length * run / runs_;
    const int64_t count = seen_[b].first + length * (run + 1) / runs_ - start;
    for (int64_t first = 0; first < rows_; first += kFewQueries) {
      const float* queries[kFewQueries];
      const int64_t rows = std::min(kFewQueries, rows_ - first);
      for (int64_t r = first; r < first + rows; ++r)
        queries[r - first] = p_.query.At(b, h * p_.group + r / p_.queries, r % p_.queries);
      Gemm().dots(queries, rows, p_.key.At(b, h, start), p_.key.position_step, count, p_.depth,
                  p_.ScaleBeforeCap(), scores + first * kKeyRun, kKeyRun);
    }
    for (int64_t r = 0; r < rows_; ++r) {
      float* row = scores + r * kKeyRun;
      p_.CapAndMask(row, b, h * p_.group + r / p_.queries, r % p_.queries, start, count);
      RunningSoftmax& softmax = softmaxes_[item * rows_ + r] = {};
      softmax.Absorb(row, p_.Seen(b, r % p_.queries, start, count), count, nullptr, 0, true);
    }
    Decoder().blend(scores, kKeyRun, rows_, p_.value.At(b, h, start), p_.value.position_step, count,
                    p_.value_depth, results_ + item * rows_ * p_.value_depth,
                    p_.value.At(b, h, start + count));
  }

  void Merge(int64_t shared_head, float* factors) const {
    const int64_t width = p_.value_depth;
    for (int64_t r = 0; r < rows_; ++r) {
      const int64_t first = shared_head * runs_ * rows_ + r,
                    head = shared_head % shared_ * p_.group + r / p_.queries;
      float* output = p_.output.At(shared_head / shared_, head, r % p_.queries);
      if (runs_ == 1) {
        softmaxes_[first].Finish(p_, head, results_ + first * width, output);
        continue;
      }
      RunningSoftmax all;
      for (int64_t run = 0; run < runs_; ++run) factors[run] = softmaxes_[first + run * rows_].peak;
      all.Absorb(factors, {0, runs_}, runs_, nullptr, 0, true);
      all.sum = 0;
      for (int64_t run = 0; run < runs_; ++run) all.sum += factors[run] * softmaxes_[first + run * rows_].sum;
      Decoder().blend(factors, 0, 1, results_ + first * width, rows_ * width, runs_, width, output, results_);
      all.Finish(p_, head, output, output);
    }
  }

  const Problem& p_;
  int64_t rows_, shared_, runs_ = 1;
  Span* seen_;  // by any query of each sequence
  // [batch, head of keys, run, row]
  RunningSoftmax* softmaxes_;
  float* results_;
};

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

void AttendMany(KernelCall& call, const Problem& p) {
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
      const Span seen = p.SeenByAny(b, first, rows);
      const int64_t opening = std::min(seen.first, p.keys - 1) / block * block;
      for (int64_t start = opening; start == opening || start < seen.last; start += block) {
        const int64_t count = std::clamp<int64_t>(seen.last - start, 1, packed.Count(start));
        Product compare{{queries, p.depth}, packed.Keys(start), scores, step, p.ScaleBeforeCap()};
        compare.addend = p.mask.data && p.softcap == 0 ? p.mask.At(b, h, first) + start : nullptr;
        compare.addend_step = p.mask.position_step;
        MultiplyBlock(compare, blocking, 0, rows, 0, CeilDiv(count, Gemm().panel_columns));
        for (int64_t r = 0; r < rows; ++r) {
          if (p.softcap != 0) p.CapAndMask(scores + r * step, b, h, first + r, start, count);
          softmax[r].Absorb(scores + r * step, p.Seen(b, first + r, start, count), count,
                            results + r * p.value_depth, p.value_depth, start == opening);
        }
        Product blend{{scores, step}, packed.Values(start), results, p.value_depth, 1, start > opening};
        blend.b.depth = count;
        MultiplyHere(blend, blocking, rows);
      }
      for (int64_t r = 0; r < rows; ++r)
        softmax[r].Finish(p, h, results + r * p.value_depth, p.output.At(b, h, first + r));
    }
  });
}

}  // namespace

void Attend(KernelCall& call, const AttentionProblem& problem) { Attend(call, problem, {}); }

void Attend(KernelCall& call, const AttentionProblem& problem, const AttentionOptions& options) {
  const Problem p{problem, options};
  if (p.batch == 0 || p.heads == 0 || p.queries == 0 || p.value_depth == 0) return;
  if (p.keys == 0) {  // an empty sum
    for (int64_t row = 0; row < p.batch * p.heads * p.queries; ++row) {
      std::fill_n(p.output.At(row / p.queries / p.heads, row / p.queries % p.heads, row % p.queries),
                  p.value_depth, 0.0f);
    }
    return;
  }
  const bool few = p.queries == 1 || p.group * p.queries <= kFewQueries;
  if (few && p.key.feature_step == 1 && p.value.feature_step == 1) return FewQueries(call, p).Run(call);
  AttendMany(call, p);
}

}  // namespace onnx_light_cpu
