// Scores boosted trees on many rows. Each feature becomes a byte, its rank among that feature's thresholds,
// and all branches are evaluated from the leaves up. The totals are those of a walk, bit for bit.
#pragma once

#include <optional>

#include "kernels/ml/bulk_forest.simd.h"
#include "kernels/ml/tree_tests.h"

namespace onnx_light_cpu {

template <class T>
class BulkForest {
 public:
  // A sink gets the sums of `count` rows from `first` on, and may change them.
  using Sink = std::function<void(int64_t first, int64_t count, double* totals)>;

  // Gives nothing unless the votes are summed, and each tree is small and votes for one target.
  static std::optional<BulkForest> Make(const Ensemble& ensemble, const Tests<T>& tests, Aggregate aggregate);

  // Estimates the work of scoring this many rows.
  double Cycles(int64_t rows) const;
  void Score(KernelCall& call, const T* x, int64_t rows, int64_t width, const Sink& sink) const;

 private:
  using Key = KeyOf<T>;
  class Builder;

  // A key's bin is the number of cuts that are not above it. A feature with many cuts has several columns.
  struct Column {
    int64_t feature;
    int levels;
    std::vector<Key> cuts;  // They form a search tree, in which the children of i are 2i and 2i + 1.
  };
  struct Tree {
    size_t first_branch, first_weight;
    int64_t twigs, branches, target;
  };

  void FindBins(const Column& column, const T* x, int64_t rows, int64_t width, Slot& bins) const;
  void SumBlock(Slot* slots, int64_t rows, double* totals) const;

  int64_t targets_ = 0, most_leaves_ = 0;
  std::vector<Column> columns_;
  std::vector<Tree> trees_;  // They are in groups, each of which votes for one target.
  std::vector<BulkBranch> branches_;
  std::vector<double> weights_;
};

}  // namespace onnx_light_cpu
