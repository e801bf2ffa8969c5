#include "support.h"

using namespace check;

namespace {

// Reduces one set of values, in order.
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
