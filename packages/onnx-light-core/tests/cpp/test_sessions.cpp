#include <include_reduction_kernels.h>

#include <algorithm>

#include "check.h"

using namespace check;
using onnx_light::onnx_kernels::RegisterKernelFunctions;

namespace {

using Names = std::vector<std::string>;

// Gives one float, to show which kernel ran.
struct Marker : KernelBase {
  Marker(const KernelContext& context, float mark) : KernelBase(context), value(mark) {}
  void Run(KernelCall& call) const override { *call.Output(0, kFloat, {}).AsFloat() = value; }
  float value;
};

void Mark(const char* domain, const char* op_type, float value, Device device = Device::kCPU) {
  RegisterKernelFn(domain, op_type, device, [value](const KernelContext& context) {
    DeclineUnless(context.input_dtype(0) == kFloat, "it takes float");
    return std::make_unique<Marker>(context, value);
  });
}

GraphProto Graph(const std::vector<NodeProto>& nodes) {
  GraphProto graph;
  graph.ref_node() = nodes;
  return graph;
}

struct Fixture {
  explicit Fixture(const GraphProto& graph, int opset = 18)
      : context(KernelContext(DefaultOpset(opset))), session(context.GetExecutionPlan(graph)) {}
  explicit Fixture(const NodeProto& node, int opset = 18) : Fixture(Graph({node}), opset) {}
  Tensor operator()(const Tensor& x) {
    context.Set("x", x);
    session.Run(context);
    return context.Get("y");
  }
  RuntimeContext context;
  RuntimeSession session;
};

// Before any test, so that it is sure to come before the built-ins.
const bool marked_first = (Mark("", "Size", 1), RegisterKernelFunctions(), true);

}  // namespace

TEST(ExplicitRegistrationWinsInEitherOrder) {
  const Tensor x = Make({2}, {0, 0});
  Close(Fixture(MakeNode("Size", {"x"}, {"y"}))(x), {}, {1});

  Fixture shape(MakeNode("Shape", {"x"}, {"y"}));
  Mark("", "Shape", 9, Device::kUndefined);
  Close(shape(x), {1}, {2});
  Mark("ai.onnx", "Shape", 3);
  Close(shape(x), {}, {3});
  Mark("", "Shape", 4);
  RegisterKernelFunctions();
  Close(shape(x), {}, {4});
  CHECK(shape.session.UsedKernels() == Names{"registered:CPU:ai.onnx:Shape"});
  Close(shape(Ints({7, 7, 7})), {1}, {3});  // declined
  CHECK(shape.session.UsedKernels() == Names{"onnx_kernels:CPU:ai.onnx:Shape"});
}

TEST(EveryKernelHasAName) {
  const Names names = RegisteredKernelNames();
  CHECK(std::count(names.begin(), names.end(), "onnx_kernels:CPU:ai.onnx:Abs") > 0);
}

TEST(AMissingOperatorNamesItsRemedy) {
  const Tensor x = Make({1}, {0});
  CHECK_THROWS("onnx_light_cpu::RegisterAllKernels() adds", Fixture(MakeNode("Conv", {"x", "x"}, {"y"}))(x));
  Mark("", "OnlyOnGpu", 1, Device::kGPU0);
  CHECK_THROWS("is for another device", Fixture(MakeNode("OnlyOnGpu", {"x"}, {"y"}))(x));
}

TEST(LibrariesComeByNameAheadOfTheBuiltIns) {
  static KernelList late("zebra"), early("aardvark");
  late.Add("Flatten", [](const KernelContext& c) -> KernelBase* { return new Marker(c, 1); });
  early.Add("Flatten", [](const KernelContext& c) -> KernelBase* { return new Marker(c, 2); }).Opsets(13);
  for (const KernelList* list : {&late, &early, &late}) RegisterKernelList(*list->get());
  Close(Fixture(MakeNode("Flatten", {"x"}, {"y"}))(Make({1}, {0})), {}, {2});
  Close(Fixture(MakeNode("Flatten", {"x"}, {"y"}), 11)(Make({1}, {0})), {}, {1});

  OlKernelList foreign = *late.get();
  foreign.abi_version = 99;
  CHECK_THROWS("version 99 and this runtime has ABI version 1", RegisterKernelList(foreign));
}

TEST(CustomKernelsBelongToTheirContext) {
  Fixture f(MakeNode("Neg", {"x"}, {"y"}));
  RuntimeContext plain = f.context;
  f.context.RegisterCustomKernel("ai.onnx", "Neg", [](const NodeProto&, const auto& in) { return in; });
  const Tensor x = Make({1}, {2}), y = f(x);
  Close(y, {1}, {2});
  CHECK(y.data() != x.data() && f.session.UsedKernels() == Names{"custom:CPU:ai.onnx:Neg"});
  plain.Set("x", x);
  f.session.Run(plain);
  Close(plain.Get("y"), {1}, {-2});

  f.context.RegisterCustomKernel("", "Neg", [](auto&, auto&) { return std::vector<Tensor>(); });
  CHECK_THROWS("node 0 (Neg): the custom kernel returned 0 outputs", f(x));
  f.context.RegisterCustomKernel("", "Neg", [](auto&, auto&) -> std::vector<Tensor> { throw 1; });
  CHECK_THROWS("unknown type", f(x));
}

TEST(AttributesOfEveryKindReachTheKernel) {
  const std::vector<AttributeProto> attributes = {{"i", 0},           {"f", 0.5},         {"s", "text"},
                                                  {"is", {1, 2}},     {"fs", {1.f, 2.f}}, {"ss", {"a", "b"}},
                                                  {"t", Ints({4, 5})}};
  RegisterKernelFn("test", "Read", Device::kCPU, [](const KernelContext& c) {
    CHECK(c.Int("i", 1) == 0 && c.Float("f", 0) == 0.5f && c.String("s", "") == "text" && c.opset() == 1);
    CHECK(c.Ints("is") == std::vector<int64_t>{1, 2} && c.Floats("fs") == std::vector<float>{1, 2});
    CHECK(c.Strings("ss") == Names{"a", "b"});
    return std::make_unique<Marker>(c, c.TensorAttribute("t").AsInt64()[1]);
  });
  Fixture f(MakeNode("Read", {"x"}, {"y"}, attributes, "test"));
  Close(f(Ints({})), {}, {5});
  f.context.RegisterCustomKernel(
      "test", "Read", [](const NodeProto& node, auto&) { return std::vector{node.attribute.back().tensor}; });
  Close(f(Ints({})), {2}, {4, 5});
}

TEST(KernelsArePreparedOnceForEachInputType) {
  static int prepared = 0;
  RegisterKernelFn("test", "Count", Device::kCPU,
                   [](const KernelContext& c) { return std::make_unique<Marker>(c, ++prepared); });
  Fixture f(MakeNode("Count", {"x"}, {"y"}, {}, "test"));
  CHECK(f.session.UsedKernels() == Names{""});
  Close(f(Random({2})), {}, {1});
  Close(f(Random({5})), {}, {1});
  Close(f(Ints({5})), {}, {2});
  Close(f(Random({3})), {}, {1});
}

TEST(APackedConstantIsNoLongerPassed) {
  struct Packing : KernelBase {
    using KernelBase::KernelBase;
    void Pack(KernelCall& call) override {
      CHECK(!call.Input(0));
      kept = *call.Input(1).AsFloat();
      call.ReleaseInput(1);
    }
    void Run(KernelCall& call) const override {
      CHECK(call.Input(0) && !call.Input(1));
      *call.Output(0, kFloat, {}).AsFloat() = kept;
    }
    float kept = 0;
  };
  RegisterKernelFn("test", "Pack", Device::kCPU, [](auto& c) { return std::make_unique<Packing>(c); });
  GraphProto graph =
      Graph({MakeNode("Pack", {"x", "w"}, {"p"}, {}, "test"), MakeNode("Add", {"p", "w"}, {"y"})});
  graph.ref_initializer() = {{"w", Make({}, {3})}};
  Fixture f(graph);
  Close(f(Random({2})), {}, {6});
  Close(f(Ints({2})), {}, {6});
}

TEST(InitializersAreCopiedAndInputsNeverWritten) {
  GraphProto graph = Graph({MakeNode("Gemm", {"x", "w", ""}, {"p"}, {{"transB", 1}, {"alpha", 2.0f}}),
                            MakeNode("Neg", {"p"}, {"n"}), MakeNode("Identity", {"w"}, {"same"}),
                            MakeNode("ReduceSum", {"n", "axes"}, {"y"}, {{"keepdims", 0}})});
  const Tensor x = Make({1, 2}, {1, 2}), w = Make({2, 2}, {1, 2, 3, 4});
  graph.ref_initializer() = {{"w", w}, {"axes", Ints({1})}};
  Fixture f(graph);
  w.AsFloat()[0] = 100;
  const Tensor first = f(x);
  Close(f.context.Get("p"), {1, 2}, {10, 22});
  f.context.Get("same").AsFloat()[0] = 100;
  Close(f(Make({2, 2}, {1, 0, 0, 1})), {2}, {-8, -12});
  Close(first, {1}, {-32});
  Close(x, {1, 2}, {1, 2});
  CHECK(f.session.UsedKernels().back() == onnx_light::onnx_kernels::kernel::ReduceSum::name);

  graph.ref_output() = {"y"};
  Fixture narrow(graph);
  narrow(x);
  CHECK(!narrow.context.Has("p"));
}

TEST(BadGraphsAreErrors) {
  const Tensor x = Random({2, 3});
  const NodeProto abs = MakeNode("Abs", {"x"}, {"y"});
  CHECK_THROWS("'y' is written twice", Fixture{Graph({abs, abs})});
  CHECK_THROWS("'y' is read before", Fixture{Graph({MakeNode("Abs", {"y"}, {"z"}), abs})});
  CHECK_THROWS("attribute 'a' twice", Fixture{MakeNode("Abs", {"x"}, {"y"}, {{"a", 1}, {"a", 2}})});
  CHECK_THROWS("input 'z' is not set", Fixture(MakeNode("Abs", {"z"}, {"y"}))(x));
  CHECK_THROWS("no value 'y'", Fixture(MakeNode("Abs", {"x"}, {"z"}))(x));
  CHECK_THROWS("registered for node 'n' (a:B)", Fixture(MakeNode("B", {"x"}, {"y"}, {}, "a", "n"))(x));
  CHECK_THROWS("not know attribute 'tilt'", Fixture(MakeNode("Abs", {"x"}, {"y"}, {{"tilt", 1}}))(x));
  CHECK_THROWS("'axis' has the wrong type", Fixture(MakeNode("ArgMax", {"x"}, {"y"}, {{"axis", 1.5}}))(x));
  CHECK_THROWS("does not take ONNX element type 9", Fixture{abs}(Make({1}, {1}, kBool)));
  CHECK_THROWS("no kernel takes it", Fixture(MakeNode("Abs", {}, {"y"}))(x));
  CHECK_THROWS("did not set output 1", Fixture(MakeNode("Abs", {"x"}, {"y", "z"}))(x));
  CHECK_THROWS("holds no tensor", Fixture{abs}(Tensor()));
  GraphProto graph = Graph({abs});
  graph.ref_output() = {"z"};
  CHECK_THROWS("gives its output 'z'", Fixture{graph});
  graph.ref_initializer() = {{"z", Tensor()}};
  CHECK_THROWS("initializer 'z' holds no tensor", Fixture{graph});
}

TEST(EightThreadsShareAGraphOfBuiltIns) {
  GraphProto graph = Graph({
      MakeNode("Gemm", {"x", "w"}, {"a"}),
      MakeNode("Softmax", {"a"}, {"b"}),
      MakeNode("Transpose", {"b"}, {"c"}, {{"perm", {1, 0}}}),
      MakeNode("Concat", {"c", "c"}, {"d"}, {{"axis", 0}}),
      MakeNode("Gather", {"d", "rows"}, {"e"}),
      MakeNode("Mul", {"e", "e"}, {"f"}),
      MakeNode("ReduceL2", {"f", "axes"}, {"y"}),
  });
  graph.ref_initializer() = {
      {"w", Random({9, 131})}, {"rows", Random({150}, -262, 262, kInt64)}, {"axes", Ints({1})}};
  graph.ref_output() = {"y"};
  MatchesSerialRuns(graph, {Random({1, 9}), Random({301, 9}), Random({0, 9})});
}
