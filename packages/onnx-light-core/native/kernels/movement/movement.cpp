// Operators that move elements without looking at them.
#include <onnx_light/strided_copy.h>

#include "../builtins.h"

namespace onnx_light::kernels {
namespace {

struct Expand {
  explicit Expand(const KernelContext&) {}

  StridedView operator()(const KernelCall& call) const {
    const Shape from = call.Input(0).shape(), shape = Broadcast(from, call.Input(1).Ints());
    return {shape, BroadcastStrides(from, shape)};
  }
};

struct Slice {
  explicit Slice(const KernelContext& context)
      : starts(context, "starts", 1), ends(context, "ends", 2), axes(context, "axes", 3) {}

  StridedView operator()(const KernelCall& call) const {
    const Shape first = starts(call), last = ends(call), listed = axes(call);
    const Shape steps = call.Input(4) ? call.Input(4).Ints() : Shape::Filled(first.size(), 1);
    Require(last.size() == first.size() && steps.size() == first.size() &&
                (listed.empty() || listed.size() == first.size()),
            "starts, ends, axes and steps must have one length");
    const Shape shape = call.Input(0).shape();
    StridedView view{shape, shape.Strides()};
    Shape seen = Shape::Filled(shape.size(), 0);
    for (int i = 0; i < first.size(); ++i) {
      const int axis = NormalizeAxis(listed.empty() ? i : listed[i], shape.size());
      Require(!seen[axis]++, "the axes ", listed, " repeat");
      Require(steps[i] != 0, "a step is 0");
      const int64_t size = shape[axis];
      if (size == 0) continue;
      const int64_t step = std::clamp(steps[i], -size, size);
      // Going backwards, a slice starts at the last element at most, and may end before the first.
      const int64_t lowest_end = step > 0 ? 0 : -1, highest = step > 0 ? size : size - 1;
      const int64_t start = std::clamp<int64_t>(first[i] < 0 ? first[i] + size : first[i], 0, highest);
      const int64_t end = std::clamp(last[i] < 0 ? last[i] + size : last[i], lowest_end, highest);
      view.shape[axis] = std::max<int64_t>(0, (end - start + step + (step > 0 ? -1 : 1)) / step);
      view.offset += start * view.strides[axis];
      view.strides[axis] *= step;
    }
    return view;
  }

  IntsOperand starts, ends, axes;
};

// There may be more parts than outputs, since trailing outputs may be left unnamed.
struct Split : KernelBase {
  explicit Split(const KernelContext& context)
      : KernelBase(context),
        axis(context.Int("axis", 0)),
        sizes(context, "split", 1),
        may_be_uneven(context.Has("num_outputs")) {
    const auto count = static_cast<int64_t>(context.num_outputs());
    DeclineUnless(count > 0 && count <= OL_MAX_RANK, "it makes at most 32 parts");
    DeclineUnless(context.Int("num_outputs", count) == count,
                  "num_outputs differs from the number of outputs");
  }

  void Run(KernelCall& call) const override {
    const Shape shape = call.Input(0).shape();
    const int at = NormalizeAxis(axis, shape.size()), count = static_cast<int>(call.num_outputs());
    const int64_t total = shape[at];
    Shape parts = sizes(call);
    if (parts.empty()) {
      const int64_t each = (total + count - 1) / count;
      for (int i = 0; i < count; ++i) {
        parts.push_back(may_be_uneven ? std::clamp<int64_t>(total - i * each, 0, each) : each);
      }
    }
    bool fits = parts.size() >= count;
    int64_t sum = 0;
    for (int i = 0; fits && i < parts.size(); ++i) {
      fits = parts[i] >= 0 && parts[i] <= total - sum;
      if (fits) sum += parts[i];
    }
    Require(fits && sum == total, "cannot split ", total, " into ", count, " parts ", parts);
    StridedView view{shape, shape.Strides()};
    for (int i = 0; i < count; ++i) {
      view.shape[at] = parts[i];
      if (call.Wanted(i)) OutputStrided(call, i, view);
      view.offset += parts[i] * view.strides[at];
    }
  }

  int64_t axis;
  IntsOperand sizes;
  bool may_be_uneven;
};

// Appends in place when the first input is state, such as a key-value cache.
struct Concat : KernelBase {
  explicit Concat(const KernelContext& context) : KernelBase(context), axis(context.Int("axis", 1)) {}

  void Run(KernelCall& call) const override {
    const Tensor first = call.Input(0);
    const int at = NormalizeAxis(axis, first.rank());
    const Shape shape = JoinedShape(call, at);
    const bool grows = call.IsState(0) && AgreesOffAxis(first.shape(), shape, at);
    for (size_t i = 0; !grows && i < call.num_inputs(); ++i) {
      const Tensor part =
          call.Input(i);  // If the others are empty, as a cache is at first, it needs no copy.
      if (part.dense() && part.shape() == shape && part.dtype() == first.dtype())
        return call.OutputView(0, part, shape);
    }
    const Tensor y =
        grows ? call.OutputGrown(0, 0, at, shape[at] - first.dim(at)) : call.Output(0, first.dtype(), shape);
    Region to{y, y.strides()};
    for (size_t i = 0; i < call.num_inputs(); ++i) {
      const Tensor part = call.Input(i);
      if (i > 0 || !grows) CopyStrided(call, part.shape(), {part, part.strides()}, to);
      to.offset += part.dim(at) * to.strides[at];
    }
  }

  // An input of length 0 along the axis may have any other sizes, as in onnxruntime. A Loop that makes no
  // trip gives such a tensor, because it never learns the shape of its rows.
  Shape JoinedShape(const KernelCall& call, int at) const {
    Shape shape = call.Input(0).shape();
    for (size_t i = 1; i < call.num_inputs(); ++i) {
      const Shape part = call.Input(i).shape();
      const bool joins =
          part.size() == shape.size() && (part[at] == 0 || shape[at] == 0 || AgreesOffAxis(part, shape, at));
      Require(joins, "cannot join ", shape, " and ", part, " on axis ", axis);
      if (shape[at] == 0 && part[at] > 0) {
        shape = part;
      } else {
        shape[at] += part[at];
      }
      Require(shape[at] < kMaxLength, "the result is too large");
    }
    return shape;
  }

  static bool AgreesOffAxis(Shape a, const Shape& b, int at) {
    a[at] = b[at];
    return a == b;
  }

  int64_t axis;
};

}  // namespace

void AddMovementKernels(KernelList& list) {
  list.Add<StridedCopyKernel<Permutation>>("Transpose");
  list.Add<StridedCopyKernel<Expand>>("Expand");
  list.Add<StridedCopyKernel<Slice>>("Slice");
  list.Add<Split>("Split").Opsets(2);
  list.Add<Concat>("Concat").StridedInputs();
}

}  // namespace onnx_light::kernels
