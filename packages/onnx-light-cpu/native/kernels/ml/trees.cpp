// The three operators for tree ensembles: what each makes of a forest's totals.
#include "kernels/ml/trees.h"

#include <algorithm>

namespace onnx_light_cpu {
namespace {

std::vector<double> BaseValues(const KernelContext& context, size_t targets) {
  std::vector<double> base = ReadReals(context, "base_values");
  NeedWellFormed(base.size() <= 1 || base.size() == targets);
  base.resize(targets);
  return base;
}

void AddAndRound(const double* totals, const std::vector<double>& base, int64_t rows, float* y) {
  for (int64_t row = 0; row < rows; ++row) {
    for (const double value : base) *y++ = static_cast<float>(*totals++ + value);
  }
}

// This serves TreeEnsembleRegressor, and TreeEnsemble, whose output has the type of its input.
struct Regressor : KernelBase {
  explicit Regressor(const KernelContext& context) : KernelBase(context) {
    if (context.op_type() == "TreeEnsemble") {
      const int64_t aggregate = context.Int("aggregate_function", 1), code = context.Int("post_transform", 0);
      dtype = context.input_dtype(0);
      NeedWellFormed(aggregate >= 0 && aggregate <= static_cast<int>(Aggregate::kMax));
      DeclineUnless(code >= 0 && code <= (dtype == kDouble ? 0 : static_cast<int>(Transform::kSoftmaxZero)),
                    "it does not have this post_transform");
      const Ensemble ensemble = ReadByPositions(context);
      forest = Forest::Make(ensemble, static_cast<Aggregate>(aggregate), dtype);
      base.resize(ensemble.targets);
      transform = static_cast<Transform>(code);
      return;
    }
    transform = PostTransform(context);
    const int aggregate =
        PositionOf(context.String("aggregate_function", "SUM"), {"AVERAGE", "SUM", "MIN", "MAX"});
    const Ensemble ensemble = ReadByIds(context, "target", context.Int("n_targets", 1));
    forest = Forest::Make(ensemble, static_cast<Aggregate>(aggregate), context.input_dtype(0));
    base = BaseValues(context, ensemble.targets);
  }

  void Run(KernelCall& call) const override {
    const int64_t targets = base.size();
    const Tensor y = call.Output(0, dtype, {CountSamples(call.Input(0)), targets});
    forest->Score(call, [&](int64_t first, int64_t count, const double* totals) {
      if (dtype == kDouble) {
        std::copy_n(totals, count * targets, y.AsDouble() + first * targets);
        return;
      }
      AddAndRound(totals, base, count, y.AsFloat() + first * targets);
      Apply(transform, y.AsFloat() + first * targets, count, targets);
    });
  }

  std::unique_ptr<Forest> forest;
  std::vector<double> base;
  Transform transform;
  DataType dtype = kFloat;
};

// Exporters give a binary model one score, that of the second class, and file it under class 0.
struct Classifier : KernelBase {
  explicit Classifier(const KernelContext& context)
      : KernelBase(context),
        labels(ClassLabels(context, "classlabels_int64s")),
        transform(PostTransform(context)) {
    const Ensemble ensemble = ReadByIds(context, "class", labels.size());
    forest = Forest::Make(ensemble, Aggregate::kSum, context.input_dtype(0));
    base = BaseValues(context, labels.size());
    bool one_column = labels.size() == 2 && !ensemble.votes.empty();
    is_probability = transform == Transform::kNone;
    for (const Ensemble::Vote& vote : ensemble.votes) {
      one_column &= vote.target == ensemble.votes[0].target;
      is_probability &= vote.weight >= 0;
    }
    only_column = one_column ? ensemble.votes[0].target : -1;
    derives_other = only_column == 0 && ReadReals(context, "base_values").size() < 2;
  }

  void Run(KernelCall& call) const override {
    const int64_t rows = CountSamples(call.Input(0)), classes = labels.size();
    int64_t* winners = call.Output(0, kInt64, {rows}).AsInt64();
    float* scores = call.Output(1, kFloat, {rows, classes}).AsFloat();
    forest->Score(call, [&](int64_t first, int64_t count, const double* totals) {
      // The scores are rounded first, so that the label agrees with the scores that the caller sees.
      AddAndRound(totals, base, count, scores + first * classes);
      for (int64_t i = first; i < first + count; ++i) winners[i] = labels[Decide(scores + i * classes)];
      Apply(transform, scores + first * classes, count, classes);
    });
  }

  int64_t Decide(float* scores) const {
    if (only_column < 0) return ArgMax(scores, labels.size());
    const float score = scores[only_column];
    if (derives_other) {
      scores[0] = is_probability ? 1 - score : -score;
      scores[1] = score;
    }
    const float boundary = is_probability ? 0.5f : 0.0f;
    return score > boundary ? 1 : 0;
  }

  std::vector<int64_t> labels;
  Transform transform;
  std::unique_ptr<Forest> forest;
  std::vector<double> base;
  int64_t only_column;  // In a binary model all votes may go to this column. Otherwise it is -1.
  bool is_probability, derives_other;
};

}  // namespace

void AddTreeKernels(KernelList& list) {
  AddNumeric<Classifier>(list, "TreeEnsembleClassifier");
  AddNumeric<Regressor>(list, "TreeEnsembleRegressor");
  list.Add<Regressor>("TreeEnsemble").Domain(kMlDomain).Opsets(5).Dtypes({kFloat, kDouble});
}

}  // namespace onnx_light_cpu
