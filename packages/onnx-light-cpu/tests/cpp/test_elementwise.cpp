#include "support.h"

using namespace check;

namespace {

constexpr int64_t kSizes[] = {0, 1, 3, 7, 17, 63, 1031};

double Gate(double x, double slope) { return std::fmin(1, std::fmax(0, slope * x + 0.5)); }

const struct {
  const char* name;
  double (*function)(double);
} kUnary[] = {
    {"Abs", std::fabs},
    {"Ceil", std::ceil},
    {"Cos", std::cos},
    {"Erf", std::erf},
    {"Exp", std::exp},
    {"Floor", std::floor},
    {"Gelu", [](double x) { return x * (1 + std::erf(x / std::sqrt(2))) / 2; }},
    {"HardSigmoid", [](double x) { return x != x ? x : Gate(x, 0.2); }},
    {"HardSwish", [](double x) { return x * Gate(x, 1.0 / 6); }},
    {"LeakyRelu", [](double x) { return x < 0 ? 0.01 * x : x; }},
    {"Log", std::log},
    {"Neg", [](double x) { return -x; }},
    {"Reciprocal", [](double x) { return 1 / x; }},
    {"Relu", Relu},
    {"Round", std::nearbyint},
    {"Sigmoid", Sigmoid},
    {"Sin", std::sin},
    {"Softplus", [](double x) { return std::log1p(std::exp(x)); }},
    {"Sqrt", std::sqrt},
    {"Swish", [](double x) { return x * Sigmoid(x); }},
    {"Tanh", std::tanh},
};

const struct {
  const char* name;
  double (*function)(double, double);
} kBinary[] = {
    {"Add", [](double a, double b) { return a + b; }},
    {"Div", [](double a, double b) { return a / b; }},
    {"Max", [](double a, double b) { return a != a || a > b ? a : b; }},
    {"Min", [](double a, double b) { return a != a || a < b ? a : b; }},
    {"Mul", [](double a, double b) { return a * b; }},
    {"Pow", std::pow},
    {"PRelu", [](double a, double b) { return a < 0 ? a * b : a; }},
    {"Sub", [](double a, double b) { return a - b; }},
    {"Sum", [](double a, double b) { return a + b; }},
};

}  // namespace

TEST(UnaryFunctions) {
  for (const auto& [name, function] : kUnary) {
    for (const int64_t size : kSizes) {
      const Tensor x = Random({size}, -6, 6);
      if (size > 3) x.AsFloat()[size - 2] = NAN, x.AsFloat()[0] = 2.5, x.AsFloat()[1] = 0;
      Close(Run(name, {x}), {size}, Map(Read(x), function), 1e-6, 1e-6);
    }
  }
  const Tensor x = Random({40001}, -80, 80);
  Close(Run("Exp", {x}), x.shape(), Map(Read(x), std::exp), 3e-7);
}

TEST(BinaryFunctionsBroadcast) {
  for (const auto& [name, function] : kBinary) {
    for (const int64_t width : {1, 3, 17, 301}) {
      for (const Shape& shape : {Shape{5, width}, Shape{1, width}, Shape{5, 1}, Shape{1, 1}}) {
        const Tensor a = Random({5, width}, -3, 3), b = Random(shape, -3, 3);
        a.AsFloat()[width] = NAN;
        const Values other = Read(b);
        Values y = Read(a);
        for (int64_t i = 0; i < a.size(); ++i) {
          y[i] = function(y[i], other[i / width % shape[0] * shape[1] + i % shape[1]]);
        }
        Close(Run(name, {a, b}), a.shape(), y, 2e-6);
      }
    }
  }
}

TEST(ClipAndChains) {
  for (const int64_t size : {1, 19, 70001}) {
    const Tensor x = Random({size}, -3, 3);
    Close(Run("Clip", {x, Make({}, {-1}), Constant(Make({}, {2}))}), {size},
          Map(Read(x), [](double v) { return std::fmin(2, std::fmax(-1, v)); }));
    const Attributes program = {{"operations", {"Tanh", "Mul", "Add"}},
                                {"operands", {0, 0, 2, 0, 3, 1}},
                                {"parameters", std::vector<float>(6)}};
    Close(Run("Elementwise", {x, Make({}, {5})}, program, kCpu), {size},
          Map(Read(x), [](double v) { return std::tanh(v) * v + 5; }), 1e-6);
  }
}

TEST(NotAndHalfCasts) {
  for (const int64_t size : kSizes) {
    const Tensor flags = Random({size}, 0, 2, kBool), x = Random({size}, -4, 4);
    Close(Run("Not", {flags}), {size}, Map(Read(flags), [](double v) { return 1 - v; }));
    const Values halves = Map(Read(x), [](double v) {
      const int unit = std::max(std::ilogb(v), -14) - 10;
      return std::ldexp(std::nearbyint(std::ldexp(v, -unit)), unit);
    });
    Close(Run("Cast", {Run("Cast", {x}, {{"to", 10}})}, {{"to", 1}}), {size}, halves);
  }
}

TEST(ChainsCompareSelectAndCast) {
  // The program is y = Where(Less(x, Cast(limit)) And keep, x, -1), rounded to float16.
  const Attributes program = {{"operations", {"Less", "And", "Where"}},
                              {"operands", {0, 1, 0, 4, 2, 0, 5, 0, 3}},
                              {"parameters", std::vector<float>(6)},
                              {"to", 10}};
  for (const int64_t width : {1, 3, 17, 1031}) {
    const Tensor x = Make({5, width}, Read(Random({5, width}, 0, 9, kInt32)));
    const Tensor limit = Random({5, 1}, 0, 9, kInt64), keep = Random({width}, 0, 2, kBool);
    const Values limits = Read(limit), kept = Read(keep);
    Values y = Read(x);
    for (int64_t i = 0; i < x.size(); ++i) {
      if (!(y[i] < limits[i / width] && kept[i % width] != 0)) y[i] = -1;
    }
    const Tensor halves = Run("Elementwise", {x, limit, keep, Make({}, {-1})}, program, kCpu);
    Close(Run("Cast", {halves}, {{"to", 1}}), x.shape(), y);
  }
}
