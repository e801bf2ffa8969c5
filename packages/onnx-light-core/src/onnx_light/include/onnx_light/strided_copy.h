// The skeleton of kernels that move elements without looking at them. A kernel says which elements of its
// input it wants. The skeleton gives a view if they lie side by side, and else copies them on all threads:
//
//   struct Diagonal {
//     explicit Diagonal(const KernelContext&) {}
//     StridedView operator()(const KernelCall& call) const { ... return {{n}, {n + 1}}; }
//   };
//   list.Add<StridedCopyKernel<Diagonal>>("Diagonal");
#pragma once

#include <onnx_core/runtime/kernels/kernel_base.h>
#include <onnx_light/strided.h>

#include <algorithm>

namespace onnx_light::core::runtime {

// Copying this many bytes takes about as long as handing them to another thread.
constexpr int64_t kCopyGrainBytes = 64 << 10;

// A part of a tensor: the element at `offset`, and the steps from there.
struct Region {
  const Tensor& tensor;
  Shape strides;
  int64_t offset = 0;
};

// A choice of a dense tensor's elements. The strides and the offset count elements.
struct StridedView {
  Shape shape, strides;
  int64_t offset = 0;
};

namespace detail {

template <class T>
void CopyRun(const T* from, int64_t from_step, T* to, int64_t to_step, int64_t count) {
  constexpr int64_t kShortRun = 8;  // Up to this many elements, a loop is quicker than a call.
  if (from_step == 1 && to_step == 1 && count > kShortRun) {
    std::memcpy(to, from, count * sizeof(T));
  } else if (from_step == 0 && to_step == 1) {
    std::fill_n(to, count, *from);
  } else {
    for (int64_t i = 0; i < count; ++i) to[i * to_step] = from[i * from_step];
  }
}

}  // namespace detail

// The caller has checked that `shape` stays inside both regions. This function is static because GCC then
// inlines its loops into one, which makes short rows a third quicker.
static inline void CopyStrided(KernelCall& call, Shape shape, const Region& from, const Region& to) {
  const int64_t size = shape.Product();
  if (size == 0) return;
  Require(from.tensor.dtype() == to.tensor.dtype(), "the inputs have different element types");
  Shape strides[2] = {from.strides, to.strides};
  Coalesce(shape, strides, 2);
  // Rows of a few bytes, such as the colours of a pixel, cost more to start than to copy. The inner loop then
  // takes the axis before them, if that is long. So it does for a few elements that lie far apart.
  constexpr int64_t kTinyRowBytes = 4, kFewElements = 4, kLongAxis = 64;
  const int last = shape.size() - 1;
  const int64_t row_bytes = shape[last] * static_cast<int64_t>(to.tensor.element_size());
  const bool short_rows =
      row_bytes <= kTinyRowBytes || (shape[last] <= kFewElements && strides[0][last] != 1);
  if (last > 0 && short_rows && shape[last - 1] >= kLongAxis) {
    for (Shape* axes : {&shape, &strides[0], &strides[1]}) std::swap((*axes)[last - 1], (*axes)[last]);
  }
  WithElementOfSize(to.tensor.element_size(), [&](auto element) {
    using T = decltype(element);
    const T* source = static_cast<const T*>(from.tensor.data()) + from.offset;
    T* target = static_cast<T*>(to.tensor.data()) + to.offset;
    const int64_t from_step = strides[0].back(), to_step = strides[1].back();
    call.ParallelRanges(size, kCopyGrainBytes / sizeof(T), [&](int64_t begin, int64_t end) {
      ForEachRun<2>(shape, strides, begin, end, [&](const int64_t* offsets, int64_t, int64_t count) {
        detail::CopyRun(source + offsets[0], from_step, target + offsets[1], to_step, count);
      });
    });
  });
}

// Sets every element of a dense tensor to the one at `value`.
inline void FillTensor(KernelCall& call, const Tensor& tensor, const void* value) {
  WithElementOfSize(tensor.element_size(), [&](auto element) {
    std::memcpy(&element, value, sizeof element);
    auto* data = static_cast<decltype(element)*>(tensor.data());
    call.ParallelRanges(tensor.size(), kCopyGrainBytes / sizeof element,
                        [&](int64_t begin, int64_t end) { std::fill(data + begin, data + end, element); });
  });
}

// Sets an output to the chosen elements of input 0, under a shape that holds as many.
inline void OutputStrided(KernelCall& call, size_t output, const StridedView& view, const Shape& shape) {
  const Tensor x = call.Input(0);
  const Shape dense = view.shape.Strides();
  bool adjacent = view.shape.Product() > 0;
  for (int i = 0; i < dense.size(); ++i) {
    if (view.shape[i] != 1 && view.strides[i] != dense[i]) adjacent = false;
  }
  if (adjacent) return call.OutputView(output, x, shape, view.offset);
  const Tensor y = call.Output(output, x.dtype(), shape);
  CopyStrided(call, view.shape, {x, view.strides, view.offset}, {y, dense});
}
inline void OutputStrided(KernelCall& call, size_t output, const StridedView& view) {
  OutputStrided(call, output, view, view.shape);
}

// A Choice is made from the KernelContext. Called with the KernelCall, it returns a StridedView of input 0.
template <class Choice>
class StridedCopyKernel : public KernelBase {
 public:
  explicit StridedCopyKernel(const KernelContext& context) : KernelBase(context), choice_(context) {}
  void Run(KernelCall& call) const override { OutputStrided(call, 0, choice_(call)); }

 private:
  Choice choice_;
};

// This is Transpose's Choice. Without `perm` it reverses the axes.
class Permutation {
 public:
  explicit Permutation(const KernelContext& context) : perm_(context.Ints("perm")) {}

  StridedView operator()(const KernelCall& call) const {
    const Shape shape = call.Input(0).shape(), strides = shape.Strides();
    const int rank = shape.size();
    Require(perm_.empty() || perm_.size() == rank, "perm ", perm_, kNotPermutation, shape);
    StridedView view;
    Shape seen = Shape::Filled(rank, 0);
    for (int i = 0; i < rank; ++i) {
      const int64_t given = perm_.empty() ? rank - 1 - i : perm_[i];
      const auto axis = static_cast<int>(given);
      Require(given >= 0 && given < rank && !seen[axis], "perm ", perm_, kNotPermutation, shape);
      seen[axis] = 1;
      view.shape.push_back(shape[axis]);
      view.strides.push_back(strides[axis]);
    }
    return view;
  }

 private:
  static constexpr const char* kNotPermutation = " is not a permutation of the axes of ";
  Shape perm_;
};

// Returns an index into an axis, counted from the front. A negative one counts from the back.
inline int64_t NormalizeIndex(int64_t index, int64_t length) {
  if (index < -length || index >= length)
    Fail("index ", index, " is out of range for a dimension of ", length);
  return index < 0 ? index + length : index;
}

}  // namespace onnx_light::core::runtime
