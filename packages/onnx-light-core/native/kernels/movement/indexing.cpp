// Gather, GatherElements, GatherND, ScatterND and NonZero.
#include <onnx_light/strided_copy.h>

#include "../builtins.h"

namespace onnx_light::kernels {
namespace {

// The usual sizes are constants, which the compiler turns into single moves.
void CopyBytes(char* to, const char* from, int64_t bytes) {
  if (bytes == 4) {
    std::memcpy(to, from, 4);
  } else if (bytes == 8) {
    std::memcpy(to, from, 8);
  } else if (bytes > 0) {
    std::memcpy(to, from, bytes);
  }
}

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
  explicit GatherElements(const KernelContext& context) : KernelBase(context), axis(context.Int("axis", 0)) {
    DeclineUnless(context.input_dtype(1) == kInt64, "it takes int64 indices only");
  }

  void Run(KernelCall& call) const override {
    const Tensor x = call.Input(0);
    const Shape from = x.shape(), shape = call.Input(1).shape();
    const int at = NormalizeAxis(axis, from.size());
    Require(shape.size() == from.size(), "indices must have rank ", from.size(), ", got shape ", shape);
    for (int i = 0; i < from.size(); ++i) {
      Require(i == at || shape[i] <= from[i], "indices of shape ", shape, " reach beyond data of shape ",
              from);
    }
    const Tensor y = call.Output(0, x.dtype(), shape);
    Shape strides = from.Strides();
    const int64_t* indices = call.Input(1).AsInt64();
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

// The slices of `data` that the tuples along the last axis of `indices` name.
class Slices {
 public:
  Slices(const Tensor& data, const Tensor& indices, int64_t batch_dims)
      : from_(data.shape()), indices_(indices.AsInt64()) {
    const Shape given = indices.shape();
    Require(batch_dims >= 0 && batch_dims < given.size() && given.back() <= from_.size() - batch_dims,
            "indices of shape ", given, " with ", batch_dims, " batch axes do not fit shape ", from_);
    first_ = static_cast<int>(batch_dims);
    last_ = first_ + static_cast<int>(given.back());
    Require(given.Slice(0, first_) == from_.Slice(0, first_), "the first ", first_, " axes of ", from_,
            " and ", given, " must agree");
    shape = given.Slice(0, given.size() - 1);
    count = shape.Product();
    per_batch_ = shape.Product(first_, shape.size());
    shape.append(from_.begin() + last_, from_.end());
    bytes = CheckedProduct(from_.Product(last_, from_.size()), data.element_size());
    if (bytes == 0 && first_ == last_) count = 0;  // There is nothing to copy, and nothing to check.
  }

  // Returns where slice i starts in the data, in bytes.
  int64_t Start(int64_t i) const {
    const int64_t* tuple = indices_ + i * (last_ - first_);
    int64_t slice = first_ ? i / per_batch_ : 0;
    for (int axis = first_; axis < last_; ++axis)
      slice = slice * from_[axis] + NormalizeIndex(*tuple++, from_[axis]);
    return slice * bytes;
  }

  Shape shape;  // This is the shape of all the slices together.
  int64_t count, bytes;

 private:
  Shape from_;
  const int64_t* indices_;
  int first_, last_;  // A tuple indexes axes first_ to last_ - 1.
  int64_t per_batch_;
};

struct GatherND : KernelBase {
  explicit GatherND(const KernelContext& context)
      : KernelBase(context), batch_dims(context.Int("batch_dims", 0)) {
    DeclineUnless(context.input_dtype(1) == kInt64, "it takes int64 indices only");
  }

  void Run(KernelCall& call) const override {
    const Tensor x = call.Input(0);
    const Slices slices(x, call.Input(1), batch_dims);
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

// This runs on one thread, so that the last of several updates to one place always wins.
struct ScatterND : KernelBase {
  explicit ScatterND(const KernelContext& context) : KernelBase(context) {
    DeclineUnless(context.String("reduction", "none") == "none", "it has no reductions");
    DeclineUnless(context.input_dtype(1) == kInt64 && context.input_dtype(2) == context.input_dtype(0),
                  "it takes int64 indices, and updates of the data's type");
  }

  void Run(KernelCall& call) const override {
    const Tensor x = call.Input(0), updates = call.Input(2);
    const Slices slices(x, call.Input(1), 0);
    Require(updates.shape() == slices.shape, "updates must have shape ", slices.shape, ", got ",
            updates.shape());
    const bool may_overwrite = x.data() != updates.data() && x.data() != call.Input(1).data();
    char* target = static_cast<char*>(call.Output(0, x.dtype(), x.shape(), may_overwrite ? 0 : -1).data());
    if (target != x.data() && x.size()) std::memcpy(target, x.data(), x.bytes());
    const char* source = static_cast<const char*>(updates.data());
    for (int64_t i = 0; i < slices.count; ++i) {
      CopyBytes(target + slices.Start(i), source + i * slices.bytes, slices.bytes);
    }
  }
};

struct NonZero : KernelBase {
  using KernelBase::KernelBase;

  void Run(KernelCall& call) const override {
    const Tensor x = call.Input(0);
    if (x.dtype() == kFloat) return Find(call, x.AsFloat());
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
  list.Add<ScatterND>("ScatterND");
  list.Add<NonZero>("NonZero").Dtypes({kFloat, kInt64, kUint8, kBool});
}

}  // namespace onnx_light::kernels
