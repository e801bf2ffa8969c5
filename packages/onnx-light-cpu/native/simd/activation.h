// A function that a product applies to its results while they are still in the cache.
#pragma once

#include <cstdint>

namespace onnx_light_cpu {

// Computes y[i] = f(x[i]) for a function f of up to two parameters. `y` may be `x`.
using UnaryLoop = void (*)(const float* x, float* y, int64_t count, float alpha, float beta);
// A step is 1, or 0 for an operand that repeats one value. The steps are not all 0 unless `count` is 1.
using BinaryLoop = void (*)(const float* a, int a_step, const float* b, int b_step, float* y, int64_t count);

struct Activation {
  // A tile computes the first four kinds in its registers. kClip's bounds are alpha and beta.
  enum Kind { kIdentity, kRelu, kClip, kPRelu, kOther };

  Kind kind = kIdentity;
  UnaryLoop loop = nullptr;
  float alpha = 0, beta = 0;
  // kPRelu has a loop of its own, and a slope for each column. Only ApplyToRows can compute it.
  BinaryLoop prelu = nullptr;
  const float* slopes = nullptr;

  // These are always inlined, so the per-target files may call them too.
  [[gnu::always_inline]] Activation FromColumn(int64_t column) const {
    Activation shifted = *this;
    if (slopes) shifted.slopes += column;
    return shifted;
  }

  // Works in place on rows of results that are `step` apart, and may also change what lies between them.
  [[gnu::always_inline]] void ApplyToRows(float* y, int64_t rows, int64_t columns, int64_t step) const {
    if (kind != kPRelu) return Apply(y, y, rows * step);
    for (int64_t r = 0; r < rows; ++r, y += step) prelu(y, 1, slopes, 1, y, columns);
  }

  [[gnu::always_inline]] void Apply(const float* x, float* y, int64_t count) const {
    if (kind != kIdentity) {
      loop(x, y, count, alpha, beta);
    } else if (x != y) {
      __builtin_memcpy(y, x, count * sizeof(float));
    }
  }
};

}  // namespace onnx_light_cpu
