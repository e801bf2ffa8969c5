#include "support.h"

using namespace check;

namespace {

constexpr int64_t kLengths[] = {2, 3, 7, 17, 33, 67, 2111};

Values Standardized(Values x, int64_t length, bool centre) {
  for (double* row = x.data(); row < x.data() + x.size(); row += length) {
    double mean = 0, variance = 0;
    for (int64_t i = 0; centre && i < length; ++i) mean += row[i] / length;
    for (int64_t i = 0; i < length; ++i) variance += (row[i] - mean) * (row[i] - mean) / length;
    for (int64_t i = 0; i < length; ++i) row[i] = (row[i] - mean) / std::sqrt(variance + 0.125);
  }
  return x;
}

// Of one set of values, in order.
double Reduced(const std::string& name, const Values& x) {
  double sum = 0, absolute = 0, squares = 0, product = 1, exponentials = 0;
  size_t high = 0, low = 0;
  const bool exponentiates = name == "ReduceLogSumExp";
  for (size_t i = 0; i < x.size(); ++i) {
    sum += x[i], absolute += std::fabs(x[i]), squares += x[i] * x[i], product *= x[i];
    if (exponentiates) exponentials += std::exp(x[i]);
    if (x[high] == x[high] && !(x[i] <= x[high])) high = i;
    if (x[low] == x[low] && !(x[i] >= x[low])) low = i;
  }
  const std::pair<const char*, double> results[] = {{"ArgMax", high},
                                                    {"ArgMin", low},
                                                    {"ReduceL1", absolute},
                                                    {"ReduceL2", std::sqrt(squares)},
                                                    {"ReduceLogSum", std::log(sum)},
                                                    {"ReduceLogSumExp", std::log(exponentials)},
                                                    {"ReduceMax", x[high]},
                                                    {"ReduceMean", sum / x.size()},
                                                    {"ReduceMin", x[low]},
                                                    {"ReduceProd", product},
                                                    {"ReduceSum", sum},
                                                    {"ReduceSumSquare", squares}};
  for (const auto& result : results) {
    if (name == result.first) return result.second;
  }
  Fail("there is no reduction ", name);
}

}  // namespace

TEST(Softmax) {
  for (const int64_t length : kLengths) {
    for (const int64_t inner : {1, 3, length < 100 ? 71 : 5}) {
      const Tensor x = Random({3, length, inner}, -9, 9);
      x.AsFloat()[0] = -INFINITY, x.AsFloat()[x.size() - 1] = NAN;
      Values y = Read(x);
      for (int64_t i = 0; i < 3 * inner; ++i)
        Normalize(&y[i / inner * length * inner + i % inner], length, inner);
      Close(Run("Softmax", {x}, {{"axis", 1}}), x.shape(), y, 4e-6);
      Close(Run("LogSoftmax", {x}, {{"axis", 1}}), x.shape(), Map(y, std::log), 4e-6, 1e-12);
    }
  }
}

TEST(Normalizations) {
  const Attributes epsilon = {{"epsilon", 0.125}};
  for (const int64_t length : kLengths) {
    const Tensor x = Random({1, 11, length}, 1, 3), skip = Random(x.shape()), scale = Random({length}),
                 bias = Random({length});
    Values sum = Read(x);
    for (int64_t i = 0; i < x.size(); ++i) sum[i] += skip.AsFloat()[i];
    const auto expect = [&](const Tensor& got, const Values& input, bool centre) {
      Values y = Standardized(input, length, centre);
      for (size_t i = 0; i < y.size(); ++i) {
        y[i] = y[i] * scale.AsFloat()[i % length] + (centre ? bias.AsFloat()[i % length] : 0);
      }
      Close(got, x.shape(), y, 2e-6, 2e-6);
    };
    expect(Run("LayerNormalization", {x, scale, bias}, epsilon), Read(x), true);
    expect(Run("RMSNormalization", {x, scale}, epsilon), Read(x), false);
    expect(Run("SkipLayerNormalization", {x, skip, scale, bias}, epsilon, kMicrosoft), sum, true);
    expect(Run("SkipSimplifiedLayerNormalization", {x, skip, scale}, epsilon, kMicrosoft), sum, false);

    const Tensor gains = Random({11}), shifts = Random({11});
    Values y = Standardized(Read(x), length, true);
    for (size_t i = 0; i < y.size(); ++i)
      y[i] = y[i] * gains.AsFloat()[i / length] + shifts.AsFloat()[i / length];
    Close(Run("InstanceNormalization", {x, gains, shifts}, epsilon), x.shape(), y, 2e-6, 2e-6);
  }
}

TEST(Reductions) {
  for (const std::string name :
       {"ArgMax", "ArgMin", "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax",
        "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum", "ReduceSumSquare"}) {
    const bool position = name[0] == 'A';
    for (const Shape& shape :
         {Shape{3, 1, 2}, {5, 71, 1}, {3, 7, 19}, {2, 5, 1031}, {1, 6151, 3}, {1, 18001, 1}}) {
      // Small integers tie often.
      const Tensor x = position ? Make(shape, Read(Random(shape, 0, 40, kInt32))) : Random(shape, 0.97, 1.03);
      if (shape[0] > 1) x.AsFloat()[x.size() - 2] = NAN;
      const auto expected = [&](const Shape& order, int64_t length) {
        const Values sets = Read(Transposed(x, order));
        Values y;
        for (auto set = sets.begin(); set != sets.end(); set += length)
          y.push_back(Reduced(name, {set, set + length}));
        return y;
      };
      const double tolerance = position ? 0 : name == "ReduceProd" ? 3e-5 : 2e-6;
      Close(position ? Run(name, {x}, {{"axis", 1}}) : Run(name, {x, Ints({1})}), {shape[0], 1, shape[2]},
            expected({0, 2, 1}, shape[1]), tolerance);
      if (position || shape[1] > 100) continue;
      Close(Run(name, {x, Ints({0, -1})}), {1, shape[1], 1}, expected({1, 0, 2}, shape[0] * shape[2]),
            tolerance);
    }
  }
  Close(Run("ArgMax", {Make({37}, Values(37, 1))}, {{"select_last_index", 1}}), {1}, {36});
  Close(Run("ReduceL2", {Make({2}, {3e-30, 4e-30})}), {1}, {5e-30}, 2e-7);
  Close(Run("ReduceProd", {Make({4}, {0x1p100, 0x1p-100, 0x1p100, 0x1p-100})}), {1}, {1});
}
