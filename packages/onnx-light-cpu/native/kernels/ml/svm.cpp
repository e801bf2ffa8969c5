// Support vector machines, in LIBSVM's layout. They work in double, because their alternating sums cancel.
#include <algorithm>
#include <cmath>

#include "kernels/ml/ml.h"
#include "kernels/ml/svm.simd.h"

namespace onnx_light_cpu {
namespace {

// The kernel function between a sample and each of `count` vectors.
class Similarity {
 public:
  // Without support vectors, the coefficients are one plane and the function is the dot product.
  Similarity(const KernelContext& context, int64_t supports)
      : kind_(static_cast<Kind>(
            PositionOf(context.String("kernel_type", "LINEAR"), {"LINEAR", "POLY", "RBF", "SIGMOID"}))),
        count_(supports ? supports : 1) {
    std::vector<float> parameters = context.Floats("kernel_params"),
                       vectors = context.Floats("support_vectors");
    if (supports == 0) vectors = context.Floats("coefficients"), kind_ = kLinear;
    features_ = static_cast<int64_t>(vectors.size()) / count_;
    NeedWellFormed((parameters.empty() || parameters.size() == 3) && features_ > 0 &&
                   vectors.size() % count_ == 0);
    parameters.resize(3);
    gamma_ = parameters[0], offset_ = parameters[1], degree_ = parameters[2];
    panels_.resize(room() * features_);
    for (int64_t i = 0; i < count_; ++i) {
      float* column = &panels_[i / kVectorsPerPanel * kVectorsPerPanel * features_ + i % kVectorsPerPanel];
      for (int64_t k = 0; k < features_; ++k) column[k * kVectorsPerPanel] = vectors[i * features_ + k];
    }
  }

  int64_t features() const { return features_; }

  // Calls body(row, similarities, `spare` doubles of its own) for each sample.
  template <class Body>
  void ForSamples(KernelCall& call, int64_t rows, int64_t spare, const Body& body) const {
    const double* x = Converted<double>(call, call.Input(0));
    const int64_t step = RoundUp(room() + spare, 8), run = 1 + 65536 / (room() * (features_ + 64));
    double* memory = call.Scratch<double>(CheckedProduct(step, call.threads()));
    call.ParallelFor(CeilDiv(rows, run), [&](int64_t task, int thread) {
      double* own = memory + thread * step;
      for (int64_t row = task * run; row < std::min(rows, (task + 1) * run); ++row) {
        Compare(x + row * features_, own);
        body(row, own, own + room());
      }
    });
  }

 private:
  enum Kind { kLinear, kPolynomial, kRadial, kSigmoid };

  int64_t room() const { return RoundUp(count_, kVectorsPerPanel); }

  void Compare(const double* sample, double* y) const {
    MachineLearning().compare(sample, features_, panels_.data(), room() / kVectorsPerPanel, kind_ == kRadial,
                              y);
    for (int64_t i = 0; kind_ != kLinear && i < count_; ++i) {
      const double z = gamma_ * y[i] + offset_;
      y[i] = kind_ == kRadial    ? std::exp(-gamma_ * y[i])
             : kind_ == kSigmoid ? std::tanh(z)
             : degree_ == 2      ? z * z
             : degree_ == 3      ? z * z * z
                                 : std::pow(z, degree_);
    }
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

// Class probabilities `p` from wins[i * n + j], the probability that class i beats class j, by the second
// method of Wu, Lin and Weng (2004). It stops where LIBSVM does, since that iterate is the trained answer.
void Couple(const double* wins, int64_t n, double* q, double* gradient, double* p) {
  for (int64_t i = 0; i < n; ++i) {
    double squares = 0;
    for (int64_t j = 0; j < n; ++j) {
      q[i * n + j] = -wins[i * n + j] * wins[j * n + i];
      squares += wins[j * n + i] * wins[j * n + i];
    }
    q[i * n + i] = squares;
    p[i] = 1.0 / n;
  }
  for (int64_t round = 0; round < std::max<int64_t>(100, n); ++round) {
    for (int64_t i = 0; i < n; ++i) gradient[i] = Dot(q + i * n, p, n);
    const double level = Dot(p, gradient, n);
    if (std::isnan(level)) std::fill_n(p, n, level);
    if (std::none_of(gradient, gradient + n, [&](double g) { return std::abs(g - level) >= 0.005 / n; }))
      return;
    for (int64_t i = 0; i < n; ++i) {
      const double step = (Dot(p, gradient, n) - gradient[i]) / q[i * n + i], shrink = 1 / (1 + step);
      p[i] += step;
      for (int64_t j = 0; j < n; ++j)
        p[j] *= shrink, gradient[j] = (gradient[j] + step * q[i * n + j]) * shrink;
    }
  }
}

// One decision for each pair of classes; the class that wins most pairs is the label.
struct Classifier : KernelBase {
  explicit Classifier(const KernelContext& context)
      : KernelBase(context),
        labels(ClassLabels(context, "classlabels_ints")),
        starts(Starts(context, labels.size())),
        similarity(context, starts.back()),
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

  // Of each class's vectors, and their end.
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
    const int64_t rows = CountSamples(call.Input(0), similarity.features()), n = labels.size();
    const int64_t columns = n == 2 || !slopes.empty() ? n : static_cast<int64_t>(rho.size());
    int64_t* winners = call.Output(0, kInt64, {rows}).AsInt64();
    float* scores = call.Output(1, kFloat, {rows, columns}).AsFloat();
    similarity.ForSamples(call, rows, 2 * n * (n + 1),
                          [&](int64_t row, const double* similar, double* spare) {
                            winners[row] = labels[Decide(similar, spare, scores + row * columns)];
                            Apply(transform, scores + row * columns, 1, columns);
                          });
  }

  int64_t Decide(const double* similar, double* spare, float* scores) const {
    constexpr double kLeastChance = 1e-7;
    const int64_t n = labels.size();
    double *votes = spare, *wins = votes + n, *chances = wins + n * n, *q = chances + n;
    std::fill_n(spare, n + n * n, 0.0);
    // What the vectors of a class say about the k-th of the other classes.
    const auto against = [&](int64_t own, int64_t k) {
      return Dot(similar + starts[own], coefficients.data() + k * starts.back() + starts[own],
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
        const double chance = 1 / (1 + std::exp(decision * slopes[pair] + offsets[pair]));
        wins[i * n + j] = std::clamp(chance, kLeastChance, 1 - kLeastChance);
        wins[j * n + i] = 1 - wins[i * n + j];
      }
    }
    const int64_t winner = Winner(votes, n);
    if (!slopes.empty()) {
      Couple(wins, n, q, votes, chances);
      std::copy_n(chances, n, scores);
    } else if (n == 2) {
      scores[1] = scores[0], scores[0] = -scores[1];
    }
    return winner;
  }

  std::vector<int64_t> labels, starts;
  Similarity similarity;
  std::vector<float> coefficients, rho, slopes, offsets;
  Transform transform;
};

struct Regressor : KernelBase {
  explicit Regressor(const KernelContext& context)
      : KernelBase(context),
        supports(context.Int("n_supports", 0)),
        similarity(context, std::max<int64_t>(supports, 0)),
        coefficients(supports ? context.Floats("coefficients") : std::vector<float>{1}),
        rho(context.Floats("rho")),
        one_class(context.Int("one_class", 0) != 0),
        transform(PostTransform(context)) {
    NeedWellFormed(rho.size() == 1 &&
                   (supports == 0 || static_cast<int64_t>(coefficients.size()) == supports));
  }

  void Run(KernelCall& call) const override {
    const int64_t rows = CountSamples(call.Input(0), similarity.features());
    float* y = call.Output(0, kFloat, {rows, 1}).AsFloat();
    similarity.ForSamples(call, rows, 0, [&](int64_t row, const double* similar, double*) {
      const double score = Dot(similar, coefficients.data(), coefficients.size()) + rho[0];
      y[row] = !one_class ? static_cast<float>(score) : score > 0 ? 1 : -1;
    });
    Apply(transform, y, rows, 1);
  }

  int64_t supports;
  Similarity similarity;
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
