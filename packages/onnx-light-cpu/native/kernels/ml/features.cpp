// Scaling, filling in, selecting and encoding numeric features.
#include <algorithm>
#include <cmath>

#include "kernels/ml/ml.h"

namespace onnx_light_cpu {
namespace {

template <class Pointer>
using Pointee = std::remove_const_t<std::remove_pointer_t<Pointer>>;

// A value that serves all features is repeated this often, so that it is read like one for each feature.
constexpr int64_t kRun = 64;

// Calls body(start, count) on the rows of x, or if the values are `uniform` on any runs of that length.
template <class Body>
void ForRuns(KernelCall& call, const Tensor& x, bool uniform, int64_t length, const Body& body) {
  if (!uniform && (x.rank() == 0 || x.dim(-1) != length)) {
    Fail("it has values for ", length, " features, but the input has shape ", x.shape());
  }
  const int64_t size = x.size();
  ForRows(call, CeilDiv(size, length), length / 2, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) body(i * length, std::min(length, size - i * length));
  });
}

struct Scaler : KernelBase {
  explicit Scaler(const KernelContext& context)
      : KernelBase(context), offsets(context.Floats("offset")), scales(context.Floats("scale")) {
    const size_t most = std::max(offsets.size(), scales.size());
    uniform = most <= 1;
    const auto spread = [&](std::vector<float>& values, float absent) {
      NeedWellFormed(values.size() <= 1 || values.size() == most);
      values.resize(uniform ? kRun : most, values.empty() ? absent : float{values[0]});
    };
    spread(offsets, 0);
    spread(scales, 1);
  }

  void Run(KernelCall& call) const override {
    const Tensor input = call.Input(0);
    float* y = call.Output(0, kFloat, input.shape()).AsFloat();
    const float *offset = offsets.data(), *scale = scales.data();
    WithNumbers(input, [&](const auto* x) {
      using Wide = std::conditional_t<std::is_same_v<decltype(x), const float*>, float, double>;
      ForRuns(call, input, uniform, offsets.size(), [=](int64_t start, int64_t count) {
        for (int64_t j = 0; j < count; ++j) {
          y[start + j] = static_cast<float>((static_cast<Wide>(x[start + j]) - offset[j]) * scale[j]);
        }
      });
    });
  }

  std::vector<float> offsets, scales;
  bool uniform;
};

template <class T>
struct Imputer : KernelBase {
  explicit Imputer(const KernelContext& context) : KernelBase(context) {
    const std::vector<float> floats = context.Floats("imputed_value_floats");
    const std::vector<int64_t> integers = context.Ints("imputed_value_int64s");
    const float replaced_float = context.Float("replaced_value_float", 0);
    const int64_t replaced_integer = context.Int("replaced_value_int64", 0);
    if constexpr (std::is_integral_v<T>) {
      imputed = integers;
      replaced = replaced_integer;
    } else {
      imputed.assign(floats.begin(), floats.end());
      replaced = replaced_float;
    }
    NeedWellFormed(!imputed.empty() && floats.empty() != integers.empty());
    uniform = imputed.size() == 1;
    if (uniform) imputed.resize(kRun, T{imputed[0]});
  }

  void Run(KernelCall& call) const override {
    const Tensor input = call.Input(0);
    const T *x = input.As<T>(), *filler = imputed.data(), mark = replaced;
    T* y = call.Output(0, input.dtype(), input.shape()).template As<T>();
    ForRuns(call, input, uniform, imputed.size(), [=](int64_t start, int64_t count) {
      for (int64_t j = 0; j < count; ++j) {
        const T value = x[start + j], other = filler[j];
        // A mark of NaN matches NaN. Bitwise operators keep the loop free of branches.
        const bool missing = (value == mark) | ((mark != mark) & (value != value));
        y[start + j] = missing ? other : value;
      }
    });
  }

  std::vector<T> imputed;
  T replaced;
  bool uniform;
};

struct Binarizer : KernelBase {
  explicit Binarizer(const KernelContext& context)
      : KernelBase(context), threshold(context.Float("threshold", 0)) {}

  void Run(KernelCall& call) const override {
    const Tensor input = call.Input(0), output = call.Output(0, input.dtype(), input.shape());
    WithNumbers(input, [&, size = input.size()](const auto* x) {
      auto* y = output.As<Pointee<decltype(x)>>();
      for (int64_t i = 0; i < size; ++i) y[i] = static_cast<double>(x[i]) > threshold;
    });
  }

  double threshold;
};

// This works in double, so that the squares of floats cannot overflow.
struct Normalizer : KernelBase {
  enum Kind { kMax, kL1, kL2 };

  explicit Normalizer(const KernelContext& context)
      : KernelBase(context),
        kind(static_cast<Kind>(PositionOf(context.String("norm", "MAX"), {"MAX", "L1", "L2"}))) {}

  void Run(KernelCall& call) const override {
    const Tensor input = call.Input(0);
    const int64_t rows = CountSamples(input), width = input.dim(-1);
    float* y = call.Output(0, kFloat, input.shape()).AsFloat();
    if (width == 0) return;
    WithNumbers(input, [&](const auto* x) {
      ForRows(call, rows, kExpCost * width, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin * width; i < end * width; i += width) {
          const double norm = Norm(x + i, width), divisor = norm == 0 ? 1 : norm;
          for (int64_t j = i; j < i + width; ++j)
            y[j] = static_cast<float>(static_cast<double>(x[j]) / divisor);
        }
      });
    });
  }

  template <class T>
  double Norm(const T* x, int64_t count) const {
    if (kind == kMax) return static_cast<double>(x[ArgMax(x, count)]);
    if (kind == kL1) return SumOf(x, count, [](double value) { return std::abs(value); });
    return std::sqrt(SumOf(x, count, [](double value) { return value * value; }));
  }

  // A row of word counts is long, and one chain of additions would wait for each of them.
  template <class T, class Term>
  static double SumOf(const T* x, int64_t count, const Term& term) {
    constexpr int kChains = 8;
    double chains[kChains] = {}, sum = 0;
    int64_t j = 0;
    for (; j + kChains <= count; j += kChains) {
      for (int i = 0; i < kChains; ++i) chains[i] += term(static_cast<double>(x[j + i]));
    }
    for (; j < count; ++j) sum += term(static_cast<double>(x[j]));
    for (const double chain : chains) sum += chain;
    return sum;
  }

  Kind kind;
};

// The indices are flattened, and a vector gives one row.
struct ArrayFeatureExtractor : KernelBase {
  explicit ArrayFeatureExtractor(const KernelContext& context) : KernelBase(context) {
    DeclineUnless(context.input_dtype(1) == kInt64, "it takes int64 indices only");
  }

  void Run(KernelCall& call) const override {
    const Tensor input = call.Input(0);
    Require(input.rank() > 0, "expected an input of rank 1 or more, got a scalar");
    const int64_t *indices = call.Input(1).AsInt64(), count = call.Input(1).size(), width = input.dim(-1);
    for (int64_t j = 0; j < count; ++j) {
      Require(indices[j] >= 0 && indices[j] < width, "index ", indices[j], " is out of range for ", width,
              " features");
    }
    Shape shape = input.rank() == 1 ? Shape{1, 0} : input.shape();
    shape.back() = count;
    const Tensor output = call.Output(0, input.dtype(), shape);
    if (count == 0) return;
    WithNumbers(input, [&, rows = output.size() / count](const auto* x) {
      auto* y = output.As<Pointee<decltype(x)>>();
      for (int64_t i = 0; i < rows; ++i) {
        for (int64_t j = 0; j < count; ++j) y[i * count + j] = x[i * width + indices[j]];
      }
    });
  }
};

// Finds the position of a value among keys, or gives -1. The position of a repeated key is its first, or with
// `last_wins` its last: positions are then stored negated, so that the last sorts first.
class Index {
 public:
  Index(const std::vector<int64_t>& keys, bool last_wins) {
    for (int64_t i = 0, size = keys.size(); i < size; ++i) entries_.push_back({keys[i], last_wins ? -i : i});
    std::sort(entries_.begin(), entries_.end());
  }
  int64_t size() const { return entries_.size(); }
  int64_t operator()(int64_t key) const {
    const auto found = std::lower_bound(entries_.begin(), entries_.end(), Entry{key, INT64_MIN});
    return found != entries_.end() && found->first == key ? std::abs(found->second) : -1;
  }

 private:
  using Entry = std::pair<int64_t, int64_t>;
  std::vector<Entry> entries_;
};

struct OneHotEncoder : KernelBase {
  explicit OneHotEncoder(const KernelContext& context)
      : KernelBase(context),
        index(context.Ints("cats_int64s"), /*last_wins=*/true),
        allows_unknown(context.Int("zeros", 1) != 0) {
    NeedWellFormed(index.size() > 0);
  }

  void Run(KernelCall& call) const override {
    const Tensor input = call.Input(0);
    Shape shape = input.shape();
    const int64_t width = index.size();
    shape.push_back(width);
    float* y = call.Output(0, kFloat, shape).AsFloat();
    WithNumbers(input, [&](const auto* x) {
      ForRows(call, input.size(), kSearchCost + width / 4, [&](int64_t begin, int64_t end) {
        std::fill(y + begin * width, y + end * width, 0.0f);
        for (int64_t i = begin; i < end; ++i) {
          const bool fits =
              std::is_integral_v<Pointee<decltype(x)>> || std::abs(static_cast<double>(x[i])) < 0x1p63;
          const int64_t position = fits ? index(static_cast<int64_t>(x[i])) : -1;
          if (position >= 0) y[i * width + position] = 1;
          if (position < 0 && !allows_unknown) Fail("unknown category ", x[i], ", and zeros is 0");
        }
      });
    });
  }

  Index index;
  bool allows_unknown;
};

// Maps between lists of int64 or float.
struct LabelEncoder : KernelBase {
  explicit LabelEncoder(const KernelContext& context)
      : KernelBase(context),
        index(Keys(context), /*last_wins=*/context.opset() >= 4),
        integers(context.Ints("values_int64s")),
        floats(context.Floats("values_floats")) {
    NeedWellFormed(integers.empty() != floats.empty() &&
                   static_cast<int64_t>(integers.size() + floats.size()) == index.size());
    gives_floats = integers.empty();
    context.Has("default_string");
    integers.insert(integers.begin(), context.Int("default_int64", -1));
    floats.insert(floats.begin(), context.Float("default_float", -0.0f));
  }

  // NaN finds NaN, and 0 finds -0.
  static int64_t KeyOf(float value) {
    uint32_t bits;
    std::memcpy(&bits, &value, sizeof(bits));
    if (std::isnan(value)) return -1;
    return value == 0 ? 0 : int64_t{bits};
  }

  static std::vector<int64_t> Keys(const KernelContext& context) {
    if (context.input_dtype(0) == kInt64) return context.Ints("keys_int64s");
    const std::vector<float> given = context.Floats("keys_floats");
    std::vector<int64_t> keys(given.size());
    for (size_t i = 0; i < given.size(); ++i) keys[i] = KeyOf(given[i]);
    return keys;
  }

  void Run(KernelCall& call) const override { gives_floats ? Encode(call, floats) : Encode(call, integers); }

  template <class T>
  void Encode(KernelCall& call, const std::vector<T>& values) const {
    const Tensor x = call.Input(0);
    T* y = call.Output(0, DataTypeOf<T>(), x.shape()).template As<T>();
    ForRows(call, x.size(), kSearchCost, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        y[i] = values[1 + index(x.dtype() == kInt64 ? x.AsInt64()[i] : KeyOf(x.AsFloat()[i]))];
      }
    });
  }

  Index index;
  // Both lists of values have the default in front.
  std::vector<int64_t> integers;
  std::vector<float> floats;
  bool gives_floats;
};

}  // namespace

void AddFeatureKernels(KernelList& list) {
  AddNumeric<ArrayFeatureExtractor>(list, "ArrayFeatureExtractor");
  AddNumeric<Binarizer>(list, "Binarizer");
  AddNumeric<Normalizer>(list, "Normalizer");
  AddNumeric<OneHotEncoder>(list, "OneHotEncoder");
  AddNumeric<Scaler>(list, "Scaler");
  list.Add<LabelEncoder>("LabelEncoder").Domain(kMlDomain).Opsets(2).Dtypes({kFloat, kInt64});
  const auto imputer = [](const KernelContext& context) -> KernelBase* {
    if (context.input_dtype(0) == kFloat) return new Imputer<float>(context);
    if (context.input_dtype(0) == kDouble) return new Imputer<double>(context);
    return new Imputer<int64_t>(context);
  };
  list.Add("Imputer", imputer).Domain(kMlDomain).Dtypes({kFloat, kDouble, kInt64});
}

}  // namespace onnx_light_cpu
