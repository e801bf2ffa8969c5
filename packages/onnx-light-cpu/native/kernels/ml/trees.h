// A tree ensemble as its attributes describe it, and the form in which it is evaluated.
#pragma once

#include <functional>
#include <memory>

#include "kernels/ml/ml.h"

namespace onnx_light_cpu {

// Both are in the order of TreeEnsemble's codes.
enum class Mode { kAtMost, kBelow, kAtLeast, kAbove, kEqual, kUnequal, kMember };
enum class Aggregate { kAverage, kSum, kMin, kMax };

// A child or a root is the index of a branch, or ~index for a leaf. All indices have been checked.
struct Ensemble {
  struct Branch {
    Mode mode;
    bool missing_is_true;
    int64_t feature, if_true, if_false;
    double threshold;
    size_t set;  // For kMember, this indexes `sets`.
  };
  struct Vote {
    int64_t leaf, target;
    double weight;
  };

  std::vector<int64_t> roots;
  std::vector<Branch> branches;
  std::vector<std::vector<double>> sets;
  std::vector<Vote> votes;
  int64_t leaves = 0, targets = 0;
  bool has_double_thresholds = false;
};

// Reads a TreeEnsembleClassifier or TreeEnsembleRegressor, whose votes have the prefix "class" or "target".
Ensemble ReadByIds(const KernelContext& context, const std::string& prefix, int64_t targets);
// Reads a TreeEnsemble.
Ensemble ReadByPositions(const KernelContext& context);
// Reads a list of floats, or its `_as_tensor` twin.
std::vector<double> ReadReals(const KernelContext& context, const std::string& name);

class Forest {
 public:
  // A sink gets the totals of `count` rows from `first` on. It is called from any thread.
  using Sink = std::function<void(int64_t first, int64_t count, const double* totals)>;

  // Makes a forest for inputs of this type. Declines trees that form a cycle.
  static std::unique_ptr<Forest> Make(const Ensemble& ensemble, Aggregate aggregate, DataType input);
  virtual ~Forest() = default;
  // Scores the rows of input 0.
  virtual void Score(KernelCall& call, const Sink& sink) const = 0;
};

}  // namespace onnx_light_cpu
