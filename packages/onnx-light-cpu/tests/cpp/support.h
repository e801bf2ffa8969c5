// Runs single nodes on the plugin's kernels. Expected values come from plain loops in double.
#pragma once

#include <check.h>

#include <cmath>

namespace check {

constexpr const char* kCpu = "onnx_light_cpu";
constexpr const char* kMicrosoft = "com.microsoft";

// An input of a node. A default one is omitted.
struct Operand {
  Operand(const Tensor& tensor = Tensor(), bool is_constant = false) : value(tensor), constant(is_constant) {}
  Tensor value;
  bool constant;
};
inline Operand Constant(const Tensor& tensor) { return {tensor, true}; }

using Attributes = std::vector<AttributeProto>;

// On three threads, or on ONNX_LIGHT_TEST_THREADS. Fails if the node falls back on a built-in kernel.
std::vector<Tensor> RunAll(const std::string& op_type, const std::vector<Operand>& inputs,
                           const Attributes& attributes, const std::string& domain, size_t outputs);
inline Tensor Run(const std::string& op_type, const std::vector<Operand>& inputs,
                  const Attributes& attributes = {}, const std::string& domain = "") {
  return RunAll(op_type, inputs, attributes, domain, 1)[0];
}

Values Map(Values values, double (*function)(double));
// Axis i of the result is axis order[i] of the tensor.
Tensor Transposed(const Tensor& tensor, const Shape& order);
// The product of an m by k and a k by n matrix.
Values Multiplied(const double* a, const double* b, int64_t m, int64_t k, int64_t n);
void Normalize(double* scores, int64_t count, int64_t step = 1);  // as Softmax does

inline double Relu(double x) { return x < 0 ? 0 : x; }
inline double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

}  // namespace check
