#include "support.h"

#include <onnx_light_cpu/kernels/register_kernels.h>

#include <cstdio>
#include <cstdlib>

#include <onnx_light_cpu/simd/target.h>

namespace check {
namespace {

const bool registered = [] {
  const char *wanted = std::getenv("ONNX_LIGHT_CPU_SIMD"), *active = onnx_light_cpu::ActiveLevelName();
  std::printf("SIMD level: %s\n", active);
  std::printf("Byte dot products: %d, bfloat16: %d\n", onnx_light_cpu::HasByteDots(),
              onnx_light_cpu::HasBfloat16());
  if (wanted && std::strcmp(wanted, active) != 0) std::exit(77);  // skipped
  onnx_light_cpu::RegisterAllKernels();
  return true;
}();

}  // namespace

std::vector<Tensor> RunAll(const std::string& op_type, const std::vector<Operand>& inputs,
                           const Attributes& attributes, const std::string& domain, size_t outputs) {
  GraphProto graph;
  NodeProto& node = graph.ref_node().emplace_back(MakeNode(op_type, {}, {}, attributes, domain));
  const char* threads = std::getenv("ONNX_LIGHT_TEST_THREADS");
  RuntimeContext context(KernelContext(DefaultOpset(24)), threads ? std::atoi(threads) : 3);
  std::string note = op_type;
  for (const Operand& input : inputs) {
    const std::string& name =
        node.input.emplace_back(input.value ? "x" + std::to_string(node.input.size()) : "");
    if (!input.value) continue;
    note += (input.constant ? " constant" : " ") + input.value.shape().ToString();
    input.constant ? graph.ref_initializer().push_back({name, input.value}) : context.Set(name, input.value);
  }
  for (const AttributeProto& a : attributes) {
    note += " " + a.name + (a.ints.empty() || a.ints.size() > 8 ? "" : Shape(a.ints).ToString());
  }
  Note(note);
  for (size_t i = 0; i < outputs; ++i) node.output.push_back("y" + std::to_string(i));
  const RuntimeSession session(context.GetExecutionPlan(graph));
  session.Run(context);
  CHECK(session.UsedKernels()[0].rfind("onnx_light_cpu:", 0) == 0);
  std::vector<Tensor> results;
  for (const std::string& name : node.output) results.push_back(context.Get(name));
  return results;
}

Values Map(Values values, double (*function)(double)) {
  for (double& value : values) value = function(value);
  return values;
}

Tensor Transposed(const Tensor& tensor, const Shape& order) {
  const Values from = Read(tensor);
  const Shape strides = tensor.strides();
  Shape shape;
  for (const int64_t axis : order) shape.push_back(tensor.dim(axis));
  Values to(from.size());
  for (size_t i = 0; i < to.size(); ++i) {
    int64_t rest = i, at = 0;
    for (int axis = shape.size() - 1; axis >= 0; rest /= shape[axis--]) {
      at += rest % shape[axis] * strides[order[axis]];
    }
    to[i] = from[at];
  }
  return Make(shape, to, tensor.dtype());
}

Values Multiplied(const double* a, const double* b, int64_t m, int64_t k, int64_t n) {
  Values product(m * n);
  double* y = product.data();
  for (int64_t i = 0; i < m; ++i) {
    for (int64_t p = 0; p < k; ++p) {
      for (int64_t j = 0; j < n; ++j) y[i * n + j] += a[i * k + p] * b[p * n + j];
    }
  }
  return product;
}

void Normalize(double* scores, int64_t count, int64_t step) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += scores[i * step] = std::exp(scores[i * step]);
  for (int64_t i = 0; i < count; ++i) scores[i * step] /= sum;
}

}  // namespace check
