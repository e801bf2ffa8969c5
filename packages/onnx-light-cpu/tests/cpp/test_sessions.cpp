#include <onnx_light_cpu/kernels/register_kernels.h>

#include "support.h"

using namespace check;

TEST(EightThreadsShareANetwork) {
  const std::vector<int> same = {0, 1, 2};
  GraphProto graph;
  graph.ref_node() = {
      MakeNode("Conv", {"x", "stem"}, {"a"}, {{"pads", {1, 1, 1, 1}}}),
      MakeNode("Relu", {"a"}, {"b"}),
      MakeNode("Conv", {"b", "square"}, {"c"}, {{"pads", {1, 1, 1, 1}}}),
      MakeNode("Add", {"c", "b"}, {"d"}),
      MakeNode("MaxPool", {"d"}, {"e"}, {{"kernel_shape", {2, 2}}, {"strides", {2, 2}}}),
      MakeNode("Reshape", {"e", "tokens"}, {"f"}),
      MakeNode("Transpose", {"f"}, {"g"}, {{"perm", {0, 2, 1}}}),
      MakeNode("MatMul", {"g", "dense"}, {"h"}),
      MakeNode("LayerNormalization", {"h", "scale"}, {"i"}),
      MakeNode("FusedAttention", {"i", "i", "h"}, {"j"},
               {{"query_perm", same}, {"key_perm", same}, {"value_perm", same}, {"output_perm", same}}, kCpu),
      MakeNode("Softmax", {"j"}, {"k"}),
      MakeNode("ReduceL2", {"k", "axes"}, {"y"}),
  };
  graph.ref_initializer() = {{"stem", Random({17, 3, 3, 3})}, {"square", Random({17, 17, 3, 3}, -0.1, 0.1)},
                             {"tokens", Ints({0, 17, 49})},   {"dense", Random({17, 35}, -0.1, 0.1)},
                             {"scale", Random({35})},         {"axes", Ints({1})}};
  graph.ref_output() = {"y"};
  MatchesSerialRuns(graph, {Random({1, 3, 14, 15}), Random({5, 3, 14, 15})});
}

TEST(AnExplicitKernelStaysAheadOfThePlugin) {
  struct GivesTwo : KernelBase {
    using KernelBase::KernelBase;
    void Run(KernelCall& call) const override { *call.Output(0, kFloat, {}).AsFloat() = 2; }
  };
  // For scalars only, so that the other tests still reach the plugin.
  RegisterKernelFn("", "Abs", Device::kCPU, [](const KernelContext& context) {
    DeclineUnless(context.input_rank(0) == 0, "it takes scalars");
    return std::make_unique<GivesTwo>(context);
  });
  onnx_light_cpu::RegisterAllKernels();
  GraphProto graph;
  graph.ref_node() = {MakeNode("Abs", {"x"}, {"y"})};
  RuntimeContext context(KernelContext(DefaultOpset(18)));
  const RuntimeSession session(context.GetExecutionPlan(graph));
  for (const auto& [x, library] : {std::pair{Make({}, {-2}), "registered"},
                                   {Make({1}, {-2}), "onnx_light_cpu"},
                                   {Ints({-2}), "onnx_kernels"}}) {
    context.Set("x", x);
    session.Run(context);
    CHECK(session.UsedKernels()[0] == library + std::string(":CPU:ai.onnx:Abs"));
    Close(context.Get("y"), x.shape(), {2});
  }
}
