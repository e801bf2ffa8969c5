// Operators that move elements without looking at them.
#include <algorithm>

#include "builtins.h"
#include "copy.h"

namespace onnx_light::kernels {
namespace {

// Makes an output of the elements of input 0 that the strides reach: a view, if they lie side by side.
void Select(KernelCall& call, size_t output, const Shape& shape, const Shape& strides, int64_t offset) {
  const Tensor x = call.Input(0);
  const Shape dense = shape.Strides();
  bool adjacent = shape.Product() > 0;
  for (int i = 0; i < shape.size(); ++i) adjacent &= shape[i] == 1 || strides[i] == dense[i];
  if (adjacent) return call.OutputView(output, x, shape, offset);
  Copy(call, shape, {x, strides, offset}, {call.Output(output, x.dtype(), shape), dense});
}

struct Transpose : KernelBase {
  explicit Transpose(const KernelContext& context) : KernelBase(context), order(context.Ints("perm")) {}
  void Run(KernelCall& call) const override {
    const Shape from = call.Input(0).shape(), steps = from.Strides();
    const int rank = from.size();
    Shape shape, strides, seen = Shape::Filled(rank, 0);
    for (int i = 0; i < rank; ++i) {
      const int64_t axis = order.empty() ? rank - 1 - i : order.size() == rank ? order[i] : -1;
      Require(axis >= 0 && axis < rank && !seen[static_cast<int>(axis)]++, "perm ", order,
              " is not a permutation of the axes of ", from);
      shape.push_back(from[static_cast<int>(axis)]);
      strides.push_back(steps[static_cast<int>(axis)]);
    }
    Select(call, 0, shape, strides, 0);
  }
  Shape order;
};

struct Expand : KernelBase {
  using KernelBase::KernelBase;
  void Run(KernelCall& call) const override {
    const Shape from = call.Input(0).shape(), shape = Broadcast(from, call.Input(1).Ints());
    Select(call, 0, shape, BroadcastStrides(from, shape), 0);
  }
};

struct Slice : KernelBase {
  explicit Slice(const KernelContext& context)
      : KernelBase(context),
        starts(context, "starts", 1),
        ends(context, "ends", 2),
        axes(context, "axes", 3) {}
  void Run(KernelCall& call) const override {
    const Shape first = starts(call), last = ends(call), listed = axes(call);
    const Shape steps = call.Input(4) ? call.Input(4).Ints() : Shape::Filled(first.size(), 1);
    Require(last.size() == first.size() && steps.size() == first.size() &&
                (listed.empty() || listed.size() == first.size()),
            "starts, ends, axes and steps must have one length");
    Shape shape = call.Input(0).shape(), strides = shape.Strides(), seen = Shape::Filled(shape.size(), 0);
    int64_t offset = 0;
    for (int i = 0; i < first.size(); ++i) {
      const int axis = NormalizeAxis(listed.empty() ? i : listed[i], shape.size());
      Require(!seen[axis]++, "the axes ", listed, " repeat");
      Require(steps[i] != 0, "a step is 0");
      const int64_t size = shape[axis];
      if (size == 0) continue;
      const int64_t step = std::clamp(steps[i], -size, size), back = step < 0;
      const int64_t start = std::clamp<int64_t>(first[i] < 0 ? first[i] + size : first[i], 0, size - back);
      const int64_t end = std::clamp<int64_t>(last[i] < 0 ? last[i] + size : last[i], -back, size - back);
      shape[axis] = std::max<int64_t>(0, (end - start + step + (back ? 1 : -1)) / step);
      offset += start * strides[axis];
      strides[axis] *= step;
    }
    Select(call, 0, shape, strides, offset);
  }
  IntsOperand starts, ends, axes;
};

struct Split : KernelBase {
  explicit Split(const KernelContext& context)
      : KernelBase(context),
        axis(context.Int("axis", 0)),
        sizes(context, "split", 1),
        uneven(context.Has("num_outputs")) {
    const auto count = static_cast<int64_t>(context.num_outputs());
    DeclineUnless(count > 0 && count <= OL_MAX_RANK, "it makes at most 32 parts");
    Require(context.Int("num_outputs", count) == count, "num_outputs differs from the number of outputs");
  }
  void Run(KernelCall& call) const override {
    Shape shape = call.Input(0).shape(), parts = sizes(call);
    const Shape strides = shape.Strides();
    const int at = NormalizeAxis(axis, shape.size()), count = static_cast<int>(call.num_outputs());
    const int64_t total = shape[at];
    if (parts.empty()) {
      parts = Shape::Filled(count, (total + count - 1) / count);
      for (int i = 0; uneven && i < count; ++i)
        parts[i] = std::clamp<int64_t>(total - i * parts[i], 0, parts[i]);
    }
    int64_t sum = 0;
    for (const int64_t part : parts) sum += part >= 0 && part <= total ? part : total + 1;
    Require(parts.size() == count && sum == total, "cannot split ", total, " into ", count, " parts ", parts);
    for (int i = 0; i < count; ++i) {
      shape[at] = parts[i];
      if (call.Wanted(i)) Select(call, i, shape, strides, (total - sum) * strides[at]);
      sum -= parts[i];
    }
  }
  int64_t axis;
  IntsOperand sizes;
  bool uneven;
};

// Appends in place when the first input is state, such as a key-value cache.
struct Concat : KernelBase {
  explicit Concat(const KernelContext& context) : KernelBase(context), axis(context.Int("axis", 1)) {}
  void Run(KernelCall& call) const override {
    const Tensor first = call.Input(0);
    Shape shape = first.shape();
    const int at = NormalizeAxis(axis, shape.size());
    for (size_t i = 1; i < call.num_inputs(); ++i) {
      Shape part = call.Input(i).shape();
      const int64_t length = part.size() > at ? std::exchange(part[at], shape[at]) : 0;
      if (part != shape)
        Fail("cannot join ", first.shape(), " and ", call.Input(i).shape(), " on axis ", axis);
      shape[at] += length;
      Require(shape[at] < int64_t{1} << 56, "the result is too large");
    }
    const bool grows = call.IsState(0);
    const Tensor y =
        grows ? call.OutputGrown(0, 0, at, shape[at] - first.dim(at)) : call.Output(0, first.dtype(), shape);
    const Shape strides = y.strides();
    int64_t position = 0;
    for (size_t i = 0; i < call.num_inputs(); ++i) {
      const Tensor part = call.Input(i);
      if (i > 0 || !grows)
        Copy(call, part.shape(), {part, part.strides()}, {y, strides, position * strides[at]});
      position += part.dim(at);
    }
  }
  int64_t axis;
};

struct Pad : KernelBase {
  explicit Pad(const KernelContext& context) : KernelBase(context) {
    DeclineUnless(context.String("mode", "constant") == "constant", "it pads with a constant only");
  }
  void Run(KernelCall& call) const override {
    const Tensor x = call.Input(0), value = call.Input(2);
    const Shape pads = call.Input(1).Ints(), axes = call.Input(3) ? call.Input(3).Ints() : Shape();
    const int count = call.Input(3) ? axes.size() : x.rank();
    Require(pads.size() == 2 * count, "expected ", 2 * count, " pads, got ", pads);
    Require(!value || (value.size() <= 1 && value.dtype() == x.dtype()),
            "the value must be a scalar of the data's type");
    Shape shape = x.shape(), kept = shape, before = Shape::Filled(x.rank(), 0), seen = before;
    for (int i = 0; i < count; ++i) {
      const int axis = NormalizeAxis(axes.empty() ? i : axes[i], x.rank());
      const int64_t head = pads[i], tail = pads[count + i], most = int64_t{1} << 56;
      Require(!seen[axis]++ && head > -most && head < most && tail > -most && tail < most, "the pads ", pads,
              " are not valid");
      before[axis] = head;
      shape[axis] += head + tail;
      kept[axis] = std::max<int64_t>(0, kept[axis] + std::min<int64_t>(head, 0) + std::min<int64_t>(tail, 0));
    }
    const Tensor y = call.Output(0, x.dtype(), shape);
    const uint64_t zero[2] = {};
    Fill(call, y, value && value.size() ? value.data() : zero);
    if (kept.Product() == 0) return;
    Region from{x, x.strides()}, to{y, y.strides()};
    for (int i = 0; i < x.rank(); ++i) {
      from.offset += std::max<int64_t>(-before[i], 0) * from.strides[i];
      to.offset += std::max<int64_t>(before[i], 0) * to.strides[i];
    }
    Copy(call, kept, from, to);
  }
};

}  // namespace

void AddMovementKernels(KernelList& list) {
  list.Add<Transpose>("Transpose");
  list.Add<Expand>("Expand");
  list.Add<Slice>("Slice");
  list.Add<Split>("Split").Opsets(2);
  list.Add<Concat>("Concat").StridedInputs();
  list.Add<Pad>("Pad").Opsets(11).Dtypes({kFloat, kDouble, kFloat16, kInt32, kInt64, kInt8, kUint8, kBool});
}

}  // namespace onnx_light::kernels
