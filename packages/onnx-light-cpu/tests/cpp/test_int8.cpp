#include <algorithm>

#include "support.h"
#include "window.h"

using namespace check;

namespace {

double Lowest(DataType dtype) { return dtype == kInt8 ? -128 : 0; }
Tensor Bytes(const Shape& shape, DataType dtype) {
  return Random(shape, Lowest(dtype), Lowest(dtype) + 256, dtype);
}
Tensor Zero(DataType dtype) { return Make({}, {Lowest(dtype) + 125}, dtype); }
Tensor Scale(double value) { return Make({}, {value}); }  // powers of two keep every result exact

Values Centred(const Tensor& x) {
  Values values = Read(x);
  for (double& value : values) value -= Lowest(x.dtype()) + 125;
  return values;
}

Values Scaled(Values values, double scale) {
  for (double& value : values) value *= scale;
  return values;
}

Values Quantized(Values steps, DataType dtype) {
  for (double& step : steps) step = Lowest(dtype) + std::clamp(std::nearbyint(step) + 125, 0.0, 255.0);
  return steps;
}

}  // namespace

TEST(Int8Conversions) {
  for (const DataType dtype : {kUint8, kInt8}) {
    for (const int64_t size : {1, 7, 35, 1031}) {
      const Tensor x = Make({size}, Scaled(Read(Random({size}, -600, 600, kInt32)), 0.125)),
                   q = Bytes({size}, dtype);
      Close(Run("QuantizeLinear", {x, Scale(0.5), Zero(dtype)}), {size},
            Quantized(Scaled(Read(x), 2), dtype));
      Close(Run("DequantizeLinear", {q, Scale(0.5), Zero(dtype)}), {size}, Scaled(Centred(q), 0.5));
      Close(Run("QuantizedElementwise",
                {q, Scale(0.5), Zero(dtype), Scale(1), Zero(dtype), q, Scale(0.25), Zero(dtype)}, {}, kCpu),
            {size}, Quantized(Scaled(Centred(q), 0.75), dtype));
    }
  }
  const Tensor x = Random({67}, -125, 130);
  x.AsFloat()[66] = -125, x.AsFloat()[19] = 130;
  const auto outputs = RunAll("DynamicQuantizeLinear", {x}, {}, "", 3);
  Close(outputs[0], {67}, Quantized(Read(x), kUint8));
  Close(outputs[1], {}, {1});
  Close(outputs[2], {}, {125});
}

TEST(Int8Products) {
  const int64_t sizes[][3] = {{1, 1, 1}, {1, 131, 67}, {5, 7, 17}, {13, 67, 35}, {31, 259, 69}};
  for (const auto& [m, k, n] : sizes) {
    for (int variant = 0; variant < 8; ++variant) {
      const DataType left = variant & 1 ? kInt8 : kUint8, right = variant & 2 ? kInt8 : kUint8;
      const Tensor a = Bytes({m, k}, left), b = Bytes({k, n}, right);
      const Operand weights{b, variant > 3}, zero{Zero(right), variant > 3};
      const Values sums = Multiplied(Centred(a).data(), Centred(b).data(), m, k, n);
      Close(Run("MatMulInteger", {a, weights, Zero(left), zero}), {m, n}, sums);
      Close(Run("MatMulIntegerToFloat", {a, weights, Scale(0.5), Scale(0.25), Zero(left), zero}, {},
                kMicrosoft),
            {m, n}, Scaled(sums, 0.125));
      Close(Run("QLinearMatMul",
                {a, Scale(0.5), Zero(left), weights, Scale(0.25), zero, Scale(64), Zero(left)}),
            {m, n}, Quantized(Scaled(sums, 1.0 / 512), left));
    }
  }
}

// Sums of 16 bits hold for the rows near the zero point, and for no others.
TEST(Int8ProductsOfGrowingRows) {
  const int64_t m = 256, k = 108, n = 35;
  for (const double zero : {0, 125}) {
    Values rows(m * k), centred(m * k);
    for (int64_t i = 0; i < m * k; ++i) centred[i] = (rows[i] = static_cast<double>(i / k)) - zero;
    for (const double top : {30, 64, 128}) {
      const Tensor b = Random({k, n}, top / 2, top, kInt8);
      Close(Run("MatMulInteger", {Make({m, k}, rows, kUint8), Constant(b), Make({}, {zero}, kUint8)}), {m, n},
            Multiplied(centred.data(), Read(b).data(), m, k, n));
    }
  }
}

TEST(Int8Conv) {
  for (const Window& w : kConvolutions) {
    const DataType dtype = w.stride == 1 ? kUint8 : kInt8;
    const Tensor x = Bytes({2, w.channels, w.height, w.width}, dtype), weights = Bytes(w.weights(), kInt8);
    const Operand zero = Constant(Zero(kInt8));
    const Values sums = w.Convolved(Centred(x), Centred(weights));
    Attributes attributes = w.attributes();
    attributes.push_back({"group", w.groups});
    Close(Run("ConvInteger", {x, weights, Zero(dtype), zero}, attributes), w.output(2, w.filters), sums);
    Close(Run("QLinearConv",
              {x, Scale(0.5), Zero(dtype), Constant(weights), Scale(0.25), zero, Scale(32), Zero(dtype)},
              attributes),
          w.output(2, w.filters), Quantized(Scaled(sums, 1.0 / 256), dtype));
  }
}

TEST(Int8MaxPool) {
  for (const DataType dtype : {kUint8, kInt8}) {
    for (const Window& w : {Window{3, 0, 5, 7, 2, 2, 0}, {67, 0, 9, 13, 3, 2, 1}}) {
      const Tensor x = Bytes({1, w.height, w.width, w.channels}, dtype);
      const Shape shape{1, w.Size(w.height), w.Size(w.width), w.channels};
      const Values image = Read(x);
      Values y(shape.Product(), -128);
      w.ForEachTap([&](int64_t to, int64_t from, int64_t) {
        for (int64_t c = 0; c < w.channels; ++c) {
          y[to * w.channels + c] = std::max(y[to * w.channels + c], image[from * w.channels + c]);
        }
      });
      Close(Run("ChannelsLastQuantizedMaxPool", {x}, w.attributes(), kCpu), shape, y);
    }
  }
}
