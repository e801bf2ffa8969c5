#include "kernels/ml/bulk_forest.h"

#include <numeric>
#include <set>
#include <tuple>

namespace onnx_light_cpu {
namespace {

constexpr int64_t kMostLeaves = 256, kMostCuts = 255, kMostBranches = 256;
// This many trees are summed in one pass over the rows.
constexpr int kGroup = 8;

// The slots, in order: slot i holds the number i in every row; the results of one tree's branches; the
// results of a group's trees; and the bins.
constexpr int64_t kFirstResult = kMostLeaves, kFirstRoot = kFirstResult + kMostBranches,
                  kFirstBins = kFirstRoot + kGroup, kMostSlots = 4096;

uint32_t FourTimes(int64_t byte) { return static_cast<uint8_t>(byte) * 0x01010101u; }

}  // namespace

template <class T>
class BulkForest<T>::Builder {
 public:
  Builder(const Ensemble& ensemble, const Tests<T>& tests)
      : ensemble_(ensemble), tests_(tests.all), votes_(ensemble.leaves), slot_of_(tests_.size()) {}

  std::optional<BulkForest> Build() {
    for (const Ensemble::Vote& vote : ensemble_.votes) {
      if (vote.weight == 0) continue;
      if (votes_[vote.leaf]) return {};
      votes_[vote.leaf] = &vote;
    }
    std::vector<Outline> outlines(ensemble_.roots.size());
    for (size_t i = 0; i < outlines.size(); ++i) {
      if (!Describe(ensemble_.roots[i], outlines[i])) return {};
    }
    MakeColumns();
    if (forest_.columns_.empty() || kFirstBins + forest_.columns_.size() > kMostSlots) return {};

    // The trees of one target keep their order, and so the sums keep their rounding.
    std::stable_sort(outlines.begin(), outlines.end(),
                     [](const Outline& a, const Outline& b) { return a.target < b.target; });
    for (size_t i = 0; i < outlines.size(); ++i) {
      const int64_t target = outlines[i].target;
      if (target == kNoTarget) continue;
      if (!AddTree(outlines[i])) return {};
      if (i + 1 < outlines.size() && outlines[i + 1].target == target) continue;
      while (forest_.trees_.size() % kGroup != 0) AddConstantTree(0, target);
    }
    forest_.targets_ = ensemble_.targets;
    return std::move(forest_);
  }

 private:
  static constexpr int64_t kNoTarget = -1;
  struct Outline {
    int64_t root, target = kNoTarget;
    std::vector<int64_t> tests;  // Each comes before its children.
  };

  // Returns false if the tree is too large, or votes for several targets.
  bool Describe(int64_t root, Outline& outline) {
    outline.root = root;
    std::vector<int64_t> reached{root};
    for (size_t i = 0; i < reached.size(); ++i) {
      const int64_t code = reached[i];
      if (code >= 0) {
        // A test with two parents is listed for each, so that children still follow their parents.
        if (outline.tests.size() == kMostBranches) return false;
        outline.tests.push_back(code);
        reached.insert(reached.end(), {tests_[code].inside, tests_[code].outside});
      } else if (const Ensemble::Vote* vote = votes_[~code]) {
        if (outline.target != kNoTarget && outline.target != vote->target) return false;
        outline.target = vote->target;
      }
    }
    return true;
  }

  // Both ends of a test's range become cuts of one column.
  void MakeColumns() {
    std::vector<size_t> order(tests_.size());
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(), [&](size_t a, size_t b) {
      return std::tie(tests_[a].feature, tests_[a].high) < std::tie(tests_[b].feature, tests_[b].high);
    });
    ranges_.resize(tests_.size());
    for (size_t begin = 0, end = 0; begin < order.size(); begin = end) {
      const int64_t feature = tests_[order[begin]].feature;
      std::set<Key> cuts;
      for (; end < order.size() && tests_[order[end]].feature == feature; ++end) {
        const auto& test = tests_[order[end]];
        const size_t added = (test.low > 0 && !cuts.count(test.low)) + !cuts.count(test.high + 1);
        if (cuts.size() + added > kMostCuts) break;
        if (test.low > 0) cuts.insert(test.low);
        cuts.insert(test.high + 1);
      }
      const std::vector<Key> sorted(cuts.begin(), cuts.end());
      const auto bin = [&](Key key) {
        return std::upper_bound(sorted.begin(), sorted.end(), key) - sorted.begin();
      };
      for (size_t i = begin; i < end; ++i) {
        const int64_t low = bin(tests_[order[i]].low), high = bin(tests_[order[i]].high);
        BulkBranch& range = ranges_[order[i]];
        range.offset = FourTimes(INT8_MIN - low);
        range.limit = FourTimes(INT8_MIN + high - low);
        range.bins = kFirstBins + forest_.columns_.size();
      }
      forest_.columns_.push_back(SearchTree(feature, sorted));
    }
  }

  static Column SearchTree(int64_t feature, const std::vector<Key>& sorted) {
    int levels = 1;
    while ((size_t{1} << levels) <= sorted.size()) ++levels;
    std::vector<Key> cuts(size_t{1} << levels, ~Key{0});  // No number has that key.
    for (int level = 0; level < levels; ++level) {
      const size_t first = size_t{1} << level, half = size_t{1} << (levels - level - 1);
      for (size_t i = 0; i < first && (2 * i + 1) * half <= sorted.size(); ++i)
        cuts[first + i] = sorted[(2 * i + 1) * half - 1];
    }
    return {feature, levels, cuts};
  }

  double WeightOf(int64_t code) const { return votes_[~code] ? votes_[~code]->weight : 0; }
  uint16_t RootSlot() const { return kFirstRoot + forest_.trees_.size() % kGroup; }

  void AddConstantTree(double weight, int64_t target) {
    const Tree tree{forest_.branches_.size(), forest_.weights_.size(), 1, 1, target};
    forest_.branches_.push_back({0, 0, kFirstBins, 0, 1, RootSlot()});
    forest_.weights_.insert(forest_.weights_.end(), {weight, weight});
    forest_.most_leaves_ = std::max<int64_t>(forest_.most_leaves_, 2);
    forest_.trees_.push_back(tree);
  }

  // Returns false if it has too many leaves.
  bool AddTree(const Outline& outline) {
    if (outline.root < 0) {
      AddConstantTree(WeightOf(outline.root), outline.target);
      return true;
    }
    std::vector<int64_t> order(outline.tests.rbegin(), outline.tests.rend());
    const auto is_twig = [&](int64_t code) { return tests_[code].inside < 0 && tests_[code].outside < 0; };
    const int64_t twigs = std::stable_partition(order.begin(), order.end(), is_twig) - order.begin();
    const Tree tree{forest_.branches_.size(), forest_.weights_.size(), twigs,
                    static_cast<int64_t>(order.size()), outline.target};
    int64_t leaves = 0;
    const auto slot_of = [&](int64_t code) -> uint16_t {
      if (code >= 0) return slot_of_[code];
      forest_.weights_.push_back(WeightOf(code));
      return leaves++;
    };
    for (size_t i = 0; i < order.size(); ++i) {
      BulkBranch branch = ranges_[order[i]];
      branch.inside = slot_of(tests_[order[i]].inside);
      branch.outside = slot_of(tests_[order[i]].outside);
      branch.result = slot_of_[order[i]] = i + 1 < order.size() ? kFirstResult + i : RootSlot();
      forest_.branches_.push_back(branch);
    }
    forest_.most_leaves_ = std::max(forest_.most_leaves_, leaves);
    forest_.trees_.push_back(tree);
    return leaves <= kMostLeaves;
  }

  const Ensemble& ensemble_;
  const std::vector<typename Tests<T>::Test>& tests_;
  std::vector<const Ensemble::Vote*> votes_;  // Each leaf has one, or none.
  std::vector<uint16_t> slot_of_;             // For each test, in the tree that is being added.
  std::vector<BulkBranch> ranges_;            // For each test, without its children.
  BulkForest forest_;
};

template <class T>
std::optional<BulkForest<T>> BulkForest<T>::Make(const Ensemble& ensemble, const Tests<T>& tests,
                                                 Aggregate aggregate) {
  // The totals of a block must stay small.
  constexpr int64_t kMostTargets = 1024;
  if (aggregate > Aggregate::kSum || ensemble.targets > kMostTargets) return {};
  return Builder(ensemble, tests).Build();
}

template <class T>
double BulkForest<T>::Cycles(int64_t rows) const {
  constexpr double kCyclesPerVector = 1.6, kCyclesPerBin = 8;
  const int vector_bytes = ActiveLevel() == SimdLevel::kAvx512 ? 64
                           : ActiveLevel() == SimdLevel::kAvx2 ? 32
                                                               : 16;
  return RoundUp(rows, kBulkRows) * (branches_.size() * kCyclesPerVector / vector_bytes + trees_.size()) +
         rows * kCyclesPerBin * columns_.size();
}

template <class T>
void BulkForest<T>::FindBins(const Column& column, const T* x, int64_t rows, int64_t width,
                             Slot& bins) const {
  constexpr int kSearches = 8;  // They run in step, so that their loads overlap.
  const Key* cuts = column.cuts.data();
  for (int64_t first = 0; first < rows; first += kSearches) {
    Key keys[kSearches];
    size_t at[kSearches];
#pragma GCC unroll 8
    for (int i = 0; i < kSearches; ++i) {
      keys[i] = ToKey(x[std::min(first + i, rows - 1) * width + column.feature]);
      at[i] = 1;
    }
    for (int level = 0; level < column.levels; ++level) {
#pragma GCC unroll 8
      for (int i = 0; i < kSearches; ++i) {
        at[i] = 2 * at[i] + (cuts[at[i]] <= keys[i]);
        __asm__(""
                : "+r"(at[i]));  // Without this, the compiler moves the searches into vectors, lane by lane.
      }
    }
#pragma GCC unroll 8
    for (int i = 0; i < kSearches; ++i) bins.rows[first + i] = at[i] - column.cuts.size();
  }
}

template <class T>
void BulkForest<T>::SumBlock(Slot* slots, int64_t rows, double* totals) const {
  const auto evaluate = BulkTrees().evaluate;
  const int64_t targets = targets_;
  std::fill_n(totals, rows * targets, 0);
  for (size_t first = 0; first < trees_.size(); first += kGroup) {
    const double* weights[kGroup];
    for (int i = 0; i < kGroup; ++i) {
      const Tree& tree = trees_[first + i];
      evaluate(&branches_[tree.first_branch], tree.twigs, tree.branches, slots);
      weights[i] = &weights_[tree.first_weight];
    }
    double* total = totals + trees_[first].target;
    for (int64_t row = 0; row < rows; ++row, total += targets) {
      double sum = *total;
#pragma GCC unroll 8
      for (int i = 0; i < kGroup; ++i) sum += weights[i][slots[kFirstRoot + i].rows[row]];
      *total = sum;
    }
  }
}

template <class T>
void BulkForest<T>::Score(KernelCall& call, const T* x, int64_t rows, int64_t width, const Sink& sink) const {
  const int64_t blocks = CeilDiv(rows, kBulkRows), buffers = blocks > 1 ? call.threads() : 1;
  const int64_t slot_count = kFirstBins + columns_.size();
  Slot* all_slots = call.Scratch<Slot>(slot_count * buffers);
  double* all_totals = call.Scratch<double>(kBulkRows * targets_ * buffers);
  call.ParallelFor(blocks, [&](int64_t block, int thread) {
    const int64_t first = block * kBulkRows, count = std::min(kBulkRows, rows - first);
    Slot* slots = all_slots + thread * slot_count;
    double* totals = all_totals + thread * kBulkRows * targets_;
    for (int64_t leaf = 0; leaf < most_leaves_; ++leaf) std::fill_n(slots[leaf].rows, kBulkRows, leaf);
    for (size_t i = 0; i < columns_.size(); ++i)
      FindBins(columns_[i], x + first * width, count, width, slots[kFirstBins + i]);
    SumBlock(slots, count, totals);
    sink(first, count, totals);
  });
}

template class BulkForest<float>;
template class BulkForest<double>;

}  // namespace onnx_light_cpu
