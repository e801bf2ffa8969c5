// Operators that change or read a shape and touch no element.
#include <algorithm>

#include "../builtins.h"

namespace onnx_light::kernels {
namespace {

struct Identity : KernelBase {
  using KernelBase::KernelBase;
  void Run(KernelCall& call) const override { call.OutputView(0, call.Input(0), call.Input(0).shape()); }
};

struct Reshape : KernelBase {
  explicit Reshape(const KernelContext& context)
      : KernelBase(context), allows_zero(context.Int("allowzero", 0)) {}
  void Run(KernelCall& call) const override {
    const Tensor x = call.Input(0);
    const Shape wanted = call.Input(1).Ints();
    Shape shape = wanted;
    int inferred = -1;
    for (int i = 0; i < shape.size(); ++i) {
      if (shape[i] == 0 && !allows_zero) {
        if (i >= x.rank())
          Fail("the target shape ", wanted, " copies a dimension that ", x.shape(), " does not have");
        shape[i] = x.dim(i);
      } else if (shape[i] == -1 && inferred < 0) {
        inferred = i;
        shape[i] = 1;
      }
      Require(shape[i] >= 0, "the target shape ", wanted, " is not valid");
    }
    if (inferred >= 0) {
      const int64_t known = shape.Product();
      shape[inferred] = known != 0 ? x.size() / known : NonZeroProduct(x.shape()) / NonZeroProduct(shape);
    }
    if (shape.Product() != x.size()) Fail("cannot reshape ", x.shape(), " to ", wanted);
    call.OutputView(0, x, shape);
  }
  // With an empty batch, -1 still stands for what it would in a full one.
  static int64_t NonZeroProduct(const Shape& shape) {
    int64_t product = 1;
    for (const int64_t dim : shape) product = CheckedProduct(product, dim ? dim : 1);
    return product;
  }
  bool allows_zero;
};

struct Flatten : KernelBase {
  explicit Flatten(const KernelContext& context) : KernelBase(context), axis(context.Int("axis", 1)) {}
  void Run(KernelCall& call) const override {
    const Shape shape = call.Input(0).shape();
    const int split = axis == shape.size() ? shape.size() : NormalizeAxis(axis, shape.size());
    call.OutputView(0, call.Input(0), {shape.Product(0, split), shape.Product(split, shape.size())});
  }
  int64_t axis;
};

struct Squeeze : KernelBase {
  explicit Squeeze(const KernelContext& context) : KernelBase(context), axes(context, "axes", 1) {}
  void Run(KernelCall& call) const override {
    const Shape shape = call.Input(0).shape(), listed = axes(call);
    Shape dropped = Shape::Filled(shape.size(), 0), result;
    for (const int64_t axis : listed) {
      const int at = NormalizeAxis(axis, shape.size());
      Require(shape[at] == 1, "cannot squeeze axis ", axis, " of ", shape);
      dropped[at] = 1;
    }
    for (int i = 0; i < shape.size(); ++i) {
      if (listed.empty() ? shape[i] != 1 : !dropped[i]) result.push_back(shape[i]);
    }
    call.OutputView(0, call.Input(0), result);
  }
  IntsOperand axes;
};

struct Unsqueeze : KernelBase {
  explicit Unsqueeze(const KernelContext& context) : KernelBase(context), axes(context, "axes", 1) {}
  void Run(KernelCall& call) const override {
    const Shape shape = call.Input(0).shape(), listed = axes(call);
    Shape result = Shape::Filled(shape.size() + listed.size(), -1);
    for (const int64_t axis : listed) {
      int64_t& dim = result[NormalizeAxis(axis, result.size())];
      Require(dim < 0, "the axes ", listed, " repeat");
      dim = 1;
    }
    for (int i = 0, from = 0; i < result.size(); ++i) {
      if (result[i] < 0) result[i] = shape[from++];
    }
    call.OutputView(0, call.Input(0), result);
  }
  IntsOperand axes;
};

struct ShapeOf : KernelBase {
  explicit ShapeOf(const KernelContext& context)
      : KernelBase(context), start(context.Int("start", 0)), end(context.Int("end", OL_MAX_RANK)) {}
  void Run(KernelCall& call) const override {
    const Shape shape = call.Input(0).shape();
    const auto clamp = [&](int64_t i) {
      return std::clamp<int64_t>(i < 0 ? i + shape.size() : i, 0, shape.size());
    };
    const int64_t first = clamp(start), count = std::max<int64_t>(clamp(end) - first, 0);
    std::copy_n(shape.begin() + first, count, call.Output(0, kInt64, {count}).AsInt64());
  }
  int64_t start, end;
};

struct Size : KernelBase {
  using KernelBase::KernelBase;
  void Run(KernelCall& call) const override { *call.Output(0, kInt64, {}).AsInt64() = call.Input(0).size(); }
};

// Evaluates polynomials in its inputs' dimensions. For each result, `program` has the number of terms. For
// each term it has the coefficient, the number of factors, and then each factor's input and axis.
struct Dims : KernelBase {
  explicit Dims(const KernelContext& context)
      : KernelBase(context), shape(context.Ints("shape")), program(context.Ints("program")) {}
  void Run(KernelCall& call) const override {
    const Tensor result = call.Output(0, kInt64, shape);
    size_t at = 0;
    const auto next = [&] { return program.at(at++); };
    for (int64_t i = 0; i < result.size(); ++i) {
      uint64_t sum = 0;  // It wraps, as do the int64 operators that it stands for.
      for (int64_t terms = next(); terms > 0; --terms) {
        auto term = static_cast<uint64_t>(next());
        for (int64_t factors = next(); factors > 0; --factors) {
          const Tensor source = call.Input(next());
          term *= source.dim(next());
        }
        sum += term;
      }
      result.AsInt64()[i] = static_cast<int64_t>(sum);
    }
  }
  Shape shape;
  std::vector<int64_t> program;
};

}  // namespace

void AddViewKernels(KernelList& list) {
  list.Add<Identity>("Identity");
  list.Add<Reshape>("Reshape").Opsets(5);
  list.Add<Flatten>("Flatten");
  list.Add<Squeeze>("Squeeze");
  list.Add<Unsqueeze>("Unsqueeze");
  list.Add<ShapeOf>("Shape").StridedInputs();
  list.Add<Size>("Size").StridedInputs();
  list.Add<Dims>("Dims").Domain("onnx_light").StridedInputs();
}

}  // namespace onnx_light::kernels
