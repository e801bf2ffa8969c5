#include "check.h"

#include <atomic>
#include <cmath>
#include <cstdio>
#include <thread>

namespace check {
namespace {

struct Test {
  const char* name;
  void (*body)();
};

std::vector<Test>& Tests() {
  static std::vector<Test> tests;
  return tests;
}

std::string note;
uint64_t seed;

template <class Visit>
void WithType(DataType dtype, const Visit& visit) {
  if (dtype == kFloat) return visit(float{});
  if (dtype == kDouble) return visit(double{});
  if (dtype == kInt8) return visit(int8_t{});
  if (dtype == kUint8 || dtype == kBool) return visit(uint8_t{});
  if (dtype == kInt32) return visit(int32_t{});
  if (dtype == kInt64) return visit(int64_t{});
  Fail("the tests cannot convert ONNX element type ", int{dtype});
}

}  // namespace

bool Register(const char* name, void (*test)()) {
  Tests().push_back({name, test});
  return true;
}

void Note(const std::string& text) { note = text; }

void That(bool condition, const char* text, const char* file, int line) {
  if (!condition) throw std::logic_error(std::string(file) + ":" + std::to_string(line) + ": " + text);
}

void Throws(const std::function<void()>& action, const std::string& fragment) {
  std::string message = "none";
  try {
    action();
  } catch (const Error& error) {
    if ((message = error.what()).find(fragment) != std::string::npos) return;
  }
  throw std::logic_error("expected an error with '" + fragment + "', got: " + message);
}

Tensor Make(const Shape& shape, const Values& values, DataType dtype) {
  const Tensor tensor(dtype, shape);
  CHECK(tensor.size() == static_cast<int64_t>(values.size()));
  WithType(dtype, [&](auto zero) {
    auto* data = static_cast<decltype(zero)*>(tensor.data());
    for (const double value : values) *data++ = static_cast<decltype(zero)>(value);
  });
  return tensor;
}

Tensor Ints(const Values& values) { return Make({static_cast<int64_t>(values.size())}, values, kInt64); }

Values Read(const Tensor& tensor) {
  Values values;
  WithType(tensor.dtype(), [&](auto zero) {
    const auto* data = static_cast<const decltype(zero)*>(tensor.data());
    values.assign(data, data + tensor.size());
  });
  return values;
}

Tensor Random(const Shape& shape, double low, double high, DataType dtype) {
  Values values(shape.Product());
  for (double& value : values) {
    seed = seed * 6364136223846793005u + 1442695040888963407u;
    value = low + (high - low) * static_cast<double>(seed >> 11) * 0x1p-53;
    if (dtype != kFloat && dtype != kDouble) value = std::floor(value);
  }
  return Make(shape, values, dtype);
}

void Close(const Tensor& tensor, const Shape& shape, const Values& expected, double relative,
           double absolute) {
  if (tensor.shape() != shape) {
    throw std::logic_error("expected shape " + shape.ToString() + ", got " + tensor.shape().ToString());
  }
  const Values got = Read(tensor);
  CHECK(got.size() == expected.size());
  for (size_t i = 0; i < got.size(); ++i) {
    const double want = tensor.dtype() == kFloat ? static_cast<float>(expected[i]) : expected[i];
    if (got[i] == want || (std::isnan(got[i]) && std::isnan(want))) continue;
    if (std::isfinite(want) && std::fabs(got[i] - want) <= absolute + relative * std::fabs(want)) continue;
    char text[128];
    std::snprintf(text, sizeof text, "element %zu is %.9g, expected %.9g", i, got[i], want);
    throw std::logic_error(text);
  }
}

bool SameBits(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape() && std::memcmp(a.data(), b.data(), a.bytes()) == 0;
}

void MatchesSerialRuns(const GraphProto& graph, const std::vector<Tensor>& inputs) {
  const RuntimeContext blank(KernelContext(DefaultOpset(21)), 3);
  const auto run = [&](const RuntimeSession& session, size_t i) {
    RuntimeContext context = blank;
    context.Set("x", inputs[i]);
    session.Run(context);
    return context.Get("y");
  };
  // The shared session has not run yet, so the threads also race to prepare its kernels.
  const RuntimeSession serial(blank.GetExecutionPlan(graph)), shared(blank.GetExecutionPlan(graph));
  std::vector<Tensor> expected;
  for (size_t i = 0; i < inputs.size(); ++i) expected.push_back(run(serial, i));
  std::atomic<size_t> matches{0};
  std::vector<std::thread> threads;
  for (size_t t = 0; t < 8; ++t) {
    threads.emplace_back([&, t] {
      for (size_t k = 0; k < 2 * inputs.size(); ++k) {
        const size_t i = (t + k) % inputs.size();
        matches += SameBits(run(shared, i), expected[i]);
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(matches == 16 * inputs.size());
}

}  // namespace check

// Runs the tests whose names contain the argument, if there is one.
int main(int count, char** arguments) {
  int passed = 0, failed = 0;
  for (const check::Test& test : check::Tests()) {
    if (count > 1 && !std::strstr(test.name, arguments[1])) continue;
    check::note.clear();
    check::seed = 1;
    try {
      test.body();
      ++passed;
    } catch (const std::exception& error) {
      std::printf("FAILED %s %s: %s\n", test.name, check::note.c_str(), error.what());
      ++failed;
    }
  }
  std::printf("%d passed, %d failed\n", passed, failed);
  return failed > 0 || passed == 0;
}
