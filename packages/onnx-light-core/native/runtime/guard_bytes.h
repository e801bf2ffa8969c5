// For `onnx-light check`: outputs with guard bytes on both sides, which show where a kernel wrote too far.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstring>

#include "value.h"

namespace onnx_light::internal {

inline std::atomic<bool> guards_outputs{false};

constexpr size_t kGuardBytes = 4096;
constexpr char kGuardByte = '\x5A';

// Returns an uninitialised tensor that is a view of the middle of a longer one.
inline ValueRef NewGuardedTensor(const std::shared_ptr<BufferPool>& pool, int32_t dtype, int rank,
                                 const int64_t* shape) {
  const ValueRef plain = NewTensor(pool, dtype, rank, shape);  // It checks the type and the shape.
  const auto margin = static_cast<int64_t>(kGuardBytes / ElementSize(dtype));
  const int64_t length = plain->size + 2 * margin;
  const ValueRef whole = NewTensor(pool, dtype, 1, &length);
  std::memset(whole->data, kGuardByte, whole->bytes());
  return NewView(*whole, dtype, rank, shape, nullptr, margin);
}

// Takes such a tensor. Returns where it has been overrun, or null.
inline const char* Overrun(const Value& tensor) {
  const auto is_intact = [](const char* guard) {
    return std::all_of(guard, guard + kGuardBytes, [](char byte) { return byte == kGuardByte; });
  };
  const auto* data = static_cast<const char*>(tensor.data);
  if (!is_intact(data + tensor.bytes())) return "past the end";
  return is_intact(data - kGuardBytes) ? nullptr : "before the start";
}

}  // namespace onnx_light::internal
