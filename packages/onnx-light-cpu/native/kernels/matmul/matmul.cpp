// Gemm, MatMul, and Linear, which is what fusions make of them.
#include <onnx_light/strided.h>

#include <algorithm>

#include "gemm/fast_inner_product.h"
#include "gemm/product.h"
#include "kernels/elementwise/activation.h"
#include "kernels/movement/transpose.h"
#include "simd/arrays.h"

namespace onnx_light_cpu {
namespace {

// A right-hand matrix: packed once if it is a constant, else in every run.
class Weights {
 public:
  Weights(size_t input, bool transposed) : input_(input), transposed_(transposed) {}

  void Pack(KernelCall& call, bool bfloat16 = false) {
    const Tensor b = call.Input(input_);
    if (!b || b.rank() != 2) return;
    depth_ = Depth(b);
    if (bfloat16 || b.dtype() == kFloat16) {
      packed_ = Panels::Narrowed(call, b, transposed_, bfloat16 ? Storage::kBfloat16 : Storage::kFloat16);
    } else {
      packed_ = Panels::Over(call.Keep<float>(Panels::Floats(depth_, Columns(b))), depth_, Columns(b));
      if (!call.Restoring())
        packed_.Fill(call, b.AsFloat(), transposed_ ? 1 : Columns(b), transposed_ ? depth_ : 1);
    }
    call.ReleaseInput(input_);
  }

  bool packed() const { return packed_.data != nullptr; }

  Shape shape(const KernelCall& call) const {
    if (!packed()) return call.Input(input_).shape();
    return transposed_ ? Shape{packed_.columns, depth_} : Shape{depth_, packed_.columns};
  }
  int64_t depth() const { return depth_; }  // once it is packed

  // Returns the panels for a product with this many rows. The sizes matter only if it is not a constant.
  Panels Get(KernelCall& call, int64_t depth, int64_t columns, int64_t rows) const {
    if (packed()) return packed_;
    const float* b = call.Input(input_).AsFloat();
    const bool repays_packing = rows > 2 * Gemm().tile_rows;
    if (!repays_packing && !transposed_ && columns >= Gemm().panel_columns)
      return Panels::InPlace(call, b, depth, columns);
    const Panels panels = Panels::Over(call.Scratch<float>(Panels::Floats(depth, columns)), depth, columns);
    panels.Fill(call, b, transposed_ ? 1 : columns, transposed_ ? depth : 1);
    return panels;
  }

 private:
  int64_t Depth(const Tensor& b) const { return b.dim(transposed_); }
  int64_t Columns(const Tensor& b) const { return b.dim(!transposed_); }

  size_t input_;
  bool transposed_;
  int64_t depth_ = 0;
  Panels packed_;
};

// Rows of a large B that is read where it lies are far apart, so only a few may be in use at once.
Blocking BlockingFor(const Panels& b, Blocking blocking) {
  constexpr int64_t kCachedFloats = 65536, kFewRowsOfB = 32;
  if (b.in_place() && b.depth * b.columns > kCachedFloats) blocking.depth = kFewRowsOfB;
  return blocking;
}

struct GemmKernel : KernelBase {
  explicit GemmKernel(const KernelContext& context)
      : KernelBase(context),
        alpha(context.Float("alpha", 1)),
        beta(context.Float("beta", 1)),
        transpose_a(context.Int("transA", 0) != 0),
        transpose_b(context.Int("transB", 0) != 0),
        weights(1, transpose_b),
        blocking(context) {
    NeedFloats(context);
    DeclineUnless(context.opset() < 29 || context.input_rank(0) == 2, "it takes a matrix as A only");
  }

  void Pack(KernelCall& call) override { weights.Pack(call); }

  void Run(KernelCall& call) const override {
    const Tensor a = call.Input(0), c = call.Input(2);
    const Shape b = weights.shape(call);
    if (a.rank() != 2 || b.size() != 2 || a.dim(!transpose_a) != b[transpose_b]) {
      Fail("cannot multiply ", a.shape(), " by ", b, " with transA=", transpose_a, ", transB=", transpose_b);
    }
    const int64_t m = a.dim(transpose_a), k = b[transpose_b], n = b[!transpose_b];
    const Shape steps = c ? BroadcastStrides(c.shape(), {m, n}) : Shape{0, 0};
    Product product{{a.AsFloat(), k}, {}, call.Output(0, kFloat, {m, n}).AsFloat(), n};
    product.alpha = alpha;
    if (m == 0 || n == 0) return;
    if (transpose_a) {
      float* rows = call.Scratch<float>(a.size());
      TransposeMatrices(call, a.AsFloat(), rows, 1, k, m);
      product.a.data = rows;
    }
    if (c && beta != 0) {
      product.addend = c.AsFloat();
      product.addend_step = steps[0];
      if (beta != 1 || (steps[1] == 0 && n > 1)) {
        float* scaled = steps[0] ? product.c : call.Scratch<float>(n);
        for (int64_t i = 0; i < (steps[0] ? m : 1); ++i) {
          for (int64_t j = 0; j < n; ++j)
            scaled[i * n + j] = beta * product.addend[i * steps[0] + j * steps[1]];
        }
        product.addend = scaled;
        product.addend_step = steps[0] ? n : 0;
      }
    }
    product.b = weights.Get(call, k, n, m);
    Multiply(call, &product, 1, BlockingFor(product.b, blocking), m);
  }

  float alpha, beta;
  bool transpose_a, transpose_b;
  Weights weights;
  Blocking blocking;
};

struct MatMul : KernelBase {
  explicit MatMul(const KernelContext& context) : KernelBase(context), blocking(context) {
    NeedFloats(context);
  }

  void Pack(KernelCall& call) override { weights.Pack(call); }

  void Run(KernelCall& call) const override {
    const Tensor x = call.Input(0);
    const Shape a = x.shape(), b = weights.shape(call);
    if (a.empty() || b.empty() || a.back() != b[std::max(b.size() - 2, 0)])
      Fail("cannot multiply ", a, " by ", b);
    const int64_t m = a.size() > 1 ? a[a.size() - 2] : 1, k = a.back(), n = b.size() > 1 ? b.back() : 1;
    const Shape a_batch = a.Slice(0, std::max(a.size() - 2, 0)),
                b_batch = b.Slice(0, std::max(b.size() - 2, 0));
    const Shape batch = Broadcast(a_batch, b_batch);
    Shape shape = batch;
    if (a.size() > 1) shape.push_back(m);
    if (b.size() > 1) shape.push_back(n);
    const Tensor y = call.Output(0, kFloat, shape);
    if (y.size() == 0) return;
    if (b_batch.Product() == 1) {
      const Product product{{x.AsFloat(), k}, weights.Get(call, k, n, y.size() / n), y.AsFloat(), n};
      return Multiply(call, &product, 1, BlockingFor(product.b, blocking), y.size() / n);
    }

    const int64_t count = batch.Product(), floats = Panels::Floats(k, n);
    const Shape a_steps = BroadcastStrides(a_batch, batch), b_steps = BroadcastStrides(b_batch, batch);
    const auto source = [&](int64_t i) {
      return call.Input(1).AsFloat() + OffsetOf(i, batch, b_steps, batch.size()) * k * n;
    };
    const auto item = [&](int64_t i, float* memory) {
      const float* rows = x.AsFloat() + OffsetOf(i, batch, a_steps, batch.size()) * m * k;
      return Product{{rows, k}, Panels::Over(memory, k, n), y.AsFloat() + i * m * n, n};
    };
    // Whole products go to the threads if there are enough of them, or if each is too small to share.
    constexpr double kStartCost = 512;  // of a product, in multiply-adds
    const double work = static_cast<double>(m * n) * static_cast<double>(k + kResultCost) + kStartCost;
    const auto least = static_cast<double>(blocking.threading.minimum_work);
    const bool whole = work < 4 * least || count % call.threads() == 0 || count >= 4 * call.threads();
    float* memory = call.Scratch<float>(CheckedProduct(floats, whole ? call.threads() : 1));
    const int64_t run = whole ? static_cast<int64_t>(least / 2 / work) + 1 : count;
    call.ParallelFor(CeilDiv(count, run), [&](int64_t task, int thread) {
      for (int64_t i = task * run; i < std::min(count, (task + 1) * run); ++i) {
        const Product product = item(i, memory + thread * floats);
        if (whole) {
          product.b.Fill(source(i), n, 1);
          MultiplyHere(product, blocking, m);
        } else {
          product.b.Fill(call, source(i), n, 1);
          Multiply(call, &product, 1, blocking, m);
        }
      }
    });
  }

  Weights weights{/*input=*/1, /*transposed=*/false};
  Blocking blocking;
};

// y = activation(x * weight * alpha * scale + bias + addend), for one or several constant weights on the same
// x. Its inputs are x, the addend, and then a weight and a bias for each output. A weight may be float16.
// With precision="bfloat16", x and the weights are rounded to that type; the sums are float.
struct Linear : KernelBase {
  static constexpr size_t kMostParts = 4;

  explicit Linear(const KernelContext& context)
      : KernelBase(context),
        activation(ReadActivation(context)),
        alphas(context.Floats("alpha")),
        scale(context.TensorAttribute("scale")),
        blocking(context) {
    for (size_t i = 0; i < context.num_inputs(); ++i) {
      DeclineUnless(!context.has_input(i) || context.input_dtype(i) == kFloat ||
                        (i >= 2 && i % 2 == 0 && context.input_dtype(i) == kFloat16),
                    "it takes float inputs and float16 weights only");
    }
    const std::string precision = context.String("precision", "float32");
    bfloat16 = precision == "bfloat16";
    DeclineUnless(bfloat16 ? HasBfloat16() : precision == "float32", "this processor lacks that precision");
    const std::vector<int64_t> transposed = context.Ints("transposed");
    const size_t parts = context.num_outputs();
    DeclineUnless(parts >= 1 && parts <= kMostParts && alphas.size() == parts && transposed.size() == parts,
                  "it makes one to four outputs");
    for (size_t i = 0; i < parts; ++i) {
      DeclineUnless(context.is_constant(2 + 2 * i) && context.input_rank(2 + 2 * i) == 2,
                    "a weight is not a constant matrix");
      weights.emplace_back(2 + 2 * i, transposed[i] != 0);
      fast_products.emplace_back(context);
    }
  }

  void Pack(KernelCall& call) override {
    for (size_t i = 0; i < weights.size(); ++i) {
      weights[i].Pack(call, bfloat16);
      fast_products[i].Pack(call, weights[i].Get(call, 0, 0, 0));
    }
  }

  static RowSource AsBfloat16(KernelCall& call, const float* x, int64_t rows, int64_t k) {
    const int64_t words = CeilDiv(k, 2);
    float* pairs = call.Scratch<float>(rows * words);
    call.ParallelRanges(words ? rows : 0, GrainFor(k), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) Gemm().pair_neighbours(x + i * k, k, pairs + i * words);
    });
    return {pairs, words};
  }

  void Run(KernelCall& call) const override {
    const Tensor x = call.Input(0), addend = call.Input(1);
    Shape shape = x.shape();
    Require(!shape.empty(), "cannot multiply a scalar by a matrix");
    const int64_t k = shape.back(), rows = shape.Product(0, shape.size() - 1);
    const RowSource a = bfloat16 ? AsBfloat16(call, x.AsFloat(), rows, k) : RowSource{x.AsFloat(), k};
    Product products[kMostParts];
    for (size_t i = 0; i < weights.size(); ++i) {
      const Panels b = weights[i].Get(call, 0, 0, rows);
      const Tensor bias = call.Input(3 + 2 * i);
      if (weights[i].depth() != k)
        Fail("cannot multiply ", x.shape(), " by ", Shape{weights[i].depth(), b.columns});
      shape.back() = b.columns;
      Require(!bias || bias.size() == b.columns, "the bias must have ", b.columns, " values");
      Require(!addend || (addend.size() == shape.Product() && weights.size() == 1),
              "the addend must have shape ", shape);
      Require(!scale || scale.size() == b.columns, "the scale must have ", b.columns, " values");
      Product& product = products[i];
      product.a = a;
      product.b = b;
      product.c = call.Output(i, kFloat, shape, addend ? 1 : -1).AsFloat();
      product.c_step = product.addend_step = b.columns;
      product.alpha = alphas[i];
      product.scale = FloatsOrNull(scale);
      product.bias = FloatsOrNull(bias);
      product.addend = FloatsOrNull(addend);
      product.activation = activation;
      if (i > 0) products[i - 1].upcoming = b.data;
    }
    size_t plain = 0;  // The products that do not take the fast method move to the front, and run as one.
    for (size_t i = 0; i < weights.size(); ++i) {
      if (fast_products[i].Suits(rows)) {
        fast_products[i].Multiply(call, products[i], blocking, rows);
      } else {
        products[plain++] = products[i];
      }
    }
    Multiply(call, products, plain, blocking, rows);
  }

  Activation activation;
  std::vector<float> alphas;
  Tensor scale;  // one for each column; optional
  std::vector<Weights> weights;
  std::vector<FastInnerProduct> fast_products;  // one for each weight
  bool bfloat16;
  Blocking blocking;
};

// A Cast from float16 to float that constant folding leaves alone, so that Linear can find the stored
// weights.
struct Widen : KernelBase {
  using KernelBase::KernelBase;

  void Run(KernelCall& call) const override {
    const Tensor x = call.Input(0);
    Arrays().widen(static_cast<uint16_t*>(x.data()), call.Output(0, kFloat, x.shape()).AsFloat(), x.size());
  }
};

}  // namespace

void AddMatMulKernels(KernelList& list) {
  std::vector<Parameter> parameters = Blocking::Parameters();
  parameters.push_back(FastInnerProduct::TuningParameter());
  const KernelEntry& gemm =
      list.Add<GemmKernel>("Gemm").Opsets(7).Dtypes({kFloat}).Restores().Tunable(parameters, R"(
      [{"inputs": [[8, 96], [96, 96]], "constants": [1]}, {"inputs": [[128, 384], [384, 384]], "constants": [1]},
       {"inputs": [[128, 1536], [1536, 192]], "constants": [1]}])");
  list.Add<MatMul>("MatMul").Dtypes({kFloat}).Restores().TunedLike(gemm);
  list.Add<Linear>("Linear").Domain(kDomain).Dtypes({kFloat}).Restores().TunedLike(gemm);
  list.Add<Widen>("Widen").Domain(kDomain).Dtypes({kFloat16});
}

}  // namespace onnx_light_cpu
