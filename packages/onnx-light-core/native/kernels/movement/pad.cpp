// Pad. It copies the input into the middle of the result, and then makes the borders from there.
#include <onnx_light/strided_copy.h>

#include "../builtins.h"

namespace onnx_light::kernels {
namespace {

enum class Mode { kConstant, kEdge, kReflect, kWrap };

Mode ModeNamed(const std::string& name) {
  if (name == "constant") return Mode::kConstant;
  if (name == "edge") return Mode::kEdge;
  if (name == "reflect") return Mode::kReflect;
  DeclineUnless(name == "wrap", "the mode is unknown");
  return Mode::kWrap;
}

// Neighbouring positions of a border, which repeat those of the image from `source` on.
struct BorderRun {
  int64_t source, step, count;
};

// `position` lies outside an image of this length, and counts from its start. The run may go past the border.
BorderRun RunFrom(Mode mode, int64_t position, int64_t length) {
  if (mode == Mode::kEdge || length == 1) return {position < 0 ? 0 : length - 1, 0, kMaxLength};
  const int64_t period = mode == Mode::kWrap ? length : 2 * (length - 1);
  const int64_t phase = (position % period + period) % period;
  if (mode == Mode::kWrap || phase < length - 1) return {phase, 1, length - phase};
  return {period - phase, -1, period - phase};
}

class Pad : public KernelBase {
 public:
  explicit Pad(const KernelContext& context)
      : KernelBase(context), mode_(ModeNamed(context.String("mode", "constant"))), pads_(context, "pads", 1) {
    if (!context.Has("value")) return;  // It is an attribute before opset 11.
    DeclineUnless(context.input_dtype(0) == kFloat, "it takes the value as an attribute for floats only");
    value_ = Tensor::FromFloat("value", {}, {context.Float("value", 0)});
  }

  void Run(KernelCall& call) const override {
    const Tensor x = call.Input(0), value = call.Input(2) ? call.Input(2) : value_;
    const Shape pads = pads_(call), axes = call.Input(3) ? call.Input(3).Ints() : Shape();
    const int count = call.Input(3) ? axes.size() : x.rank();
    Require(pads.size() == 2 * count, "expected ", 2 * count, " pads, got ", pads);
    Require(!value || (value.size() <= 1 && value.dtype() == x.dtype()),
            "the value must be a scalar of the data's type");
    for (const int64_t pad : pads) {
      Require(pad > -kMaxLength && pad < kMaxLength, "the pads ", pads, " are not valid");
    }
    // A negative pad crops, so only the `kept` part of the input is copied.
    Shape shape = x.shape(), kept = shape, before = Shape::Filled(x.rank(), 0), seen = before;
    for (int i = 0; i < count; ++i) {
      const int axis = NormalizeAxis(axes.empty() ? i : axes[i], x.rank());
      Require(!seen[axis]++, "the axes ", axes, " repeat");
      const int64_t head = pads[i], tail = pads[count + i];
      before[axis] = head;
      shape[axis] += head + tail;
      kept[axis] = std::max<int64_t>(0, kept[axis] + std::min<int64_t>(head, 0) + std::min<int64_t>(tail, 0));
    }
    const Tensor y = call.Output(0, x.dtype(), shape);
    if (y.size() == 0) return;
    const uint64_t zero[2] = {};
    if (mode_ == Mode::kConstant) FillTensor(call, y, value && value.size() ? value.data() : zero);
    if (kept.Product() == 0)
      return Require(mode_ == Mode::kConstant, "cannot pad an empty tensor in this mode");
    Region from{x, x.strides()}, to{y, y.strides()};
    for (int i = 0; i < x.rank(); ++i) {
      from.offset += std::max<int64_t>(-before[i], 0) * from.strides[i];
      before[i] = std::max<int64_t>(before[i], 0);
      to.offset += before[i] * to.strides[i];
    }
    CopyStrided(call, kept, from, to);
    if (mode_ != Mode::kConstant) MakeBorders(call, to, kept, before);
  }

 private:
  // `image` is the part of the result that is filled. It grows to the full length on one axis after another.
  void MakeBorders(KernelCall& call, Region image, Shape filled, const Shape& before) const {
    for (int axis = filled.size() - 1; axis >= 0; --axis) {
      const int64_t length = filled[axis], whole = image.tensor.dim(axis), step = image.strides[axis];
      const auto fill = [&](int64_t position, int64_t end) {
        for (; position < end; position += filled[axis]) {
          const BorderRun run = RunFrom(mode_, position, length);
          filled[axis] = std::min(run.count, end - position);
          Region from{image.tensor, image.strides, image.offset + run.source * step};
          from.strides[axis] *= run.step;
          CopyStrided(call, filled, from, {image.tensor, image.strides, image.offset + position * step});
        }
      };
      fill(-before[axis], 0);
      fill(length, whole - before[axis]);
      filled[axis] = whole;
      image.offset -= before[axis] * step;
    }
  }

  Mode mode_;
  IntsOperand pads_;
  Tensor value_;
};

}  // namespace

void AddPadKernels(KernelList& list) {
  list.Add<Pad>("Pad").Opsets(2).Dtypes({kFloat, kDouble, kFloat16, kInt32, kInt64, kInt8, kUint8, kBool});
}

}  // namespace onnx_light::kernels
