#include "kernels/attention/attend.h"

#include <algorithm>
#include <cmath>

#include "gemm/product.h"
#include "kernels/attention/decode.simd.h"
#include "kernels/attention/online_softmax.h"
#include "simd/arrays.h"

namespace onnx_light_cpu {
namespace {

using namespace attention;

// A block of scores, with the keys and values that it meets, stays in the second-level cache.
constexpr int64_t kQueryBlock = 96, kKeyBlock = 384;
// With up to this many queries for one head of keys, packing the keys would cost more than it saves.
constexpr int64_t kFewQueries = 16;
// Up to this many new tokens get the bits that each would get alone, whatever the number of heads. A model
// that rounds its activations to bytes would otherwise answer differently when guesses are checked together.
constexpr int64_t kFewTokens = 8;
// Threads then share the keys in runs that start at multiples of this. So the result depends neither on the
// threads nor on the keys that a query does not see.
constexpr int64_t kKeyRun = 128;
constexpr int64_t kRunTasksPerThread = 8;

bool AllFinite(const Heads& x, int64_t b, int64_t head, Span positions, int64_t features) {
  const int64_t run = x.position_step == features && !x.halves ? positions.last - positions.first : 1;
  double total = 0;
  float widened[kMostHalfFeatures];
  for (int64_t position = positions.first; position < positions.last; position += run)
    total += Arrays().sum(FloatsOf(x, b, head, position, features, widened), run * features);
  return std::isfinite(total);
}

// Skipping hidden keys would lose a NaN or an infinity in them or in their values, so this looks for one.
bool MaySkipHidden(KernelCall& call, const Problem& p) {
  if (p.key.feature_step != 1 || p.value.feature_step != 1) return false;
  const bool keys_matter = p.hidden_score == HiddenScore::kPlusMinusInfinity;
  std::atomic<bool> finite{true};
  for (int64_t b = 0; b < p.batch; ++b) {
    Span common{0, p.keys};  // the keys that every query sees
    for (int64_t query = 0; query < p.queries; ++query) {
      const Span span = p.Visible(b, query);
      common = {std::max(common.first, span.first), std::min(common.last, span.last)};
    }
    // The lowest float outweighs the visible keys if an infinity has made all their scores -infinity.
    for (int64_t head = 0; p.hidden_score == HiddenScore::kLowestFloat && head < p.heads; ++head) {
      if (!AllFinite(p.query, b, head, {0, p.queries}, p.depth)) return false;
      if (!AllFinite(p.key, b, head / p.group, {0, 1}, p.depth)) return false;
    }
    for (const Span hidden : {Span{0, common.first}, Span{std::max(common.first, common.last), p.keys}}) {
      if (hidden.first == hidden.last) continue;
      const int64_t grain = GrainFor((hidden.last - hidden.first) * p.value_depth);
      call.ParallelRanges(p.heads / p.group, grain, [&](int64_t begin, int64_t end) {
        for (int64_t head = begin; head < end; ++head) {
          if (!AllFinite(p.value, b, head, hidden, p.value_depth)) finite = false;
          if (keys_matter && !AllFinite(p.key, b, head, hidden, p.depth)) finite = false;
        }
      });
    }
  }
  return finite;
}

// Attention for few queries, as in decoding. It reads keys and values once, where they lie, for all the
// queries of a group of heads. Each run of keys gets a softmax of its own, and the runs are then merged.
class DecodeAttention {
 public:
  DecodeAttention(KernelCall& call, const Problem& p)
      : p_(p),
        rows_(p.group * p.queries),
        key_heads_(p.heads / p.group),
        needed_(call.Scratch<Span>(p.batch)) {
    for (int64_t b = 0; b < p.batch; ++b) {
      needed_[b] = p.Needed(b, 0, p.queries);
      runs_ = std::max(runs_, CeilDiv(needed_[b].last, kKeyRun) - needed_[b].first / kKeyRun);
    }
    const int64_t partials = CheckedProduct(p.batch * p.heads * p.queries, runs_);
    softmaxes_ = call.Scratch<OnlineSoftmax>(partials);
    results_ = call.Scratch<float>(CheckedProduct(partials, p.value_depth));
  }

  void Run(KernelCall& call) const {
    const int64_t room = rows_ * kKeyRun + RoundUp(runs_, kLineFloats);
    float* memory = call.Scratch<float>(CheckedProduct(room, call.threads()));
    const int64_t groups = p_.batch * key_heads_, items = groups * runs_;
    const int64_t tasks = TaskCount(call, p_, std::min(items, kRunTasksPerThread * call.threads()));
    call.ParallelFor(tasks, [&](int64_t task, int thread) {
      for (int64_t item = items * task / tasks; item < items * (task + 1) / tasks; ++item) {
        AttendToRun(item, memory + thread * room);
        if (runs_ == 1) MergeRuns(item, memory + thread * room);
      }
    });
    if (runs_ == 1) return;
    const int64_t merges = items * rows_ * p_.value_depth < kOperationsWorthThreads ? 1 : groups;
    call.ParallelFor(merges, [&](int64_t task, int thread) {
      for (int64_t group = groups * task / merges; group < groups * (task + 1) / merges; ++group)
        MergeRuns(group, memory + thread * room);
    });
  }

 private:
  // A group is one head of keys in one sequence. Its rows are the queries of all the heads that share it.
  Problem::Row RowOf(int64_t b, int64_t key_head, int64_t r) const {
    return {b, key_head * p_.group + r / p_.queries, r % p_.queries};
  }

  void AttendToRun(int64_t item, float* scores) const {
    const int64_t b = item / runs_ / key_heads_, head = item / runs_ % key_heads_, run = item % runs_;
    const Span needed = needed_[b];
    const int64_t boundary = (needed.first / kKeyRun + run) * kKeyRun;
    const int64_t start = std::clamp(boundary, needed.first, needed.last);
    const int64_t count = std::clamp(boundary + kKeyRun, needed.first, needed.last) - start;
    for (int64_t first = 0; first < rows_; first += kFewQueries) {
      const float* queries[kFewQueries];
      const int64_t rows = std::min(kFewQueries, rows_ - first);
      for (int64_t r = 0; r < rows; ++r) {
        const Problem::Row row = RowOf(b, head, first + r);
        queries[r] = p_.query.At(b, row.head, row.query);
      }
      const auto score = [&](const auto dots, const auto* keys) {
        dots(queries, rows, keys, p_.key.position_step, count, p_.depth, p_.ScaleBeforeCap(),
             scores + first * kKeyRun, kKeyRun);
      };
      if (p_.key.halves) {
        score(DecodeLoops().dots_with_halves, p_.key.HalvesAt(b, head, start));
      } else {
        score(Gemm().dots, p_.key.At(b, head, start));
      }
    }
    for (int64_t r = 0; r < rows_; ++r) {
      const Problem::Row row = RowOf(b, head, r);
      float* own = scores + r * kKeyRun;
      p_.CapAndMask(row, own, start, count);
      OnlineSoftmax& softmax = softmaxes_[item * rows_ + r] = {};
      softmax.Update(own, p_.Hide(row, own, start, count), count);
    }
    const auto add_up = [&](const auto weighted_sum, const auto* values) {
      weighted_sum(scores, kKeyRun, rows_, values, p_.value.position_step, count, p_.value_depth,
                   results_ + item * rows_ * p_.value_depth, values + count * p_.value.position_step);
    };
    if (p_.value.halves) {
      add_up(DecodeLoops().weighted_sum_of_halves, p_.value.HalvesAt(b, head, start));
    } else {
      add_up(DecodeLoops().weighted_sum, p_.value.At(b, head, start));
    }
  }

  void MergeRuns(int64_t group, float* factors) const {
    const int64_t width = p_.value_depth, b = group / key_heads_, head = group % key_heads_;
    for (int64_t r = 0; r < rows_; ++r) {
      const Problem::Row row = RowOf(b, head, r);
      const int64_t first = group * runs_ * rows_ + r;
      if (runs_ == 1) {
        softmaxes_[first].Finish(p_, row, results_ + first * width);
        continue;
      }
      // A softmax over the runs' maxima gives the factor that brings each run to the common maximum.
      OnlineSoftmax all;
      for (int64_t run = 0; run < runs_; ++run) factors[run] = softmaxes_[first + run * rows_].maximum;
      all.Update(factors, {0, runs_}, runs_);
      all.sum = 0;
      for (int64_t run = 0; run < runs_; ++run) all.sum += factors[run] * softmaxes_[first + run * rows_].sum;
      float* output = p_.output.At(b, row.head, row.query);
      DecodeLoops().weighted_sum(factors, 0, 1, results_ + first * width, rows_ * width, runs_, width, output,
                                 results_);
      all.Finish(p_, row, output);
    }
  }

  const Problem& p_;
  int64_t rows_, key_heads_, runs_ = 1;
  Span* needed_;  // for each sequence
  // Both are indexed by [batch, head of keys, run, row].
  OnlineSoftmax* softmaxes_;
  float* results_;
};

// Attention for many queries: a block of them meets one block of packed keys and values after another.
class TiledAttention {
 public:
  TiledAttention(const Problem& p, int64_t threads)
      : p_(p),
        key_block_(RoundUp(CeilDiv(p.keys, CeilDiv(p.keys, kKeyBlock)), Gemm().panel_columns)),
        query_blocks_(QueryBlocks(p, threads)),
        query_block_(RoundUp(CeilDiv(p.queries, query_blocks_), Gemm().tile_rows)),
        score_step_(key_block_ | kLineFloats),  // an odd number of cache lines spreads the rows over the sets
        packed_step_(Panels::Floats(p.depth, key_block_) + Panels::Floats(key_block_, p.value_depth)) {}

  void Run(KernelCall& call) const {
    const int64_t scores = RoundUp(query_block_ * score_step_, kLineFloats);
    const int64_t queries = RoundUp(query_block_ * p_.depth, kLineFloats);
    const int64_t results = RoundUp(query_block_ * p_.value_depth, kLineFloats);
    const int64_t room =
        scores + queries + results + CheckedProduct(CeilDiv(p_.keys, key_block_), packed_step_);
    float* memory = call.Scratch<float>(CheckedProduct(room, call.threads()));
    Workspace* spaces = call.Scratch<Workspace>(call.threads());
    for (int thread = 0; thread < call.threads(); ++thread) {
      Workspace& space = spaces[thread] = {};
      space.scores = memory + thread * room;
      space.queries = space.scores + scores;
      space.results = space.queries + queries;
      space.packed = space.results + results;
    }

    const int64_t items = p_.batch * p_.heads * query_blocks_, tasks = TaskCount(call, p_, items);
    call.ParallelFor(tasks, [&](int64_t task, int thread) {
      for (int64_t item = items * task / tasks; item < items * (task + 1) / tasks; ++item) {
        const int64_t b = item / query_blocks_ / p_.heads, head = item / query_blocks_ % p_.heads;
        const int64_t first = item % query_blocks_ * query_block_;
        if (first >= p_.queries) continue;
        Workspace& space = spaces[thread];
        const int64_t group = item / query_blocks_ / p_.group;
        if (space.packed_group != group) PackKeysAndValues(space, b, head / p_.group);
        space.packed_group = group;
        AttendToAll(space, b, head, first, std::min(query_block_, p_.queries - first));
      }
    });
  }

 private:
  // The memory of one thread. Queries and results are copied here, because in their tensors the rows are far
  // apart and compete for cache sets.
  struct Workspace {
    float *scores = nullptr, *queries = nullptr, *results = nullptr, *packed = nullptr;
    int64_t packed_group = -1;  // whose keys and values `packed` holds
  };

  // Where the heads are too few to keep the threads busy, the blocks of queries become lower.
  static int64_t QueryBlocks(const Problem& p, int64_t threads) {
    constexpr int64_t kTasksPerThread = 4, kLowestBlock = 18;
    const int64_t wanted = threads > 1 ? CeilDiv(kTasksPerThread * threads, p.batch * p.heads) : 1;
    return std::max(CeilDiv(p.queries, kQueryBlock), std::min(wanted, p.queries / kLowestBlock));
  }

  int64_t KeysInBlock(int64_t start) const { return std::min(key_block_, p_.keys - start); }
  Panels Keys(const Workspace& space, int64_t start) const {
    return Panels::Over(space.packed + start / key_block_ * packed_step_, p_.depth, KeysInBlock(start));
  }
  Panels Values(const Workspace& space, int64_t start) const {
    float* keys = space.packed + start / key_block_ * packed_step_;
    return Panels::Over(keys + Panels::Floats(p_.depth, key_block_), KeysInBlock(start), p_.value_depth);
  }

  void PackKeysAndValues(const Workspace& space, int64_t b, int64_t key_head) const {
    const Heads &key = p_.key, &value = p_.value;
    for (int64_t start = 0; start < p_.keys; start += key_block_) {
      Keys(space, start).Fill(key.At(b, key_head, start), key.feature_step, key.position_step);
      Values(space, start).Fill(value.At(b, key_head, start), value.position_step, value.feature_step);
    }
  }

  // Computes the outputs of `rows` queries from `first` on.
  void AttendToAll(const Workspace& space, int64_t b, int64_t head, int64_t first, int64_t rows) const {
    const int64_t width = p_.value_depth;
    for (int64_t r = 0; r < rows; ++r)
      std::copy_n(p_.query.At(b, head, first + r), p_.depth, space.queries + r * p_.depth);

    OnlineSoftmax softmaxes[kQueryBlock];
    const Span needed = p_.Needed(b, first, rows);
    // At least one key is taken, so that the results are written even if none is needed.
    const int64_t opening = std::min(needed.first, p_.keys - 1) / key_block_ * key_block_;
    for (int64_t start = opening; start == opening || start < needed.last; start += key_block_) {
      const int64_t count = std::clamp<int64_t>(needed.last - start, 1, KeysInBlock(start));
      Product scores{{space.queries, p_.depth}, Keys(space, start), space.scores, score_step_};
      scores.alpha = p_.ScaleBeforeCap();
      if (p_.mask.data && p_.softcap == 0) {
        scores.addend = p_.mask.At(b, head, first) + start;
        scores.addend_step = p_.mask.position_step;
      }
      MultiplyBlock(scores, blocking_, 0, rows, 0, CeilDiv(count, Gemm().panel_columns));

      for (int64_t r = 0; r < rows; ++r) {
        const Problem::Row row{b, head, first + r};
        float* own = space.scores + r * score_step_;
        if (p_.softcap != 0) p_.CapAndMask(row, own, start, count);
        float* earlier = start > opening ? space.results + r * width : nullptr;
        softmaxes[r].Update(own, p_.Hide(row, own, start, count), count, earlier, width);
      }

      Product weighted{{space.scores, score_step_}, Values(space, start), space.results, width};
      weighted.b.depth = count;
      weighted.accumulate = start > opening;
      MultiplyHere(weighted, blocking_, rows);
    }
    for (int64_t r = 0; r < rows; ++r)
      softmaxes[r].Finish(p_, {b, head, first + r}, space.results + r * width);
  }

  const Problem& p_;
  int64_t key_block_, query_blocks_, query_block_, score_step_, packed_step_;
  Blocking blocking_;
};

// Returns a float copy of the keys or the values of a float16 cache.
Heads Widened(KernelCall& call, const Problem& p, const Heads& x, int64_t features) {
  const int64_t heads = p.heads / p.group, head_floats = CheckedProduct(p.keys, features);
  const Heads copy{call.Scratch<float>(CheckedProduct(p.batch * heads, head_floats)), heads * head_floats,
                   head_floats, features};
  call.ParallelRanges(p.batch * heads * p.keys, GrainFor(features), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row)
      FloatsOf(x, row / p.keys / heads, row / p.keys % heads, row % p.keys, features,
               copy.data + row * features);
  });
  return copy;
}

}  // namespace

void Attend(KernelCall& call, const AttentionProblem& problem) {
  Problem p{problem};
  if (p.batch == 0 || p.heads == 0 || p.queries == 0 || p.value_depth == 0) return;
  if (p.keys == 0) {  // every output is an empty sum
    for (int64_t row = 0; row < p.batch * p.heads * p.queries; ++row) {
      std::fill_n(p.output.At(row / p.queries / p.heads, row / p.queries % p.heads, row % p.queries),
                  p.value_depth, 0.0f);
    }
    return;
  }
  const bool few = p.queries <= kFewTokens || p.group * p.queries <= kFewQueries;
  const auto fills_vectors = [](int64_t features) {
    return features % kMaxLanes == 0 && features <= kMostHalfFeatures;
  };
  if (p.key.halves && !(few && fills_vectors(p.depth))) p.key = Widened(call, p, p.key, p.depth);
  if (p.value.halves && !(few && fills_vectors(p.value_depth)))
    p.value = Widened(call, p, p.value, p.value_depth);
  if (p.visible && p.skips_hidden) p.skips_hidden = MaySkipHidden(call, p);
  if (few && p.key.feature_step == 1 && p.value.feature_step == 1) {
    DecodeAttention(call, p).Run(call);
  } else if (!AttendIfTransposable(call, p)) {
    TiledAttention(p, call.threads()).Run(call);
  }
}

}  // namespace onnx_light_cpu
