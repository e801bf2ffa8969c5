#include "support.h"

using namespace check;

namespace {

// `rows` rows of `depth` values, in blocks that each have a scale and perhaps a zero point.
struct Quantized {
  Quantized(int64_t rows, int64_t depth, int64_t block, int bits, bool has_zeros) {
    const int64_t blocks = (depth + block - 1) / block;
    data = Random({rows, blocks, block * bits / 8}, 0, 256, kUint8);
    scales = Random({rows, blocks}, 0.5 / (1 << bits), 2.0 / (1 << bits));
    if (has_zeros) zeros = Random({rows, (blocks * bits + 7) / 8}, 0, 256, kUint8);
    const auto number = [&](const Tensor& packed, int64_t row, int64_t i) {
      return packed.As<uint8_t>()[row * packed.size() / rows + i * bits / 8] >> i * bits % 8 &
             ((1 << bits) - 1);
    };
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t i = 0; i < depth; ++i) {
        const int zero = has_zeros ? number(zeros, row, i / block) : 1 << (bits - 1);
        values.push_back(1.0 * (number(data, row, i) - zero) * scales.AsFloat()[row * blocks + i / block]);
      }
    }
  }

  Tensor data, scales, zeros;
  Values values;
};

}  // namespace

TEST(MatMulNBits) {
  const int64_t sizes[][4] = {
      {1, 16, 1, 16}, {1, 131, 35, 32}, {3, 256, 17, 128}, {7, 67, 49, 16}, {37, 96, 67, 32}};
  for (const auto& [m, k, n, block] : sizes) {
    for (int variant = 0; variant < 8; ++variant) {
      const int bits = variant & 1 ? 8 : 4, level = variant & 4;
      const Quantized w(n, k, block, bits, variant & 2);
      // Whole numbers with 127 in each block survive level 4, which rounds x to int8.
      const Tensor x = Make({m, k}, Read(Random({m, k}, -127, 127, kInt32))), bias = Random({n});
      for (int64_t i = 0; i < x.size(); ++i) {
        if (i % k % 16 == 0) x.AsFloat()[i] = 127;
      }
      Values y = Multiplied(Read(x).data(), Read(Transposed(Make({n, k}, w.values), {1, 0})).data(), m, k, n);
      for (int64_t i = 0; i < m * n; ++i) y[i] += bias.AsFloat()[i % n];
      const Attributes attributes = {
          {"K", k}, {"N", n}, {"bits", bits}, {"block_size", block}, {"accuracy_level", level}};
      const Operand data = Constant(w.data), scales = Constant(w.scales), zeros = Constant(w.zeros);
      Close(Run("MatMulNBits", {x, data, scales, zeros, {}, bias}, attributes, kMicrosoft), {m, n}, y, 1e-5,
            2e-3);
      const Tensor addend = Random({m, n});
      for (int64_t i = 0; i < m * n; ++i) y[i] += addend.AsFloat()[i];
      Close(Run("LowBitLinear", {x, addend, data, scales, zeros, bias}, attributes, kCpu), {m, n}, y, 1e-5,
            2e-3);
    }
  }
}

TEST(GatherBlockQuantized) {
  for (const int bits : {4, 8}) {
    const Quantized table(5, 48, 16, bits, true);
    Values y;
    for (const int row : {4, 0, 3})
      y.insert(y.end(), table.values.begin() + row * 48, table.values.begin() + row * 48 + 48);
    const Tensor data = Make({5, 6 * bits}, Read(table.data), kUint8);
    Close(Run("GatherBlockQuantized",
              {Constant(data), Ints({4, 0, -2}), Constant(table.scales), Constant(table.zeros)},
              {{"bits", bits}, {"block_size", 16}}, kMicrosoft),
          {3, 48}, y, 1e-6);
  }
}
