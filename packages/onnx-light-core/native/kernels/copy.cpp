#include "copy.h"

#include <algorithm>

namespace onnx_light::kernels {
namespace {

template <class T>
void CopyRow(const T* from, int64_t from_step, T* to, int64_t to_step, int64_t count) {
  if (from_step == 1 && to_step == 1 && count > 8) {
    std::memcpy(to, from, count * sizeof(T));
  } else if (from_step == 0 && to_step == 1) {
    std::fill_n(to, count, *from);
  } else {
    for (int64_t i = 0; i < count; ++i) to[i * to_step] = from[i * from_step];
  }
}

}  // namespace

void Copy(KernelCall& call, Shape shape, const Region& from, const Region& to) {
  const int64_t size = shape.Product();
  if (size == 0) return;
  Require(from.tensor.dtype() == to.tensor.dtype(), "the inputs have different element types");
  Shape strides[2] = {from.strides, to.strides};
  Coalesce(shape, strides, 2);
  // Rows of a few bytes, such as the colours of a pixel, cost more to start than to copy.
  const int last = shape.size() - 1;
  if (last > 0 && shape[last] * static_cast<int64_t>(to.tensor.element_size()) <= 4 &&
      shape[last - 1] >= 64) {
    for (Shape* axes : {&shape, &strides[0], &strides[1]}) std::swap((*axes)[last - 1], (*axes)[last]);
  }
  WithElementOfSize(to.tensor.element_size(), [&](auto element) {
    using T = decltype(element);
    const T* source = static_cast<const T*>(from.tensor.data()) + from.offset;
    T* target = static_cast<T*>(to.tensor.data()) + to.offset;
    const int64_t from_step = strides[0].back(), to_step = strides[1].back();
    call.ParallelRanges(size, kCopyGrain / sizeof(T), [&](int64_t begin, int64_t end) {
      ForEachRun<2>(shape, strides, begin, end, [&](const int64_t* at, int64_t, int64_t count) {
        CopyRow(source + at[0], from_step, target + at[1], to_step, count);
      });
    });
  });
}

void Fill(KernelCall& call, const Tensor& tensor, const void* value) {
  WithElementOfSize(tensor.element_size(), [&](auto element) {
    std::memcpy(&element, value, sizeof element);
    auto* data = static_cast<decltype(element)*>(tensor.data());
    call.ParallelRanges(tensor.size(), kCopyGrain / sizeof element,
                        [&](int64_t begin, int64_t end) { std::fill(data + begin, data + end, element); });
  });
}

}  // namespace onnx_light::kernels
