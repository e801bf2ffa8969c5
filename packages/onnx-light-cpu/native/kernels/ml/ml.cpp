// Linear models, and the functions of ml.h.
#include "kernels/ml/ml.h"

#include <algorithm>
#include <cmath>

#include "gemm/product.h"
#include "kernels/elementwise/activation.h"
#include "kernels/softmax/softmax.simd.h"

namespace onnx_light_cpu {
namespace {

void SoftmaxOfNonZero(float* scores, int64_t count) {
  constexpr float kZero = 1e-7f;  // onnxruntime takes scores up to this size for 0.
  const auto absent = [](float score) { return std::abs(score) <= kZero; };
  double peak = -INFINITY, total = 0;
  for (int64_t i = 0; i < count; ++i) peak = absent(scores[i]) ? peak : std::max<double>(peak, scores[i]);
  for (int64_t i = 0; i < count; ++i) total += absent(scores[i]) ? 0 : std::exp(scores[i] - peak);
  for (int64_t i = 0; i < count; ++i) {
    scores[i] = absent(scores[i]) ? 0 : static_cast<float>(std::exp(scores[i] - peak) / total);
  }
}

// Computes x * coefficients^T + intercepts.
class Affine {
 public:
  Affine(const KernelContext& context, int64_t columns) : intercepts_(context.Floats("intercepts")) {
    const std::vector<float> coefficients = context.Floats("coefficients");
    const auto size = static_cast<int64_t>(coefficients.size());
    NeedWellFormed(columns > 0 && size > 0 && size % columns == 0 &&
                   (intercepts_.empty() || static_cast<int64_t>(intercepts_.size()) == columns));
    memory_ = Tensor(kFloat, {Panels::Floats(size / columns, columns)});
    weights_ = Panels::Over(memory_.AsFloat(), size / columns, columns);
    weights_.Fill(coefficients.data(), 1, weights_.depth);
  }

  int64_t features() const { return weights_.depth; }
  int64_t columns() const { return weights_.columns; }

  // The rows of `y` are `step` apart.
  void operator()(KernelCall& call, int64_t rows, float* y, int64_t step) const {
    Product product{{Converted<float>(call, call.Input(0)), features()}, weights_, y, step};
    product.bias = intercepts_.empty() ? nullptr : intercepts_.data();
    Multiply(call, &product, 1, Blocking(), rows);
  }

 private:
  std::vector<float> intercepts_;
  Tensor memory_;
  Panels weights_;
};

struct LinearRegressor : KernelBase {
  explicit LinearRegressor(const KernelContext& context)
      : KernelBase(context), affine(context, context.Int("targets", 1)), transform(PostTransform(context)) {}

  void Run(KernelCall& call) const override {
    const int64_t rows = CountSamples(call.Input(0), affine.features()), columns = affine.columns();
    float* y = call.Output(0, kFloat, {rows, columns}).AsFloat();
    affine(call, rows, y, columns);
    Apply(transform, y, rows, columns);
  }

  Affine affine;
  Transform transform;
};

struct LinearClassifier : KernelBase {
  explicit LinearClassifier(const KernelContext& context)
      : KernelBase(context),
        labels(ClassLabels(context, "classlabels_ints")),
        has_one_score(labels.size() == 2 && context.Floats("intercepts").size() == 1),
        affine(context, has_one_score ? 1 : static_cast<int64_t>(labels.size())),
        transform(PostTransform(context)) {
    context.Has("multi_class");  // It only records how the model was trained.
  }

  void Run(KernelCall& call) const override {
    const int64_t rows = CountSamples(call.Input(0), affine.features()), classes = labels.size();
    int64_t* winners = call.Output(0, kInt64, {rows}).AsInt64();
    float* scores = call.Output(1, kFloat, {rows, classes}).AsFloat();
    if (rows == 0) return;
    affine(call, rows, has_one_score ? scores + 1 : scores, classes);
    ForRows(call, rows, kExpCost * classes + kSearchCost, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        float* row = scores + i * classes;
        if (has_one_score) row[0] = transform == Transform::kNone ? 1 - row[1] : -row[1];
        const int64_t winner = has_one_score ? (row[1] > 0 ? 1 : 0) : ArgMax(row, classes);
        winners[i] = labels[winner];
      }
      Apply(transform, scores + begin * classes, end - begin, classes);
    });
  }

  std::vector<int64_t> labels;
  bool has_one_score;  // The one score is that of the second class.
  Affine affine;
  Transform transform;
};

}  // namespace

int64_t CountSamples(const Tensor& x, int64_t features) {
  if (x.rank() != 1 && x.rank() != 2) Fail("expected an input of shape (samples, features), got ", x.shape());
  Require(features < 0 || x.dim(-1) == features, "expected ", features, " features, got ", x.dim(-1));
  return x.rank() == 1 ? 1 : x.dim(0);
}

std::vector<int64_t> ClassLabels(const KernelContext& context, const char* attribute) {
  DeclineUnless(context.Strings("classlabels_strings").empty(), "its labels are strings");
  std::vector<int64_t> labels = context.Ints(attribute);
  NeedWellFormed(!labels.empty() && context.num_outputs() == 2);
  return labels;
}

Transform PostTransform(const KernelContext& context) {
  return static_cast<Transform>(
      PositionOf(context.String("post_transform", "NONE"), {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"}));
}

void Apply(Transform transform, float* scores, int64_t rows, int64_t columns) {
  if (transform == Transform::kSoftmax)
    SoftmaxLoops().rows(scores, scores, rows, columns, /*logarithm=*/false);
  if (transform == Transform::kLogistic) {
    static const Activation sigmoid = ActivationNamed("Sigmoid");
    sigmoid.Apply(scores, scores, rows * columns);
  }
  if (transform == Transform::kSoftmaxZero) {
    for (int64_t i = 0; i < rows; ++i) SoftmaxOfNonZero(scores + i * columns, columns);
  }
}

void AddMachineLearningKernels(KernelList& list) {
  AddNumeric<LinearClassifier>(list, "LinearClassifier");
  AddNumeric<LinearRegressor>(list, "LinearRegressor");
  AddDistanceKernels(list);
  AddFeatureKernels(list);
  AddSupportVectorKernels(list);
  AddTreeKernels(list);
}

}  // namespace onnx_light_cpu
