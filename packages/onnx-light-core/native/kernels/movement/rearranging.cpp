// Operators that repeat, regroup, reverse or blank a tensor's elements.
#include <onnx_light/strided_copy.h>

#include "../builtins.h"

namespace onnx_light::kernels {
namespace {

struct Tile : KernelBase {
  using KernelBase::KernelBase;

  void Run(KernelCall& call) const override {
    const Shape repeats = call.Input(1).Ints(), strides = call.Input(0).strides();
    Shape shape = call.Input(0).shape();
    Require(repeats.size() == shape.size(), "expected ", shape.size(), " repeats, got ", repeats);
    StridedView view;
    const auto add_axis = [&](int64_t length, int64_t stride) {
      if (length == 1) return;
      view.shape.push_back(length);
      view.strides.push_back(stride);
    };
    for (int i = 0; i < shape.size(); ++i) {
      add_axis(repeats[i], 0);
      add_axis(shape[i], strides[i]);
      shape[i] = CheckedProduct(shape[i], repeats[i]);
    }
    OutputStrided(call, 0, view, shape);
  }
};

// DepthToSpace and SpaceToDepth both read an image as six axes, and permute those.
class Blocks : public KernelBase {
 public:
  explicit Blocks(const KernelContext& context)
      : KernelBase(context),
        to_space_(context.op_type() == "DepthToSpace"),
        depth_first_(context.String("mode", "DCR") == "DCR"),
        block_(context.Int("blocksize", 0)) {
    DeclineUnless(depth_first_ || context.String("mode", "") == "CRD", "the mode is unknown");
    DeclineUnless(block_ > 0 && block_ <= INT32_MAX, "blocksize is out of range");
  }

  void Run(KernelCall& call) const override {
    const Shape x = call.Input(0).shape();
    Require(x.size() == 4, "the input must have rank 4, got shape ", x);
    const int64_t n = x[0], c = x[1], h = x[2], w = x[3], b = block_;
    if (to_space_) {
      Require(c % (b * b) == 0, c, " channels do not divide into blocks of ", b, " x ", b);
      const int64_t depth = c / (b * b);
      const Shape result{n, depth, CheckedProduct(h, b), CheckedProduct(w, b)};
      if (depth_first_) return Permute(call, {n, b, b, depth, h, w}, {0, 3, 4, 1, 5, 2}, result);
      return Permute(call, {n, depth, b, b, h, w}, {0, 1, 4, 2, 5, 3}, result);
    }
    Require(h % b == 0 && w % b == 0, "an image of ", h, " x ", w, " does not divide into blocks of ", b,
            " x ", b);
    const Shape order = depth_first_ ? Shape{0, 3, 5, 1, 2, 4} : Shape{0, 1, 3, 5, 2, 4};
    Permute(call, {n, c, h / b, b, w / b, b}, order, {n, CheckedProduct(c, b * b), h / b, w / b});
  }

 private:
  static void Permute(KernelCall& call, const Shape& axes, const Shape& order, const Shape& result) {
    const Shape strides = axes.Strides();
    StridedView view;
    for (const int64_t axis : order) {
      view.shape.push_back(axes[static_cast<int>(axis)]);
      view.strides.push_back(strides[static_cast<int>(axis)]);
    }
    OutputStrided(call, 0, view, result);
  }

  bool to_space_, depth_first_;
  int64_t block_;
};

struct Trilu : KernelBase {
  explicit Trilu(const KernelContext& context) : KernelBase(context), upper(context.Int("upper", 1) != 0) {}

  void Run(KernelCall& call) const override {
    const Tensor x = call.Input(0);
    Require(x.rank() >= 2, "the input must have rank 2 or more, got shape ", x.shape());
    char* y = static_cast<char*>(call.Output(0, x.dtype(), x.shape()).data());
    if (x.size() == 0) return;
    const int64_t height = x.dim(-2), width = x.dim(-1), bytes = x.element_size();
    const int64_t k = std::clamp(call.Input(1) ? OnlyInteger(call.Input(1), "k") : 0, -height, width);
    call.ParallelRanges(x.size() / width, kCopyGrainBytes / (width * bytes), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t cut = std::clamp<int64_t>(row % height + k + !upper, 0, width);
        const int64_t first = row * width + (upper ? cut : 0), kept = upper ? width - cut : cut;
        std::memset(y + row * width * bytes, 0, width * bytes);
        std::memcpy(y + first * bytes, static_cast<const char*>(x.data()) + first * bytes, kept * bytes);
      }
    });
  }

  bool upper;
};

struct ReverseSequence : KernelBase {
  explicit ReverseSequence(const KernelContext& context)
      : KernelBase(context), time_first(context.Int("time_axis", 0) == 0) {
    DeclineUnless(context.Int("batch_axis", 1) == time_first && context.Int("time_axis", 0) == !time_first,
                  "the axes must be 0 and 1");
  }

  void Run(KernelCall& call) const override {
    const Tensor x = call.Input(0), lengths = call.Input(1);
    Require(x.rank() >= 2, "the input must have rank 2 or more, got shape ", x.shape());
    const int64_t steps = x.dim(!time_first), batch = x.dim(time_first);
    Require(lengths.shape() == Shape{batch}, "sequence_lens must have shape [", batch, "]");
    const Tensor y = call.Output(0, x.dtype(), x.shape());
    const int64_t width = x.shape().Product(2, x.rank());
    const int64_t time_step = x.strides()[!time_first], batch_step = x.strides()[time_first];
    for (int64_t item = 0; item < batch; ++item) {
      const int64_t length = lengths.AsInt64()[item], start = item * batch_step;
      Require(length >= 0 && length <= steps, "sequence_lens must lie in [0, ", steps, "], got ", length);
      const int64_t rest = start + length * time_step;
      CopyStrided(call, {length, width}, {x, {-time_step, 1}, rest - time_step}, {y, {time_step, 1}, start});
      CopyStrided(call, {steps - length, width}, {x, {time_step, 1}, rest}, {y, {time_step, 1}, rest});
    }
  }

  bool time_first;
};

}  // namespace

void AddRearrangingKernels(KernelList& list) {
  list.Add<Tile>("Tile").Opsets(6);
  list.Add<Blocks>("DepthToSpace");
  list.Add<Blocks>("SpaceToDepth");
  list.Add<Trilu>("Trilu").Dtypes({kFloat, kDouble, kFloat16, kInt32, kInt64, kInt8, kUint8, kBool});
  list.Add<ReverseSequence>("ReverseSequence");
}

}  // namespace onnx_light::kernels
