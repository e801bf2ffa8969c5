// Gather, GatherElements, GatherND, Compress and NonZero.
#include "indices.h"

namespace onnx_light::kernels {
namespace {

struct Gather : KernelBase {
  explicit Gather(const KernelContext& context) : KernelBase(context), axis(context.Int("axis", 0)) {}

  void Run(KernelCall& call) const override {
    const Tensor indices = call.Input(1);
    if (indices.dtype() == kInt32) return Take(call, indices.As<int32_t>());
    Take(call, indices.AsInt64());
  }

  template <class Index>
  void Take(KernelCall& call, const Index* indices) const {
    const Tensor x = call.Input(0);
    const Shape from = x.shape(), picked = call.Input(1).shape();
    const int at = NormalizeAxis(axis, from.size());
    Shape shape = from.Slice(0, at);
    shape.append(picked.begin(), picked.end());
    shape.append(from.begin() + at + 1, from.end());
    const Tensor y = call.Output(0, x.dtype(), shape);
    if (y.size() == 0) return;
    const int64_t count = picked.Product(), length = from[at], slices = from.Product(0, at) * count;
    const int64_t bytes = from.Product(at + 1, from.size()) * static_cast<int64_t>(x.element_size());
    const char* source = static_cast<const char*>(x.data());
    char* target = static_cast<char*>(y.data());
    call.ParallelRanges(slices, kCopyGrainBytes / bytes, [=](int64_t begin, int64_t end) {
      for (int64_t i = begin, outer = begin / count, k = begin % count; i < end; ++i) {
        const int64_t slice = outer * length + NormalizeIndex(indices[k], length);
        CopyBytes(target + i * bytes, source + slice * bytes, bytes);
        if (++k == count) {
          k = 0;
          ++outer;
        }
      }
    });
  }

  int64_t axis;
};

struct GatherElements : KernelBase {
  explicit GatherElements(const KernelContext& context) : KernelBase(context), axis(context.Int("axis", 0)) {}

  void Run(KernelCall& call) const override {
    const Tensor x = call.Input(0);
    const Shape from = x.shape(), shape = call.Input(1).shape();
    const int at = CheckElementIndices(from, shape, axis);
    const Tensor y = call.Output(0, x.dtype(), shape);
    Shape strides = from.Strides();
    const int64_t* indices = WideIndices(call, call.Input(1));
    const int64_t step = strides[at], length = from[at];
    strides[at] = 0;  // Along the axis, the indices give the position.
    WithElementOfSize(x.element_size(), [&](auto element) {
      const auto* source = static_cast<const decltype(element)*>(x.data());
      auto* target = static_cast<decltype(element)*>(y.data());
      call.ParallelRanges(y.size(), kCopyGrainBytes / sizeof(int64_t), [&](int64_t begin, int64_t end) {
        ForEachRun<1>(shape, &strides, begin, end, [&](const int64_t* offset, int64_t first, int64_t count) {
          for (int64_t i = 0, along = strides.back(); i < count; ++i) {
            target[first + i] =
                source[*offset + i * along + NormalizeIndex(indices[first + i], length) * step];
          }
        });
      });
    });
  }

  int64_t axis;
};

struct GatherND : KernelBase {
  explicit GatherND(const KernelContext& context)
      : KernelBase(context), batch_dims(context.Int("batch_dims", 0)) {}

  void Run(KernelCall& call) const override {
    const Tensor x = call.Input(0);
    const Slices slices(call, x, call.Input(1), batch_dims);
    const char* source = static_cast<const char*>(x.data());
    char* target = static_cast<char*>(call.Output(0, x.dtype(), slices.shape).data());
    constexpr int64_t kLookupBytes = 16;  // Finding a slice costs as much as copying this many bytes.
    call.ParallelRanges(slices.count, kCopyGrainBytes / (slices.bytes + kLookupBytes),
                        [&](int64_t begin, int64_t end) {
                          for (int64_t i = begin; i < end; ++i) {
                            CopyBytes(target + i * slices.bytes, source + slices.Start(i), slices.bytes);
                          }
                        });
  }

  int64_t batch_dims;
};

struct Compress : KernelBase {
  explicit Compress(const KernelContext& context)
      : KernelBase(context), flattens(!context.Has("axis")), axis(context.Int("axis", 0)) {}

  void Run(KernelCall& call) const override {
    const Tensor x = call.Input(0), condition = call.Input(1);
    Require(condition.rank() == 1 && condition.dtype() == kBool,
            "the condition must be a vector of booleans");
    Shape shape = flattens ? Shape{x.size()} : x.shape();
    const int at = NormalizeAxis(axis, shape.size());
    const int64_t length = shape[at], tested = std::min(length, condition.size());
    int64_t *kept = call.Scratch<int64_t>(tested), count = 0;
    for (int64_t i = 0; i < tested; ++i) {
      if (static_cast<const uint8_t*>(condition.data())[i]) kept[count++] = i;
    }
    shape[at] = count;
    char* target = static_cast<char*>(call.Output(0, x.dtype(), shape).data());
    if (shape.Product() == 0) return;
    const int64_t bytes = shape.Product(at + 1, shape.size()) * static_cast<int64_t>(x.element_size());
    for (int64_t outer = 0, outers = shape.Product(0, at); outer < outers; ++outer) {
      const char* source = static_cast<const char*>(x.data()) + outer * length * bytes;
      for (int64_t i = 0; i < count; ++i, target += bytes) CopyBytes(target, source + kept[i] * bytes, bytes);
    }
  }

  bool flattens;
  int64_t axis;
};

struct NonZero : KernelBase {
  using KernelBase::KernelBase;

  void Run(KernelCall& call) const override {
    const Tensor x = call.Input(0);
    if (x.dtype() == kFloat) return Find(call, x.AsFloat());
    if (x.dtype() == kInt32) return Find(call, x.As<int32_t>());
    if (x.dtype() == kInt64) return Find(call, x.AsInt64());
    Find(call, static_cast<const uint8_t*>(x.data()));
  }

  template <class T>
  static void Find(KernelCall& call, const T* x) {
    const Shape shape = call.Input(0).shape();
    const int64_t size = call.Input(0).size();
    int64_t count = 0;
    for (int64_t i = 0; i < size; ++i) count += x[i] != 0;
    int64_t* y = call.Output(0, kInt64, {shape.size(), count}).AsInt64();
    if (shape.empty()) return;
    const int last = shape.size() - 1;
    Shape index = Shape::Filled(shape.size(), 0);
    // `found` is bounded as well, since the caller's array may change between the passes.
    for (int64_t row = 0, found = 0; row < size; row += shape[last]) {
      for (int64_t j = 0; j < shape[last] && found < count; ++j) {
        if (x[row + j] == 0) continue;
        for (int axis = 0; axis < last; ++axis) y[axis * count + found] = index[axis];
        y[last * count + found++] = j;
      }
      for (int axis = last - 1; axis >= 0 && ++index[axis] == shape[axis]; --axis) index[axis] = 0;
    }
  }
};

}  // namespace

void AddIndexingKernels(KernelList& list) {
  list.Add<Gather>("Gather");
  list.Add<GatherElements>("GatherElements");
  list.Add<GatherND>("GatherND");
  list.Add<Compress>("Compress");
  list.Add<NonZero>("NonZero").Dtypes({kFloat, kInt32, kInt64, kUint8, kBool});
}

}  // namespace onnx_light::kernels
