// A function that a product applies to its results while they are still in the cache.
#pragma once

#include <cstdint>

namespace onnx_light_cpu {

// Computes y[i] = f(x[i]) for a function f of up to two parameters. `y` may be `x`.
using UnaryLoop = void (*)(const float* x, float* y, int64_t count, float alpha, float beta);

struct Activation {
  // A tile computes the first three kinds in its registers. kClip's bounds are alpha and beta.
  enum Kind { kIdentity, kRelu, kClip, kOther };

  Kind kind = kIdentity;
  UnaryLoop loop = nullptr;
  float alpha = 0, beta = 0;

  // This is always inlined, so the per-target files may call it too.
  [[gnu::always_inline]] void Apply(const float* x, float* y, int64_t count) const {
    if (kind != kIdentity) {
      loop(x, y, count, alpha, beta);
    } else if (x != y) {
      __builtin_memcpy(y, x, count * sizeof(float));
    }
  }
};

}  // namespace onnx_light_cpu
