// Support vector machines, in LIBSVM's layout. They work in double, because their alternating sums cancel.
#include <algorithm>
#include <cmath>

#include "kernels/ml/ml.h"
#include "kernels/ml/svm.simd.h"

namespace onnx_light_cpu {
namespace {

// Evaluates the kernel function between a sample and each support vector.
class KernelFunction {
 public:
  // Without support vectors, the coefficients are one plane and the function is the dot product.
  KernelFunction(const KernelContext& context, int64_t supports)
      : kind_(static_cast<Kind>(
            PositionOf(context.String("kernel_type", "LINEAR"), {"LINEAR", "POLY", "RBF", "SIGMOID"}))),
        count_(supports ? supports : 1) {
    std::vector<float> parameters = context.Floats("kernel_params"),
                       vectors = context.Floats("support_vectors");
    if (supports == 0) {
      vectors = context.Floats("coefficients");
      kind_ = kLinear;
    }
    features_ = static_cast<int64_t>(vectors.size()) / count_;
    NeedWellFormed((parameters.empty() || parameters.size() == 3) && features_ > 0 &&
                   vectors.size() % count_ == 0);
    parameters.resize(3);
    gamma_ = parameters[0];
    offset_ = parameters[1];
    degree_ = parameters[2];
    panels_.resize(padded_count() * features_);
    for (int64_t i = 0; i < count_; ++i) {
      float* column = &panels_[i / kVectorsPerPanel * kVectorsPerPanel * features_ + i % kVectorsPerPanel];
      for (int64_t k = 0; k < features_; ++k) column[k * kVectorsPerPanel] = vectors[i * features_ + k];
    }
  }

  int64_t features() const { return features_; }

  // Calls body(row, kernel values, scratch) for each sample, with `spare` doubles of scratch.
  template <class Body>
  void ForSamples(KernelCall& call, int64_t rows, int64_t spare, const Body& body) const {
    const double* x = Converted<double>(call, call.Input(0));
    // A task of this many multiply-adds pays for a thread, and an exponential costs about kFunctionCost.
    constexpr int64_t kTaskCost = 65536, kFunctionCost = 64;
    const int64_t rows_per_task = 1 + kTaskCost / (padded_count() * (features_ + kFunctionCost));
    const int64_t step = RoundUp(padded_count() + spare, kCacheLineBytes / sizeof(double));
    double* memory = call.Scratch<double>(CheckedProduct(step, call.threads()));
    call.ParallelFor(CeilDiv(rows, rows_per_task), [&](int64_t task, int thread) {
      double* own = memory + thread * step;
      for (int64_t row = task * rows_per_task; row < std::min(rows, (task + 1) * rows_per_task); ++row) {
        Compare(x + row * features_, own);
        body(row, own, own + padded_count());
      }
    });
  }

 private:
  enum Kind { kLinear, kPolynomial, kRadial, kSigmoid };

  int64_t padded_count() const { return RoundUp(count_, kVectorsPerPanel); }

  void Compare(const double* sample, double* y) const {
    SupportVectors().compare(sample, features_, panels_.data(), padded_count() / kVectorsPerPanel,
                             kind_ == kRadial, y);
    if (kind_ == kLinear) return;
    for (int64_t i = 0; i < count_; ++i) y[i] = kind_ == kRadial ? std::exp(-gamma_ * y[i]) : OfDot(y[i]);
  }

  double OfDot(double dot) const {
    const double z = gamma_ * dot + offset_;
    if (kind_ == kSigmoid) return std::tanh(z);
    if (degree_ == 2) return z * z;
    return degree_ == 3 ? z * z * z : std::pow(z, degree_);
  }

  Kind kind_;
  int64_t count_, features_;
  double gamma_, offset_, degree_;
  std::vector<float> panels_;
};

template <class T>
double Dot(const double* a, const T* b, int64_t count) {
  double sums[4] = {};
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
    for (int j = 0; j < 4; ++j) sums[j] += a[i + j] * b[i + j];
  }
  for (; i < count; ++i) sums[0] += a[i] * b[i];
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

// Computes class probabilities `p` from wins[i * n + j], the probability that class i beats class j, by the
// second method of Wu, Lin and Weng (2004). It stops where LIBSVM does, since that iterate is the trained
// answer.
void CouplePairwise(const double* wins, int64_t n, double* q, double* gradient, double* p) {
  for (int64_t i = 0; i < n; ++i) {
    double squares = 0;
    for (int64_t j = 0; j < n; ++j) {
      q[i * n + j] = -wins[i * n + j] * wins[j * n + i];
      squares += wins[j * n + i] * wins[j * n + i];
    }
    q[i * n + i] = squares;
    p[i] = 1.0 / n;
  }
  constexpr int64_t kRounds = 100;
  constexpr double kTolerance = 0.005;
  for (int64_t round = 0; round < std::max(kRounds, n); ++round) {
    for (int64_t i = 0; i < n; ++i) gradient[i] = Dot(q + i * n, p, n);
    const double level = Dot(p, gradient, n);
    if (std::isnan(level)) std::fill_n(p, n, level);
    if (std::none_of(gradient, gradient + n, [&](double g) { return std::abs(g - level) >= kTolerance / n; }))
      return;
    for (int64_t i = 0; i < n; ++i) {
      const double step = (Dot(p, gradient, n) - gradient[i]) / q[i * n + i], shrink = 1 / (1 + step);
      p[i] += step;
      for (int64_t j = 0; j < n; ++j) {
        p[j] *= shrink;
        gradient[j] = (gradient[j] + step * q[i * n + j]) * shrink;
      }
    }
  }
}

// Each pair of classes has one decision, and the class that wins most pairs is the label.
struct Classifier : KernelBase {
  explicit Classifier(const KernelContext& context)
      : KernelBase(context),
        labels(ClassLabels(context, "classlabels_ints")),
        starts(Starts(context, labels.size())),
        kernel_function(context, starts.back()),
        coefficients(context.Floats("coefficients")),
        rho(context.Floats("rho")),
        slopes(context.Floats("prob_a")),
        offsets(context.Floats("prob_b")),
        transform(PostTransform(context)) {
    const size_t classes = labels.size(), pairs = classes * (classes - 1) / 2;
    NeedWellFormed(classes > 1 && coefficients.size() == (classes - 1) * starts.back() &&
                   rho.size() == pairs && slopes.size() == offsets.size() &&
                   (slopes.empty() || slopes.size() == pairs));
  }

  // Returns where each class's vectors start, and then where the last ones end.
  static std::vector<int64_t> Starts(const KernelContext& context, size_t classes) {
    std::vector<int64_t> starts{0};
    for (const int64_t count : context.Ints("vectors_per_class")) {
      NeedWellFormed(count >= 0 && count <= INT32_MAX);
      starts.push_back(starts.back() + count);
    }
    DeclineUnless(starts.size() == classes + 1 && starts.back() > 0,
                  "it needs support vectors for the classes");
    return starts;
  }

  void Run(KernelCall& call) const override {
    const int64_t rows = CountSamples(call.Input(0), kernel_function.features()), n = labels.size();
    const int64_t columns = n == 2 || !slopes.empty() ? n : static_cast<int64_t>(rho.size());
    int64_t* winners = call.Output(0, kInt64, {rows}).AsInt64();
    float* scores = call.Output(1, kFloat, {rows, columns}).AsFloat();
    kernel_function.ForSamples(call, rows, 2 * n * (n + 1),
                               [&](int64_t row, const double* kernel_values, double* spare) {
                                 winners[row] = labels[Decide(kernel_values, spare, scores + row * columns)];
                                 Apply(transform, scores + row * columns, 1, columns);
                               });
  }

  int64_t Decide(const double* kernel_values, double* spare, float* scores) const {
    constexpr double kMinProbability = 1e-7;  // LIBSVM clamps to this too.
    const int64_t n = labels.size();
    double *votes = spare, *wins = votes + n, *probabilities = wins + n * n, *q = probabilities + n;
    std::fill_n(spare, n + n * n, 0.0);
    // This sums what the vectors of a class say about the k-th of the other classes.
    const auto against = [&](int64_t own, int64_t k) {
      return Dot(kernel_values + starts[own], coefficients.data() + k * starts.back() + starts[own],
                 starts[own + 1] - starts[own]);
    };
    for (int64_t i = 0, pair = 0; i < n; ++i) {
      for (int64_t j = i + 1; j < n; ++j, ++pair) {
        const double decision = against(i, j - 1) + against(j, i) + rho[pair];
        ++votes[decision > 0 ? i : j];
        if (slopes.empty()) {
          scores[pair] = static_cast<float>(decision);
          continue;
        }
        const double probability = 1 / (1 + std::exp(decision * slopes[pair] + offsets[pair]));
        wins[i * n + j] = std::clamp(probability, kMinProbability, 1 - kMinProbability);
        wins[j * n + i] = 1 - wins[i * n + j];
      }
    }
    const int64_t winner = ArgMax(votes, n);
    if (!slopes.empty()) {
      CouplePairwise(wins, n, q, votes, probabilities);
      std::copy_n(probabilities, n, scores);
    } else if (n == 2) {
      scores[1] = scores[0];
      scores[0] = -scores[1];
    }
    return winner;
  }

  std::vector<int64_t> labels, starts;
  KernelFunction kernel_function;
  std::vector<float> coefficients, rho, slopes, offsets;
  Transform transform;
};

struct Regressor : KernelBase {
  explicit Regressor(const KernelContext& context)
      : KernelBase(context),
        supports(context.Int("n_supports", 0)),
        kernel_function(context, std::max<int64_t>(supports, 0)),
        coefficients(supports ? context.Floats("coefficients") : std::vector<float>{1}),
        rho(context.Floats("rho")),
        one_class(context.Int("one_class", 0) != 0),
        transform(PostTransform(context)) {
    NeedWellFormed(rho.size() == 1 &&
                   (supports == 0 || static_cast<int64_t>(coefficients.size()) == supports));
  }

  void Run(KernelCall& call) const override {
    const int64_t rows = CountSamples(call.Input(0), kernel_function.features());
    float* y = call.Output(0, kFloat, {rows, 1}).AsFloat();
    kernel_function.ForSamples(call, rows, 0, [&](int64_t row, const double* kernel_values, double*) {
      const double score = Dot(kernel_values, coefficients.data(), coefficients.size()) + rho[0];
      const float sign = score > 0 ? 1 : -1;
      y[row] = one_class ? sign : static_cast<float>(score);
    });
    Apply(transform, y, rows, 1);
  }

  int64_t supports;
  KernelFunction kernel_function;
  std::vector<float> coefficients, rho;
  bool one_class;
  Transform transform;
};

}  // namespace

void AddSupportVectorKernels(KernelList& list) {
  AddNumeric<Classifier>(list, "SVMClassifier");
  AddNumeric<Regressor>(list, "SVMRegressor");
}

}  // namespace onnx_light_cpu
