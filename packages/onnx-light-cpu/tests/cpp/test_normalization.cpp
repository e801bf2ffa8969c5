#include "support.h"

using namespace check;

namespace {

Values Standardized(Values x, int64_t length, bool centre) {
  for (double* row = x.data(); row < x.data() + x.size(); row += length) {
    double mean = 0, variance = 0;
    for (int64_t i = 0; centre && i < length; ++i) mean += row[i] / length;
    for (int64_t i = 0; i < length; ++i) variance += (row[i] - mean) * (row[i] - mean) / length;
    for (int64_t i = 0; i < length; ++i) row[i] = (row[i] - mean) / std::sqrt(variance + 0.125);
  }
  return x;
}

}  // namespace

TEST(Normalizations) {
  const Attributes epsilon = {{"epsilon", 0.125}};
  for (const int64_t length : {2, 3, 7, 17, 33, 67, 2111}) {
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

TEST(NormalizationKeepsExactResultsExact) {
  for (int size = 1; size < 200; ++size) {
    Values x, signs;
    for (int i = 0; i < 98; ++i) {
      signs.push_back(i % 2 ? 1 : -1);
      x.push_back(signs.back() * size);
    }
    const Tensor ones = Make({98}, Values(98, 1));
    Close(Run("LayerNormalization", {Make({1, 98}, x), ones}, {{"epsilon", 0.0}}), {1, 98}, signs);
  }
}
