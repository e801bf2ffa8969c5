// RotaryEmbedding, ONNX's and com.microsoft's, and Rotate, which spelled-out ones are fused into.
#include "kernels/attention/rotary.h"

#include <algorithm>

#include "kernels/attention/decode.simd.h"

namespace onnx_light_cpu {
namespace {

HeadView ByHeads(const Tensor& x, int64_t heads) {
  return x.rank() == 4 ? HeadView::Of(x, "the input") : HeadView::Split(x, heads, "the input");
}

struct RotaryEmbedding : KernelBase {
  explicit RotaryEmbedding(const KernelContext& context)
      : KernelBase(context),
        heads(context.Int("num_heads", 0)),
        width(context.Int("rotary_embedding_dim", 0)),
        interleaved(context.Int("interleaved", 0) != 0) {}

  void Run(KernelCall& call) const override {
    const Tensor x = call.Input(0), cos = call.Input(1), ids = call.Input(3);
    const HeadView from = ByHeads(x, heads);
    Rotation rotation = Rotation::From(call, cos, call.Input(2), ids ? 2 : 3, interleaved);
    const int64_t turned = width ? width : from.shape[3];
    Require(turned == 2 * rotation.columns, "caches of shape ", cos.shape(), " cannot turn ", turned,
            " features");
    rotation.Index(ids ? DenseInts(call, ids) : nullptr, ids ? ids.shape() : cos.shape().Slice(0, 2), from);
    rotation.Apply(call, from, ByHeads(call.Output(0, kFloat, x.shape(), 0), heads));
  }

  int64_t heads, width;
  bool interleaved;
};

struct MicrosoftRotaryEmbedding : RotaryEmbedding {
  explicit MicrosoftRotaryEmbedding(const KernelContext& context) : RotaryEmbedding(context) {
    DeclineUnless(context.Int("is_packed_batching", 0) == 0 && context.Float("scale", 1) == 1,
                  "it takes neither packed batches nor a scale");
  }

  void Run(KernelCall& call) const override {
    const Tensor x = call.Input(0), ids = call.Input(1), cos = call.Input(2);
    Rotation rotation = Rotation::From(call, cos, call.Input(3), 2, interleaved);
    Require(rotation.columns > 0, "the width of the caches must be positive");
    Require(x.rank() != 3 || heads || !width, "rotary_embedding_dim needs num_heads");
    const int64_t count = heads || x.rank() != 3 ? heads : x.dim(2) / (2 * rotation.columns);
    const HeadView from = ByHeads(x, count);
    const int64_t turned = width ? width : from.shape[3];
    rotation.pairs = turned / 2;
    Require(turned > 0 && turned % 2 == 0 && rotation.pairs <= rotation.columns, "caches of shape ",
            cos.shape(), " cannot turn ", turned, " features");
    if (ids.rank() < 2) {  // only the position of the first token
      RequireShape({ids.size()}, "position_ids", {1});
      rotation.IndexFrom(call, *DenseInts(call, ids), from);
    } else {
      rotation.Index(DenseInts(call, ids), ids.shape(), from);
    }
    rotation.Apply(call, from, ByHeads(call.Output(0, kFloat, x.shape(), 0), count));
  }
};

// x * cos + concat(-second half, first half) * sin, with NumPy's broadcasting over [batch, head, position].
// Tables of half the width serve both halves. With `num_heads`, x and the result have their heads merged.
struct Rotate : KernelBase {
  explicit Rotate(const KernelContext& context) : KernelBase(context), heads(context.Int("num_heads", 0)) {
    NeedFloats(context);
  }

  void Run(KernelCall& call) const override {
    const Tensor input = call.Input(0);
    const HeadView x = heads ? HeadView::Split(input, heads, "the input") : HeadView::Of(input, "the input");
    const HeadView cos = HeadView::Padded(call.Input(1)), sin = HeadView::Padded(call.Input(2));
    const int64_t pairs = x.shape[3] / 2, second = cos.shape[3] - pairs;
    Require(x.shape[3] % 2 == 0 && (second == 0 || second == pairs) && sin.shape[3] == cos.shape[3],
            "tables ", cos.shape, " and ", sin.shape, " cannot turn ", x.shape);
    Shape shape = Broadcast(x.shape.Slice(0, 3), Broadcast(cos.shape.Slice(0, 3), sin.shape.Slice(0, 3)));
    shape.push_back(x.shape[3]);
    const Shape stored = heads ? Shape{shape[0], shape[2], CheckedProduct(shape[1], shape[3])} : shape;
    const HeadView y = ByHeads(call.Output(0, kFloat, stored, 0), shape[1]);
    const Heads from = x.heads(), to = y.heads(), cosines = cos.heads(), sines = sin.heads();
    ForEachToken(call, y, [&](int64_t b, int64_t t) {
      for (int64_t h = 0; h < shape[1]; ++h) {
        const float *c = cosines.At(b, h, t), *s = sines.At(b, h, t);
        DecodeLoops().rotate(from.At(b, h, t), to.At(b, h, t), pairs, {{c, c + second}, {s, s + second}},
                             false);
      }
    });
  }

  int64_t heads;
};

}  // namespace

Rotation Rotation::From(KernelCall& call, const Tensor& cos, const Tensor& sin, int rank, bool interleaved) {
  Require(cos.rank() == rank, "cos_cache must have rank ", rank, ", got shape ", cos.shape());
  RequireShape(sin.shape(), "sin_cache", cos.shape());
  Rotation rotation{Dense<float>(call, cos), Dense<float>(call, sin)};
  rotation.rows = cos.shape().Product(0, rank - 1);
  rotation.columns = rotation.pairs = cos.dim(-1);
  rotation.interleaved = interleaved;
  return rotation;
}

void Rotation::Index(const int64_t* ids, const Shape& shape, const HeadView& x) {
  Require(shape.size() == 2, "position_ids must have rank 2, got shape ", shape);
  const Shape steps = BroadcastStrides(shape, {x.shape[0], x.shape[2]});
  for (int64_t i = 0, count = ids ? shape.Product() : 0; i < count; ++i)
    Require(ids[i] >= 0 && ids[i] < rows, "position_ids must be from 0 to ", rows - 1, ", got ", ids[i]);
  positions = ids;
  batch_step = steps[0];
  token_step = steps[1];
}

void Rotation::IndexFrom(KernelCall& call, int64_t first, const HeadView& x) {
  int64_t* ids = call.Scratch<int64_t>(x.shape[2]);
  for (int64_t t = 0; t < x.shape[2]; ++t)
    ids[t] = first < rows ? first + t : first;  // Index refuses a huge `first`, whose sum might overflow
  Index(ids, {1, x.shape[2]}, x);
}

void Rotation::Apply(KernelCall& call, const HeadView& x, const HeadView& y) const {
  const int64_t size = x.shape[3];
  Require(2 * pairs <= size, "the rotated width must be at most the head size ", size, ", got ", 2 * pairs);
  const Heads from = x.Compact(call).heads(), to = y.heads();
  ForEachToken(call, y, [&](int64_t b, int64_t t) {
    const int64_t index = b * batch_step + t * token_step,
                  row = (positions ? positions[index] : index) * columns;
    const RotaryAngles angles{{cos + row, cos + row}, {sin + row, sin + row}};
    for (int64_t h = 0; h < y.shape[1]; ++h) {
      const float* source = from.At(b, h, t);
      float* target = to.At(b, h, t);
      DecodeLoops().rotate(source, target, pairs, angles, interleaved);
      if (source != target) std::copy(source + 2 * pairs, source + size, target + 2 * pairs);
    }
  });
}

void AddRotaryEmbeddings(KernelList& list) {
  list.Add<RotaryEmbedding>("RotaryEmbedding").Opsets(23).Dtypes({kFloat});
  list.Add<MicrosoftRotaryEmbedding>("RotaryEmbedding").Domain("com.microsoft").Dtypes({kFloat});
  list.Add<Rotate>("Rotate").Domain(kDomain).Dtypes({kFloat});
}

}  // namespace onnx_light_cpu
