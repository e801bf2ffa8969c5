#include <algorithm>

#include "support.h"

using namespace check;

namespace {

constexpr DataType kTypes[] = {kUint8, kInt8};

double Lowest(DataType dtype) { return dtype == kInt8 ? -128 : 0; }
Tensor Whole(const Shape& shape, DataType dtype) {
  return Random(shape, Lowest(dtype), Lowest(dtype) + 256, dtype);
}
Tensor One(double value, DataType dtype = kFloat) { return Make({}, {value}, dtype); }

// Less its zero points, which go round the last axis.
Values Centred(const Tensor& tensor, const Tensor& zero) {
  Values values = Read(tensor);
  const Values zeros = Read(zero);
  for (size_t i = 0; i < values.size(); ++i) values[i] -= zeros[i % zeros.size()];
  return values;
}

double Quantized(double steps, double zero, DataType dtype) {
  return std::clamp(std::nearbyint(steps) + zero, Lowest(dtype), Lowest(dtype) + 255);
}

}  // namespace

TEST(IntegerProducts) {
  constexpr int64_t kSizes[][3] = {{1, 1, 1}, {2, 0, 3}, {5, 131, 17}, {13, 20, 49}, {67, 9, 131}};
  for (const auto& [m, k, n] : kSizes) {
    for (int variant = 0; variant < 4; ++variant) {
      const DataType own = kTypes[variant & 1], other = kTypes[variant >> 1];
      const Tensor a = Whole({m, k}, own), b = Whole({k, n}, other);
      const Tensor a_zero = Whole({}, own), b_zero = Whole({n}, other);
      Values y = Multiplied(Centred(a, a_zero).data(), Centred(b, b_zero).data(), m, k, n);
      Close(Run("MatMulInteger", {a, {b, variant % 3 == 0}, a_zero, b_zero}), {m, n}, y);

      const Tensor residual = Whole({m, n}, other);
      const Values added = Centred(residual, One(9));
      Values total = y;
      for (size_t i = 0; i < y.size(); ++i) {
        y[i] = Quantized(y[i] / 512, 7, own);
        total[i] = Quantized(((y[i] - 7) * 512 + added[i] * 256) / 1024, 3, own);
      }
      std::vector<Operand> inputs{a, One(1), a_zero, Constant(b), One(1), b_zero, One(512), One(7, own)};
      Close(Run("QLinearMatMul", inputs), {m, n}, y);
      inputs.insert(inputs.end(), {Operand(), residual, One(256), One(9, other), One(1024), One(3, own)});
      Close(Run("QuantizedLinear", inputs, {}, kCpu), {m, n}, total);
    }
  }
}

TEST(IntegerProductsNeverSaturate) {
  const Tensor a = Make({7, 200}, Values(1400, 255), kUint8);
  for (const double size : {-128, -65, -33, -5, 5, 33, 65, 127}) {
    const Tensor b = Random({200, 35}, size - size / 8, size, kInt8);
    Close(Run("MatMulInteger", {a, Constant(b)}), {7, 35},
          Multiplied(Read(a).data(), Read(b).data(), 7, 200, 35));
  }
}

TEST(IntegerWindows) {
  constexpr int64_t kSide = 7;
  const Attributes padded{{"pads", {1, 1, 1, 1}}, {"kernel_shape", {3, 3}}};
  for (const DataType dtype : kTypes) {
    for (const int64_t channels : {3, 21, 70}) {
      for (const int64_t each : {int64_t{1}, channels}) {
        const int64_t filters = each == 1 ? channels : 5;
        const Tensor x = Whole({1, channels, kSide, kSide}, dtype), w = Whole({filters, each, 3, 3}, dtype);
        const Tensor x_zero = Whole({}, dtype), w_zero = Whole({}, dtype);
        const Values image = Centred(x, x_zero), weights = Centred(w, w_zero), stored = Read(x);
        Values y(filters * kSide * kSide), largest(y.size(), -128);
        for (int64_t at = 0; at < filters * kSide * kSide; ++at) {
          const int64_t filter = at / kSide / kSide;
          for (int64_t tap = 0; tap < each * 9; ++tap) {
            const int64_t i = at / kSide % kSide + tap / 3 % 3 - 1, j = at % kSide + tap % 3 - 1;
            if (i < 0 || j < 0 || i >= kSide || j >= kSide) continue;
            const int64_t from = ((each == 1 ? filter : tap / 9) * kSide + i) * kSide + j;
            y[at] += image[from] * weights[filter * each * 9 + tap];
            largest[at] = std::max(largest[at], stored[from]);
          }
        }
        Attributes attributes = padded;
        attributes.emplace_back("group", channels / each);
        const Shape shape{1, filters, kSide, kSide};
        Close(Run("ConvInteger", {x, Constant(w), x_zero, Constant(w_zero)}, attributes), shape, y);
        if (each != 1) continue;
        const Tensor pooled =
            Run("ChannelsLastQuantizedMaxPool", {Transposed(x, {0, 2, 3, 1})}, padded, kCpu);
        Close(Transposed(pooled, {0, 3, 1, 2}), shape, largest);
      }
    }
  }
}

TEST(Quantization) {
  Values x, y, back;
  for (int i = -601; i <= 601; ++i) x.push_back(i / 4.0);
  const Shape shape{static_cast<int64_t>(x.size())};
  for (const DataType dtype : kTypes) {
    y = back = x;
    for (size_t i = 0; i < x.size(); ++i) y[i] = Quantized(2 * x[i], 3, dtype), back[i] = (y[i] - 3) / 2;
    Close(Run("QuantizeLinear", {Make(shape, x), One(0.5), One(3, dtype)}), shape, y);
    Close(Run("DequantizeLinear", {Make(shape, y, dtype), One(0.5), One(3, dtype)}), shape, back);
  }
  for (size_t i = 0; i < x.size(); ++i)
    x[i] = std::clamp(x[i], -55.0, 72.5), y[i] = Quantized(2 * x[i], 110, kUint8);
  const std::vector<Tensor> found = RunAll("DynamicQuantizeLinear", {Make(shape, x)}, {}, "", 3);
  Close(found[0], shape, y);
  Close(found[1], {}, {0.5});
  Close(found[2], {}, {110});
}
