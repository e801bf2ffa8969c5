// Writes one kernel on each skeleton, as a plugin would.
#include <onnx_light/map.h>
#include <onnx_light/rows.h>
#include <onnx_light/strided_copy.h>

#include "check.h"

using namespace check;

namespace {

constexpr const char* kDomain = "skeletons.test";

struct Distance {
  template <class T>
  T operator()(T a, T b) const {
    return a < b ? b - a : a - b;
  }
};

struct Reverse : SoftmaxAxis {
  using SoftmaxAxis::SoftmaxAxis;

  void operator()(const float* x, float* y, const RowBlock& block) const {
    for (int64_t row = 0; row < block.rows; ++row, x += block.row_step, y += block.row_step) {
      for (int64_t i = 0, j = block.length - 1; i <= j; ++i, --j) {
        const float first = x[i * block.step], last = x[j * block.step];
        y[i * block.step] = last;
        y[j * block.step] = first;
      }
    }
  }
};

struct Diagonal {
  explicit Diagonal(const KernelContext&) {}

  StridedView operator()(const KernelCall& call) const {
    const int64_t size = call.Input(0).dim(0);
    Require(call.Input(0).shape() == Shape{size, size}, "expected a square matrix");
    return {{size}, {size + 1}};
  }
};

Tensor Run(const char* op_type, const std::vector<Tensor>& inputs,
           std::vector<AttributeProto> attributes = {}) {
  static const KernelList* const kernels = [] {
    auto* list = new KernelList("skeletons");
    AddMap<Distance, float, int64_t>(*list, "Distance").Domain(kDomain);
    AddRows<Reverse, float>(*list, "Reverse");
    list->Add<StridedCopyKernel<Diagonal>>("Diagonal").Domain(kDomain);
    return list;
  }();
  RegisterKernelList(*kernels->get());
  RuntimeContext context(KernelContext(DefaultOpset(18)), /*threads=*/3);
  std::vector<std::string> names;
  for (const Tensor& input : inputs) {
    names.push_back("x" + std::to_string(names.size()));
    context.Set(names.back(), input);
  }
  // SoftmaxAxis reads the opset, which is 1 in every domain but ONNX's own.
  const char* domain = std::string(op_type) == "Reverse" ? "" : kDomain;
  GraphProto graph;
  graph.ref_node().push_back(MakeNode(op_type, names, {"y"}, std::move(attributes), domain));
  RuntimeSession(context.GetExecutionPlan(graph)).Run(context);
  return context.Get("y");
}

}  // namespace

TEST(TheMapSkeletonBroadcastsAndChecks) {
  for (const DataType dtype : {kFloat, kInt64}) {
    Close(Run("Distance", {Make({2, 1}, {1, 5}, dtype), Make({3}, {0, 2, 9}, dtype)}), {2, 3},
          {1, 1, 8, 5, 3, 4});
  }
  const Tensor many = Random({301, 307}, 0, 9);
  CHECK(SameBits(Run("Distance", {many, Make({307}, Values(307, 0))}), many));
  CHECK_THROWS("do not broadcast", Run("Distance", {Random({2}), Random({3})}));
  CHECK_THROWS("one type", Run("Distance", {Random({1}), Ints({1})}));
}

TEST(TheRowsSkeletonVisitsEachRowOnce) {
  const Shape shape{5, 67, 131}, strides = shape.Strides();
  const Tensor x = Random(shape);
  for (int axis = 0; axis < 3; ++axis) {
    Values y(x.size());
    for (int64_t i = 0; i < x.size(); ++i) {
      const int64_t position = i / strides[axis] % shape[axis];
      y[i] = x.AsFloat()[i + (shape[axis] - 1 - 2 * position) * strides[axis]];
    }
    Close(Run("Reverse", {x}, {{"axis", axis}}), shape, y);
  }
  Close(Run("Reverse", {Random({2, 0})}), {2, 0}, {});
  CHECK_THROWS("out of range", Run("Reverse", {x}, {{"axis", 3}}));
}

TEST(TheStridedCopySkeletonTakesAnyType) {
  for (const DataType dtype : {kUint8, kFloat, kInt64}) {
    Close(Run("Diagonal", {Make({3, 3}, {1, 2, 3, 4, 5, 6, 7, 8, 9}, dtype)}), {3}, {1, 5, 9});
  }
  Close(Run("Diagonal", {Random({0, 0})}), {0}, {});
}
