// What a slot holds: a reference-counted tensor, or an object that only its maker understands.
#pragma once

#include <onnx_core/runtime/memory/shape.h>

#include <atomic>
#include <memory>
#include <utility>

#include "memory.h"

namespace onnx_light::internal {

using core::runtime::Shape;

constexpr int32_t kDtypeCount = 64;  // Every ONNX element type has a number below this.

// A value's shape, and its data if that is small, follow it in the same allocation.
struct Value : OlTensor {
  mutable std::atomic<int> references{1};
  const Value* base = nullptr;       // In a view, this is the value that has the memory.
  std::shared_ptr<BufferPool> pool;  // It is set if `block` came from it.
  Block block;
  void* foreign = nullptr;  // It is set if the memory or object is somebody else's.
  void (*release_foreign)(void*) = nullptr;
  bool state = false;                     // See OlApi.input_is_state.
  int grown_axis = -1;                    // It is set in a buffer that state grows into.
  mutable std::atomic<int64_t> grown{0};  // This much of that axis is taken.

  bool opaque() const { return dtype == 0; }
  const Value& root() const { return base ? *base : *this; }
  // Returns whether the holder of this reference is the only one who can reach the memory.
  bool exclusive() const { return references == 1 && root().references == 1 && !root().foreign; }
  size_t bytes() const;
};

void Release(const Value* value);

inline const Value* Retain(const Value* value) {
  value->references.fetch_add(1, std::memory_order_relaxed);
  return value;
}

// Owns one reference.
class ValueRef {
 public:
  ValueRef() = default;
  explicit ValueRef(const Value* adopted) : value_(adopted) {}
  ValueRef(const ValueRef& other) : value_(other.value_ ? Retain(other.value_) : nullptr) {}
  ValueRef(ValueRef&& other) noexcept : value_(other.Detach()) {}
  ValueRef& operator=(ValueRef other) noexcept {
    std::swap(value_, other.value_);
    return *this;
  }
  ~ValueRef() {
    if (value_) Release(value_);
  }
  const Value* Detach() { return std::exchange(value_, nullptr); }
  const Value* get() const { return value_; }
  const Value* operator->() const { return value_; }
  const Value& operator*() const { return *value_; }
  explicit operator bool() const { return value_ != nullptr; }

 private:
  const Value* value_ = nullptr;
};

size_t ElementSize(int32_t dtype);

// Returns a dense, uninitialised tensor.
ValueRef NewTensor(const std::shared_ptr<BufferPool>& pool, int32_t dtype, int rank, const int64_t* shape);
// Wraps dense memory that `foreign` keeps alive or, with dtype 0, the opaque object `foreign` itself.
// It takes `foreign` over only if it returns.
ValueRef NewForeign(int32_t dtype, int rank, const int64_t* shape, void* data, void* foreign,
                    void (*release)(void*));
// Throws unless the view stays inside `base`, which must be dense. `strides` may be null.
ValueRef NewView(const Value& base, int32_t dtype, int rank, const int64_t* shape, const int64_t* strides,
                 int64_t offset);
ValueRef DenseCopy(const std::shared_ptr<BufferPool>& pool, const Value& source);
// Returns the same tensor, marked as state.
ValueRef AsState(const Value& tensor);
// Returns a view of a state's first entries along an axis.
ValueRef Shortened(const Value& state, int axis, int64_t length);
// See OlApi.output_grown.
ValueRef Grow(const std::shared_ptr<BufferPool>& pool, const Value& state, int axis, int64_t extra);

}  // namespace onnx_light::internal
