#include "value.h"

#include <onnx_light/strided.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <new>

namespace onnx_light::internal {
namespace {

using core::runtime::CheckedProduct;
using core::runtime::Require;

constexpr size_t kInlineBytes = 512;                 // Up to here, malloc's per-thread cache beats the pool.
constexpr int64_t kMostElements = int64_t{1} << 56;  // Sizes in bytes then fit in 64 bits.
constexpr int64_t kLeastSpareLength = 64;  // A state's buffer has room for this many more positions.

int64_t CountElements(int rank, const int64_t* shape) {
  Require(rank >= 0 && rank <= 2 * OL_MAX_RANK, "a tensor cannot have rank ", rank);
  // Zeros are passed over so that products of any of the dimensions, in bytes, are known to fit.
  int64_t product = 1;
  bool empty = false;
  for (int i = 0; i < rank; ++i) {
    Require(shape[i] >= 0, "dimension ", i, " would be negative: ", shape[i]);
    empty |= shape[i] == 0;
    if (shape[i] != 0) product = CheckedProduct(product, shape[i]);
  }
  Require(product < kMostElements, "a tensor of ", product, " elements is too large");
  return empty ? 0 : product;
}

Value* NewHeader(int32_t dtype, int rank, const int64_t* shape, int64_t size, const int64_t* strides,
                 size_t inline_bytes) {
  const size_t dimension_bytes = (strides ? 2 : 1) * rank * sizeof(int64_t);
  const size_t header = RoundUp(sizeof(Value) + dimension_bytes, 16);
  char* memory = static_cast<char*>(std::malloc(header + inline_bytes));
  if (!memory) throw std::bad_alloc();
  Value* value = new (memory) Value;
  auto* dims = reinterpret_cast<int64_t*>(value + 1);
  std::copy(shape, shape + rank, dims);
  if (strides) std::copy(strides, strides + rank, dims + rank);
  static_cast<OlTensor&>(*value) = {
      sizeof(OlTensor), dtype, rank, size, dims, strides ? dims + rank : nullptr, memory + header};
  return value;
}

Shape ShapeOf(const Value& value) { return Shape(value.shape, value.shape + value.rank); }

Shape StridesOf(const Value& value) {
  return value.strides ? Shape(value.strides, value.strides + value.rank) : ShapeOf(value).Strides();
}

// Returns another header over the memory of `base`. It has strides only if they are not the dense ones.
Value* Share(const Value& base, int32_t dtype, int rank, const int64_t* shape, const int64_t* strides) {
  const int64_t size = CountElements(rank, shape);
  bool dense = true;
  int64_t expected = 1;
  for (int i = rank - 1; strides && size > 0 && i >= 0; --i) {
    if (shape[i] != 1 && strides[i] != expected) dense = false;
    expected *= shape[i];
  }
  Value* view = NewHeader(dtype, rank, shape, size, dense ? nullptr : strides, 0);
  view->data = base.data;
  view->base = Retain(&base.root());
  return view;
}

void CopyElements(const Value& source, void* target, const Shape& target_strides) {
  if (source.size == 0) return;
  const auto element = static_cast<int64_t>(ElementSize(source.dtype));
  Shape shape = ShapeOf(source), strides[2] = {StridesOf(source), target_strides};
  core::runtime::Coalesce(shape, strides, 2);
  const int64_t from_step = strides[0].back(), to_step = strides[1].back();
  const int64_t run = from_step == 1 && to_step == 1 ? shape.back() : 1;
  core::runtime::ForEachRow<2>(shape, strides, 0, source.size / shape.back(), [&](const int64_t* at) {
    for (int64_t i = 0; i < shape.back(); i += run) {
      std::memcpy(static_cast<char*>(target) + (at[1] + i * to_step) * element,
                  static_cast<const char*>(source.data) + (at[0] + i * from_step) * element, run * element);
    }
  });
}

}  // namespace

size_t ElementSize(int32_t dtype) {
  static constexpr uint8_t kSizes[] = {0, 4, 1, 1, 2, 2, 4, 8, 0, 1, 2, 8, 4, 8, 8, 16, 2};
  if (dtype < 0 || dtype >= kDtypeCount) return 0;
  return dtype < static_cast<int32_t>(sizeof kSizes) ? kSizes[dtype] : 1;  // Later types fit a byte.
}

size_t Value::bytes() const { return static_cast<size_t>(size) * ElementSize(dtype); }

void Release(const Value* value) {
  if (value->references.fetch_sub(1, std::memory_order_acq_rel) != 1) return;
  if (value->base) Release(value->base);
  if (value->pool) value->pool->Give(value->block);
  if (value->foreign) value->release_foreign(value->foreign);
  value->~Value();
  std::free(const_cast<Value*>(value));
}

ValueRef NewTensor(const std::shared_ptr<BufferPool>& pool, int32_t dtype, int rank, const int64_t* shape) {
  Require(ElementSize(dtype) != 0, "ONNX element type ", dtype, " has no native form");
  const int64_t size = CountElements(rank, shape);
  const size_t bytes = static_cast<size_t>(size) * ElementSize(dtype);
  Value* value = NewHeader(dtype, rank, shape, size, nullptr, bytes <= kInlineBytes ? bytes : 0);
  ValueRef result(value);
  if (bytes > kInlineBytes) {
    value->block = pool->Take(bytes);
    value->pool = pool;
    value->data = value->block.data;
  }
  return result;
}

ValueRef NewForeign(int32_t dtype, int rank, const int64_t* shape, void* data, void* foreign,
                    void (*release)(void*)) {
  Value* value = NewHeader(dtype, rank, shape, CountElements(rank, shape), nullptr, 0);
  value->data = data;
  value->foreign = foreign;
  value->release_foreign = release;
  return ValueRef(value);
}

ValueRef NewView(const Value& base, int32_t dtype, int rank, const int64_t* shape, const int64_t* strides,
                 int64_t offset) {
  Require(!base.opaque() && !base.strides, "only a dense tensor can be viewed");
  const int64_t size = CountElements(rank, shape);
  int64_t room = offset >= 0 && offset <= base.size ? base.size - offset : -1;
  if (!strides || size == 0) {
    room -= size;
  } else {
    --room;
    for (int i = 0; i < rank && room >= 0; ++i) room -= CheckedProduct(shape[i] - 1, strides[i]);
  }
  Require(room >= 0, "a view reaches outside its tensor of ", base.size, " elements");
  Value* view = Share(base, dtype, rank, shape, strides);
  view->data = static_cast<char*>(base.data) + offset * static_cast<int64_t>(ElementSize(dtype));
  return ValueRef(view);
}

ValueRef DenseCopy(const std::shared_ptr<BufferPool>& pool, const Value& source) {
  ValueRef copy = NewTensor(pool, source.dtype, source.rank, source.shape);
  if (source.strides) {
    CopyElements(source, copy->data, ShapeOf(source).Strides());
  } else if (source.size > 0) {
    std::memcpy(copy->data, source.data, source.bytes());
  }
  return copy;
}

ValueRef AsState(const Value& tensor) {
  Value* view = Share(tensor, tensor.dtype, tensor.rank, tensor.shape, tensor.strides);
  view->state = true;
  return ValueRef(view);
}

ValueRef Shortened(const Value& state, int axis, int64_t length) {
  Require(axis >= 0 && axis < state.rank && length >= 0 && length <= state.shape[axis],
          "cannot shorten axis ", axis, " of ", ShapeOf(state), " to ", length);
  Shape shape = ShapeOf(state);
  shape[axis] = length;
  Value* view = Share(state, state.dtype, shape.size(), shape.begin(), StridesOf(state).begin());
  view->state = true;
  return ValueRef(view);
}

ValueRef Grow(const std::shared_ptr<BufferPool>& pool, const Value& state, int axis, int64_t extra) {
  Require(state.state, "only state can grow");
  Require(axis >= 0 && axis < state.rank && extra >= 0 && extra < kMostElements, "cannot grow axis ", axis,
          " of ", ShapeOf(state), " by ", extra);
  Shape shape = ShapeOf(state);
  int64_t length = shape[axis];
  shape[axis] += extra;

  // Whoever moves `grown` on owns the new entries; anyone who grows the same state after that gets a copy.
  ValueRef buffer(Retain(&state.root()));
  bool fits = buffer->grown_axis == axis && buffer->data == state.data && buffer->rank == state.rank;
  for (int i = 0; fits && i < state.rank; ++i) {
    fits = i == axis ? shape[i] <= buffer->shape[i] : shape[i] == buffer->shape[i];
  }
  // If this state is the buffer's only view, nobody can see the entries past its end, which are then free.
  if (const int64_t taken = buffer->grown; state.base && buffer->references == 2) length = taken;
  if (!fits || !buffer->grown.compare_exchange_strong(length, shape[axis])) {
    Shape roomy = shape;
    roomy[axis] += std::max<int64_t>(shape[axis] / 2, kLeastSpareLength);
    buffer = NewTensor(pool, state.dtype, roomy.size(), roomy.begin());
    const_cast<Value&>(*buffer).grown_axis = axis;
    buffer->grown = shape[axis];
    CopyElements(state, buffer->data, roomy.Strides());
  }
  Value* view = Share(*buffer, state.dtype, shape.size(), shape.begin(), StridesOf(*buffer).begin());
  view->state = true;
  return ValueRef(view);
}

}  // namespace onnx_light::internal
