// ScatterElements, ScatterND and TensorScatter. Updates to one place apply in order, so the last one wins.
#include <onnx_light/with_type.h>

#include "../elementwise/operators.h"
#include "indices.h"

namespace onnx_light::kernels {
namespace {

constexpr int64_t kShortSum = 64;  // Up to this many floats are added in float, and more in double.

struct Replace {
  template <class T>
  T operator()(T, T update) const {
    return update;
  }
};

// Returns the output, which starts as a copy of input 0, or in its memory if nothing else needs that.
Tensor OutputFromData(KernelCall& call) {
  const Tensor x = call.Input(0);
  bool may_overwrite = true;
  for (size_t i = 1; i < call.num_inputs(); ++i) {
    if (call.Input(i) && call.Input(i).data() == x.data()) may_overwrite = false;
  }
  const Tensor y = call.Output(0, x.dtype(), x.shape(), may_overwrite ? 0 : -1);
  if (y.data() != x.data()) CopyStrided(call, {x.size()}, {x, {1}}, {y, {1}});
  return y;
}

// The reduction and the types of a scatter whose updates are input 2.
class Scatter : public KernelBase {
 protected:
  explicit Scatter(const KernelContext& context)
      : KernelBase(context), reduction_(context.String("reduction", "none")) {
    const DataType dtype = context.input_dtype(0);
    DeclineUnless(context.input_dtype(2) == dtype, "it takes updates of the data's type");
    if (reduction_ == "none") return;
    DeclineUnless(reduction_ == "add" || reduction_ == "mul" || reduction_ == "max" || reduction_ == "min",
                  "it does not have this reduction");
    DeclineUnless(dtype == kFloat || dtype == kInt32 || dtype == kInt64, "it reduces float, int32 and int64");
  }

  // Calls walk(target, updates, combine) with typed pointers. At most `most_terms` updates meet in one place.
  template <class Walk>
  void Apply(KernelCall& call, int64_t most_terms, const Walk& walk) const {
    const Tensor y = OutputFromData(call), updates = call.Input(2);
    if (reduction_ == "none") {
      return WithElementOfSize(y.element_size(), [&](auto element) {
        using T = decltype(element);
        walk(static_cast<T*>(y.data()), static_cast<const T*>(updates.data()), Replace());
      });
    }
    if (reduction_ == "add" && y.dtype() == kFloat && most_terms > kShortSum) {
      double* sums = call.Scratch<double>(y.size());
      std::copy_n(y.AsFloat(), y.size(), sums);
      walk(sums, updates.AsFloat(), std::plus<>());
      std::copy_n(sums, y.size(), y.AsFloat());
      return;
    }
    WithType<float, int32_t, int64_t>(y.dtype(), [&](auto element) {
      auto* target = y.As<decltype(element)>();
      const auto* given = updates.As<decltype(element)>();
      if (reduction_ == "add") return walk(target, given, Wrapping<std::plus<>>());
      if (reduction_ == "mul") return walk(target, given, Wrapping<std::multiplies<>>());
      if (reduction_ == "max") return walk(target, given, Extreme<std::greater<>>());
      walk(target, given, Extreme<std::less<>>());
    });
  }

 private:
  std::string reduction_;
};

class ScatterElements : public Scatter {
 public:
  explicit ScatterElements(const KernelContext& context) : Scatter(context), axis_(context.Int("axis", 0)) {}

  void Run(KernelCall& call) const override {
    const Shape data = call.Input(0).shape(), shape = call.Input(1).shape();
    const int at = CheckElementIndices(data, shape, axis_);
    Require(call.Input(2).shape() == shape, "updates must have shape ", shape, ", got ",
            call.Input(2).shape());
    const int64_t* indices = WideIndices(call, call.Input(1));
    Shape strides[2] = {data.Strides(), shape.Strides()};
    const int64_t step = strides[0][at], length = data[at];
    strides[0][at] = 0;  // Along the axis, the indices give the position.

    // Updates that differ on another axis never meet, so the threads share the longest of those.
    int shared = at;
    for (int i = 0; i < shape.size(); ++i) {
      if (i != at && (shared == at || shape[i] > shape[shared])) shared = i;
    }
    const bool is_large = shape.Product() >= kCopyGrainBytes;
    const int64_t parts = shared != at && is_large ? std::min<int64_t>(call.threads(), shape[shared]) : 1;
    Apply(call, shape[at], [&](auto* target, const auto* updates, auto combine) {
      call.ParallelFor(shape.Product() ? parts : 0, [&](int64_t part, int) {
        const int64_t first = shape[shared] * part / parts;
        Shape own = shape;
        own[shared] = shape[shared] * (part + 1) / parts - first;
        const int64_t width = own.back(), along = strides[0].back();
        ForEachRow<2>(own, strides, 0, own.Product() / width, [&](const int64_t* offsets) {
          const int64_t start = offsets[1] + first * strides[1][shared];
          const Row row{indices + start, width, along, step, length};
          row.Update(target + offsets[0] + first * strides[0][shared], updates + start, combine);
        });
      });
    });
  }

 private:
  // The updates along the last axis. Update i goes to element i * along + indices[i] * step.
  struct Row {
    const int64_t* indices;
    int64_t width, along, step, length;

    template <class Target, class T, class Combine>
    void Update(Target* __restrict target, const T* __restrict updates, Combine combine) const {
      int64_t differences = 0;
      for (int64_t i = 0; i < width; ++i) differences |= indices[i] ^ indices[0];
      if (differences == 0 &&
          along == 1) {  // Graph networks repeat one index for all the features of a node.
        target += NormalizeIndex(indices[0], length) * step;
        for (int64_t i = 0; i < width; ++i) target[i] = combine(target[i], updates[i]);
        return;
      }
      for (int64_t i = 0; i < width; ++i) {
        Target& element = target[i * along + NormalizeIndex(indices[i], length) * step];
        element = combine(element, updates[i]);
      }
    }
  };

  int64_t axis_;
};

class ScatterND : public Scatter {
 public:
  explicit ScatterND(const KernelContext& context) : Scatter(context) {}

  void Run(KernelCall& call) const override {
    const Slices slices(call, call.Input(0), call.Input(1), 0);
    Require(call.Input(2).shape() == slices.shape, "updates must have shape ", slices.shape, ", got ",
            call.Input(2).shape());
    Apply(call, slices.count, [&](auto* target, const auto* updates, auto combine) {
      constexpr int64_t kBytes = sizeof *updates;
      const int64_t width = slices.bytes / kBytes;
      for (int64_t i = 0; i < slices.count; ++i, updates += width) {
        auto* slice = target + slices.Start(i) / kBytes;
        for (int64_t j = 0; j < width; ++j) slice[j] = combine(slice[j], updates[j]);
      }
    });
  }
};

class TensorScatter : public KernelBase {
 public:
  explicit TensorScatter(const KernelContext& context)
      : KernelBase(context),
        axis_(context.Int("axis", -2)),
        circular_(context.String("mode", "") == "circular") {
    DeclineUnless(circular_ || context.String("mode", "linear") == "linear", "the mode is unknown");
  }

  void Run(KernelCall& call) const override {
    const Tensor update = call.Input(1), starts = call.Input(2);
    Shape shape = call.Input(0).shape();
    const int at = NormalizeAxis(axis_, shape.size());
    Require(at > 0, "axis must not be the batch axis");
    const int64_t batch = shape[0], room = shape[at], length = update.rank() > at ? update.dim(at) : 0;
    shape[at] = std::min(length, room);
    Require(update.shape() == shape, "update must have shape ", shape, ", got ", update.shape());
    Require(!starts || starts.shape() == Shape{batch}, "write_indices must have shape [", batch, "]");
    const Tensor y = OutputFromData(call);
    if (update.size() == 0) return;
    const Shape from = update.strides(), to = y.strides();
    shape[0] = 1;
    for (int64_t item = 0; item < batch; ++item) {
      const int64_t given = starts ? starts.AsInt64()[item] : 0;
      Require(circular_ || (given >= 0 && given <= room - length), "write_indices must lie in [0, ",
              room - length, "], got ", given);
      const int64_t start = (given % room + room) % room, head = std::min(length, room - start);
      shape[at] = head;
      CopyStrided(call, shape, {update, from, item * from[0]}, {y, to, item * to[0] + start * to[at]});
      shape[at] = length - head;
      CopyStrided(call, shape, {update, from, item * from[0] + head * from[at]}, {y, to, item * to[0]});
    }
  }

 private:
  int64_t axis_;
  bool circular_;
};

}  // namespace

void AddScatterKernels(KernelList& list) {
  list.Add<ScatterElements>("ScatterElements");
  list.Add<ScatterElements>("Scatter");  // This was its name before opset 11.
  list.Add<ScatterND>("ScatterND");
  list.Add<TensorScatter>("TensorScatter");
}

}  // namespace onnx_light::kernels
