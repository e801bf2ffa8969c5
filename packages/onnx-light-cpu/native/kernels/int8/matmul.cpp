// Every product of 8-bit matrices. The operators differ only in where their operands stand.
#include <onnx_light/strided.h>

#include <algorithm>

#include "kernels/int8/operands.h"

namespace onnx_light_cpu {
namespace {

class Int8MatMul : public Int8Kernel {
 public:
  explicit Int8MatMul(const KernelContext& context)
      : Int8Kernel(context), transposed_(fused_ && context.Int("transposed", 0) != 0) {
    DeclineUnless(context.input_rank(at_.w) >= 2, "it takes matrices as B only");
  }

  void Pack(KernelCall& call) override {
    const Tensor b = call.Input(at_.w);
    if (!b) return;
    shape_ = ShapeOf(b);
    packed_ = Arrange(call, b, true);
    call.ReleaseInput(at_.w);
  }

  void Run(KernelCall& call) const override {
    const Tensor x = call.Input(0);
    const Shape a = x.shape(), b = packed_.memory ? shape_ : ShapeOf(call.Input(at_.w));
    if (a.empty() || a.back() != b[b.size() - 2]) Fail("cannot multiply ", a, " by ", b);
    const int64_t m = a.size() > 1 ? a[a.size() - 2] : 1, k = a.back(), n = b.back();
    const Shape a_batch = a.Slice(0, std::max(a.size() - 2, 0)), b_batch = b.Slice(0, b.size() - 2);
    const Shape batch = Broadcast(a_batch, b_batch);
    Shape shape = batch;
    if (a.size() > 1) shape.push_back(m);
    shape.push_back(n);
    if (shape.Product() == 0) return void(call.Output(0, OutputType(call), shape));

    Int8Products p{};
    uint8_t* bytes = x.dtype() == kFloat ? call.Scratch<uint8_t>(x.size()) : BytesOf(x);
    p.a = x.dtype() == kFloat ? QuantizeDynamically(call, x, bytes)
                              : ReadQuantization(x.dtype(), call.Input(at_.x_scale), call.Input(at_.x_zero));
    p.a_step = k;
    p.result = Result(call, p.a, shape, n);
    p.b = packed_.memory ? packed_ : Arrange(call, call.Input(at_.w), false);
    const int64_t matrices = b_batch.Product();
    p.terms = Terms(call, p.a, ActiveInt8Method().offset(p.a.zero_point), p.b.sums, WeightZeroPoints(call, n),
                    matrices * n, n, k);
    p.count = matrices == 1 ? 1 : batch.Product();
    p.rows = matrices == 1 ? batch.Product() * m : m;
    Int8Product* items = call.Scratch<Int8Product>(p.count);
    const Shape a_steps = BroadcastStrides(a_batch, batch), b_steps = BroadcastStrides(b_batch, batch);
    for (int64_t i = 0; i < p.count; ++i) {
      const int64_t matrix = OffsetOf(i, batch, b_steps, batch.size());
      items[i] = {};
      items[i].a = bytes + OffsetOf(i, batch, a_steps, batch.size()) * m * k;
      items[i].matrix = matrix;
      items[i].first_term = matrix * n;
      items[i].row = i * m;
    }
    p.items = items;
    Multiply(call, p, threading_);
  }

 private:
  // Returns B's shape as if it were not transposed.
  Shape ShapeOf(const Tensor& b) const {
    Shape shape = b.shape();
    Require(shape.size() >= 2, "B must have at least two dimensions, not ", shape);
    if (transposed_) std::swap(shape[shape.size() - 2], shape.back());
    return shape;
  }

  Int8Weights Arrange(KernelCall& call, const Tensor& b, bool keep) const {
    const Shape shape = ShapeOf(b);
    Int8Source source{BytesOf(b), WeightFlip(weight_type_)};
    source.count = shape.Product(0, shape.size() - 2);
    source.depth = shape[shape.size() - 2];
    source.columns = shape.back();
    source.transposed = transposed_;
    return Int8Weights::Pack(call, source, keep);
  }

  bool transposed_;
  Shape shape_;
  Int8Weights packed_;
};

}  // namespace

const KernelEntry& AddInt8MatMulKernels(KernelList& list) {
  const KernelEntry& tuned = list.Add<Int8MatMul>("MatMulInteger")
                                 .Restores()
                                 .Opsets(10)
                                 .Dtypes({kUint8, kInt8})
                                 .Tunable(kInt8Threading.Parameters(), R"(
      [{"inputs": [[16, 192], [192, 192]], "constants": [1]}, {"inputs": [[128, 384], [384, 384]], "constants": [1]}])");
  const auto add = [&](const char* name) -> KernelEntry& {
    return list.Add<Int8MatMul>(name).Restores().Dtypes({kUint8, kInt8}).TunedLike(tuned);
  };
  add("QLinearMatMul").Opsets(10);
  add("MatMulIntegerToFloat").Domain("com.microsoft");
  add("QuantizedLinear").Domain(kDomain);
  // Tuned values belong to one type of the first input, and this operator's is float.
  list.Add<Int8MatMul>("DynamicQuantizeMatMul")
      .Restores()
      .Domain("com.microsoft")
      .Dtypes({kFloat})
      .Tunable(kInt8Threading.Parameters(), /*workloads=*/nullptr);
  return tuned;
}

}  // namespace onnx_light_cpu
