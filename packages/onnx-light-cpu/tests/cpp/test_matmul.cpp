#include <onnx_light_cpu/simd/target.h>
#include "support.h"

using namespace check;

namespace {

// Rows, depth and columns, around the tiles and blocks of every level.
constexpr int64_t kSizes[][3] = {{1, 1, 1},  {1, 67, 131}, {2, 0, 3},     {3, 5, 7},    {5, 531, 17},
                                 {7, 33, 1}, {13, 19, 49}, {29, 131, 67}, {67, 9, 259}, {33, 192, 195}};

}  // namespace

TEST(Gemm) {
  for (const auto& [m, k, n] : kSizes) {
    const Tensor a = Random({m, k}), b = Random({k, n}), c = Random({n});
    Values y = Multiplied(Read(a).data(), Read(b).data(), m, k, n);
    for (int64_t i = 0; i < m * n; ++i) y[i] = 0.5 * y[i] + 2 * c.AsFloat()[i % n];
    for (int variant = 0; variant < 8; ++variant) {
      const int flip_a = variant & 1, flip_b = variant >> 1 & 1;
      Close(Run("Gemm",
                {flip_a ? Transposed(a, {1, 0}) : a, {flip_b ? Transposed(b, {1, 0}) : b, variant > 3}, c},
                {{"transA", flip_a}, {"transB", flip_b}, {"alpha", 0.5}, {"beta", 2.0}}),
            {m, n}, y, 1e-5, 2e-5);
    }
  }
}

TEST(BatchedMatMul) {
  for (const auto& [m, k, n] : kSizes) {
    const Tensor a = Random({m, k}), b = Random({3, k, n});
    Values y;
    for (int i = 0; i < 3; ++i) {
      const Values one = Multiplied(Read(a).data(), Read(b).data() + i * k * n, m, k, n);
      y.insert(y.end(), one.begin(), one.end());
    }
    Close(Run("MatMul", {a, b}), {3, m, n}, y, 1e-5, 2e-5);
  }
}

TEST(LinearWithItsEpilogue) {
  for (const auto& [m, k, n] : kSizes) {
    const Tensor x = Random({m, k}), w = Random({k, n}), bias = Random({n}), addend = Random({m, n});
    const Values product = Multiplied(Read(x).data(), Read(w).data(), m, k, n);
    Values y = product;
    for (int64_t i = 0; i < m * n; ++i) y[i] = Relu(y[i] + bias.AsFloat()[i % n] + addend.AsFloat()[i]);
    Close(Run("Linear", {x, addend, Constant(w), Constant(bias)},
              {{"alpha", 1.0}, {"transposed", 0}, {"activation", "Relu"}}, kCpu),
          {m, n}, y, 1e-5, 2e-5);
    const auto parts = RunAll("Linear", {x, {}, Constant(w), {}, Constant(Transposed(w, {1, 0}))},
                              {{"alpha", {1.0, 1.0}}, {"transposed", {0, 1}}}, kCpu, 2);
    for (const Tensor& part : parts) Close(part, {m, n}, product, 1e-5, 2e-5);
  }
}

TEST(LinearWithFloat16Weights) {
  for (const auto& [m, k, n] : kSizes) {
    const Tensor x = Random({m, k}), half = Run("Cast", {Random({k, n})}, {{"to", 10}});
    const Tensor w = Run("Widen", {half}, {}, kCpu),
                 flipped = Run("Cast", {Transposed(w, {1, 0})}, {{"to", 10}});
    const auto parts = RunAll("Linear", {x, {}, Constant(half), {}, Constant(flipped)},
                              {{"alpha", {1.0, 1.0}}, {"transposed", {0, 1}}}, kCpu, 2);
    for (const Tensor& part : parts)
      Close(part, {m, n}, Multiplied(Read(x).data(), Read(w).data(), m, k, n), 1e-5, 2e-5);
  }
}

TEST(LinearInBfloat16) {
  const auto rounded = [](const Tensor& tensor) {
    return Map(Read(tensor), [](double x) {
      int exponent;
      const double fraction = std::frexp(x, &exponent);
      return std::ldexp(std::nearbyint(fraction * 256), exponent - 8);
    });
  };
  for (const auto& [m, k, n] : kSizes) {
    const Tensor x = Random({m, k}), w = Random({k, n});
    const std::vector<Operand> inputs{x, {}, Constant(w), {}, Constant(Transposed(w, {1, 0}))};
    const Attributes attributes{{"alpha", {1.0, 1.0}}, {"transposed", {0, 1}}, {"precision", "bfloat16"}};
    if (!onnx_light_cpu::HasBfloat16())
      return CHECK_THROWS("lacks that precision", RunAll("Linear", inputs, attributes, kCpu, 2));
    for (const Tensor& part : RunAll("Linear", inputs, attributes, kCpu, 2))
      Close(part, {m, n}, Multiplied(rounded(x).data(), rounded(w).data(), m, k, n), 1e-5, 2e-5);
  }
}
