// A test harness of a few lines, so that the tests cross-compile with nothing installed.
#pragma once

#include <onnx_core/runtime/runtime_session.h>

#include <functional>
#include <string>
#include <vector>

namespace check {

using namespace onnx_light::core::runtime;
using onnx_light::AttributeProto;
using onnx_light::GraphProto;
using onnx_light::MakeNode;
using onnx_light::NodeProto;
using Values = std::vector<double>;

bool Register(const char* name, void (*test)());
void That(bool condition, const char* text, const char* file, int line);
void Throws(const std::function<void()>& action, const std::string& fragment);

// A tensor of any common type from numbers, and back.
Tensor Make(const Shape& shape, const Values& values, DataType dtype = kFloat);
Tensor Ints(const Values& values);
Values Read(const Tensor& tensor);
// Seeded, and uniform from `low` to `high`. Integers are rounded down.
Tensor Random(const Shape& shape, double low = -1, double high = 1, DataType dtype = kFloat);

// |got - expected| <= absolute + relative * |expected|. NaN and infinities must match exactly.
void Close(const Tensor& got, const Shape& shape, const Values& expected, double relative = 0,
           double absolute = 0);
bool SameBits(const Tensor& a, const Tensor& b);

// Runs a session from eight threads at once on several inputs "x", and compares each "y" with a serial run.
void MatchesSerialRuns(const GraphProto& graph, const std::vector<Tensor>& inputs);

// Named in the message of a failure, until the next call.
void Note(const std::string& text);

}  // namespace check

#define TEST(name)                                                           \
  static void Test##name();                                                  \
  static const bool registered_##name = check::Register(#name, &Test##name); \
  static void Test##name()
#define CHECK(...) check::That(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)
#define CHECK_THROWS(fragment, ...) check::Throws([&] { __VA_ARGS__; }, fragment)
