// Walks eight rows down one tree, or one row down eight trees, in step and without branches.
#include <algorithm>
#include <cmath>

#include "kernels/ml/bulk_forest.h"

namespace onnx_light_cpu {
namespace {

// A step takes about 12 cycles and 6 instructions, so eight fill a core; x86 has no registers for more.
constexpr int kWalks = 8;
constexpr double kCyclesPerStep = 12.0 / kWalks;
// Checking whether all walks have ended is a branch that mispredicts, so it is done only this often.
constexpr int kLevelsPerCheck = 4;
// A block of rows shares one pass over the trees. Its keys and totals stay in the second-level cache.
constexpr int64_t kBlockBytes = 96 << 10;
constexpr int64_t kMaxBlockRows = 256;

// Holds the leaves' weights, and aggregates those that a row reaches into its totals.
class LeafWeights {
 public:
  LeafWeights(const Ensemble& ensemble, Aggregate aggregate)
      : aggregate_(aggregate),
        trees_(std::max<size_t>(ensemble.roots.size(), 1)),
        starts_(ensemble.leaves + 1) {
    // Most votes of a random forest are zeros, which only a minimum or a maximum can notice.
    const auto counts = [&](const Ensemble::Vote& vote) { return !sums() || vote.weight != 0; };
    std::vector<int64_t> sizes(ensemble.leaves);
    int64_t total = 0, most = 1;
    for (const Ensemble::Vote& vote : ensemble.votes) {
      DeclineUnless(sums() || !std::isnan(vote.weight), "a weight is NaN");
      if (!counts(vote)) continue;
      ++total;
      most = std::max(most, ++sizes[vote.leaf]);
    }
    // Zeros give all leaves equally many votes where that is cheap, so that the loop over them is predicted.
    const bool padded = sums() && most * ensemble.leaves <= 2 * (total + ensemble.leaves);
    one_vote_each_ = padded && most == 1;
    for (int64_t i = 0; i < ensemble.leaves; ++i) {
      for (int64_t j = 0; j < (padded ? most : sizes[i]); ++j) votes_.push_back({0, j % ensemble.targets});
      starts_[i + 1] = votes_.size();
    }
    std::vector<size_t> next = starts_;
    for (const Ensemble::Vote& vote : ensemble.votes) {
      if (counts(vote)) votes_[next[vote.leaf]++] = {vote.weight, vote.target};
    }
  }

  void Start(double* totals, int64_t count) const { std::fill_n(totals, count, sums() ? 0 : NAN); }

  // The votes of leaf i go to the totals at i * step.
  void Accumulate(const uint32_t* leaves, int64_t count, double* totals, int64_t step) const {
    if (one_vote_each_) {
      for (int64_t i = 0; i < count; ++i)
        totals[i * step + votes_[leaves[i]].target] += votes_[leaves[i]].weight;
      return;
    }
    for (int64_t i = 0; i < count; ++i, totals += step) {
      const Vote *vote = votes_.data() + starts_[leaves[i]], *end = votes_.data() + starts_[leaves[i] + 1];
      if (sums()) {
        for (; vote != end; ++vote) totals[vote->target] += vote->weight;
        continue;
      }
      // A total that is still NaN has had no vote, and fails both comparisons.
      for (; vote != end; ++vote) {
        double& total = totals[vote->target];
        if (!(aggregate_ == Aggregate::kMin ? total <= vote->weight : total >= vote->weight))
          total = vote->weight;
      }
    }
  }

  void Finish(double* totals, int64_t count) const {
    if (aggregate_ == Aggregate::kAverage) {
      for (int64_t i = 0; i < count; ++i) totals[i] /= trees_;
    } else if (!sums()) {
      for (int64_t i = 0; i < count; ++i) totals[i] = std::isnan(totals[i]) ? 0 : totals[i];
    }
  }

 private:
  struct Vote {
    double weight;
    int64_t target;
  };
  bool sums() const { return aggregate_ <= Aggregate::kSum; }

  Aggregate aggregate_;
  double trees_;
  bool one_vote_each_;
  std::vector<size_t> starts_;
  std::vector<Vote> votes_;
};

template <class T>
class TypedForest : public Forest {
 public:
  TypedForest(const Ensemble& ensemble, Aggregate aggregate)
      : trees_(ensemble.roots.size()), targets_(ensemble.targets), weights_(ensemble, aggregate) {
    const Tests<T> tests(ensemble);
    const std::vector<int> depths = tests.Depths();
    for (const auto& test : tests.all) features_.push_back(test.feature);
    std::sort(features_.begin(), features_.end());
    features_.erase(std::unique(features_.begin(), features_.end()), features_.end());
    NeedWellFormed(features_.empty() || (features_[0] >= 0 && features_.back() <= INT32_MAX));
    constexpr size_t kMaxNodes = 1 << 28;  // With more, a position in nodes_ might not fit a key.
    DeclineUnless(tests.all.size() + trees_ + ensemble.leaves < kMaxNodes, "there are too many nodes");

    const int64_t roots = RoundUp(trees_, kWalks);
    nodes_.resize(Position(roots + 2 * tests.all.size()));
    size_t placed = 0;
    const auto place = [&](int64_t code) {
      const size_t position = Position(placed++);
      Key* node = &nodes_[position];
      if (code < 0) {
        node[kLow] = ~code;
        node[kSpan] = kAll;
        node[kNext] = position;
        return;
      }
      const auto& test = tests.all[code];
      const auto column =
          std::lower_bound(features_.begin(), features_.end(), test.feature) - features_.begin();
      node[kLow] = test.low;
      node[kSpan] = test.high - test.low;
      node[kColumn] = column * kWalks;
      node[kNext] = Position(roots + 2 * code);
    };
    for (int64_t i = 0; i < roots; ++i) {
      const int64_t root = i < trees_ ? ensemble.roots[i] : ~0;
      place(root);
      depths_.push_back(root < 0 ? 0 : depths[root]);
      steps_ += depths_.back();
    }
    for (const auto& test : tests.all) {
      place(test.inside);
      place(test.outside);
    }
    bulk_ = BulkForest<T>::Make(ensemble, tests, aggregate);
  }

  void Score(KernelCall& call, const Sink& sink) const override {
    const Tensor x = call.Input(0);
    const int64_t rows = CountSamples(x), width = x.dim(-1), used = features_.size();
    Require(features_.empty() || features_.back() < width, "expected at least ",
            features_.empty() ? 0 : features_.back() + 1, " features, got ", width);
    if (rows == 0) return;
    const T* values = Converted<T>(call, x);
    if (bulk_ && bulk_->Cycles(rows) < rows * kCyclesPerStep * (steps_ + trees_ + used)) {
      return bulk_->Score(call, values, rows, width, [&](int64_t first, int64_t count, double* totals) {
        weights_.Finish(totals, count * targets_);
        sink(first, count, totals);
      });
    }
    constexpr int64_t kParallelSteps = 8192;  // Fewer steps take less time than waking a thread.
    const int64_t threads = rows * (steps_ + used + targets_) < kParallelSteps ? 1 : call.threads();
    const int64_t fitting =
        kBlockBytes / (used * static_cast<int64_t>(sizeof(Key)) + targets_ * int64_t{sizeof(double)});
    const int64_t blocks =
        RoundUp(CeilDiv(rows, std::clamp<int64_t>(fitting, kWalks, kMaxBlockRows)), threads);
    const int64_t share = CeilDiv(rows, blocks), block = share < kWalks ? share : RoundUp(share, kWalks);
    // Each thread's buffers are whole cache lines. A leaf reads key 0, even if no feature is used.
    const int64_t key_count = RoundUp(RoundUp(block, kWalks) * used + 1, kCacheLineBytes / sizeof(Key));
    const int64_t total_count = RoundUp(block * targets_, kCacheLineBytes / sizeof(double));
    const int64_t tasks = CeilDiv(rows, block), buffers = tasks > 1 ? call.threads() : 1;
    Key* keys = call.Scratch<Key>(key_count * buffers);
    double* totals = call.Scratch<double>(total_count * buffers);
    call.ParallelFor(tasks, [&](int64_t task, int thread) {
      const int64_t first = task * block, count = std::min(block, rows - first);
      ScoreBlock(values + first * width, width, count, keys + thread * key_count,
                 totals + thread * total_count);
      sink(first, count, totals + thread * total_count);
    });
  }

 private:
  using Key = KeyOf<T>;
  static constexpr Key kAll = ~Key{0};

  // A key from kLow to kLow + kSpan leads to the node at kNext, and any other to its sibling, one further:
  // the fields of two siblings are interleaved. The roots come first. A leaf spans all keys and leads to
  // itself, and its kLow is its number.
  enum Field { kLow = 0, kSpan = 2, kColumn = 4, kNext = 6, kPair = 8 };
  static size_t Position(size_t node) { return node / 2 * kPair + node % 2; }

  // The keys of kWalks rows are interleaved, and only the features that some test reads have any.
  void ScoreBlock(const T* x, int64_t width, int64_t rows, Key* keys, double* totals) const {
    const int64_t used = features_.size(), grouped = rows / kWalks * kWalks;
    const auto keys_of = [&](int64_t row) { return keys + row / kWalks * kWalks * used + row % kWalks; };
    for (int64_t row = 0; row < rows; ++row) {
      Key* to = keys_of(row);
      for (int64_t j = 0; j < used; ++j) to[j * kWalks] = ToKey(x[row * width + features_[j]]);
    }
    weights_.Start(totals, rows * targets_);
    uint32_t leaves[kMaxBlockRows];
    for (int64_t tree = 0; grouped && tree < trees_; ++tree) {
      for (int64_t row = 0; row < grouped; row += kWalks)
        Walk</*kManyRows=*/true>(tree, depths_[tree], keys + row * used, leaves + row);
      weights_.Accumulate(leaves, grouped, totals, targets_);
    }
    for (int64_t tree = 0; grouped < rows && tree < trees_; tree += kWalks) {
      const int depth = *std::max_element(&depths_[tree], &depths_[tree] + kWalks);
      for (int64_t row = grouped; row < rows; ++row) {
        Walk</*kManyRows=*/false>(tree, depth, keys_of(row), leaves);
        weights_.Accumulate(leaves, std::min<int64_t>(kWalks, trees_ - tree), totals + row * targets_, 0);
      }
    }
    weights_.Finish(totals, rows * targets_);
  }

  template <bool kManyRows>
  void Walk(int64_t tree, int depth, const Key* keys, uint32_t* leaves) const {
    Descend<kManyRows>(tree, depth, keys, leaves, std::make_index_sequence<kWalks>());
  }

  // Folds over the walks instead of looping: GCC unrolls loops too late to keep `at` in registers.
  template <bool kManyRows, size_t... kWalk>
  __attribute__((noinline)) void Descend(int64_t tree, int depth, const Key* keys, uint32_t* leaves,
                                         std::index_sequence<kWalk...>) const {
    const Key* nodes = nodes_.data();
    const auto step = [nodes](size_t at, const Key* row) {
      size_t next = nodes[at + kNext] + (row[nodes[at + kColumn]] - nodes[at + kLow] > nodes[at + kSpan]);
      // Without this, the compiler moves the walks into vectors, lane by lane.
      __asm__("" : "+r"(next));
      return next;
    };
    size_t at[] = {Position(tree) + (kManyRows ? 0 : Position(kWalk))...};
    for (int level = 1; level <= depth; ++level) {
      ((at[kWalk] = step(at[kWalk], keys + (kManyRows ? kWalk : 0))), ...);
      if (level % kLevelsPerCheck == 0 && (nodes[at[kWalk] + kSpan] & ...) == kAll) break;
    }
    ((leaves[kWalk] = static_cast<uint32_t>(nodes[at[kWalk] + kLow])), ...);
  }

  int64_t trees_, targets_, steps_ = 0;
  LeafWeights weights_;
  std::vector<int64_t> features_;
  std::vector<Key> nodes_;
  std::vector<int> depths_;
  std::optional<BulkForest<T>> bulk_;
};

}  // namespace

std::unique_ptr<Forest> Forest::Make(const Ensemble& ensemble, Aggregate aggregate, DataType input) {
  // Integers are compared in the type of the thresholds.
  if (input == kDouble || (input != kFloat && ensemble.has_double_thresholds)) {
    return std::make_unique<TypedForest<double>>(ensemble, aggregate);
  }
  return std::make_unique<TypedForest<float>>(ensemble, aggregate);
}

}  // namespace onnx_light_cpu
