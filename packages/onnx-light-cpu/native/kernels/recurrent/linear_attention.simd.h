// The inner loops of the layers of linear-attention models.
#pragma once

#include <onnx_light_cpu/simd/target.h>

namespace onnx_light_cpu {

// One token's visit to the state of one head, which has a row for each feature of the keys.
struct StateUpdate {
  const float* from;
  float* to;  // It may be `from`.
  int64_t key_size, value_size;
  const float *key, *value;
  const float* decays;  // These are factors, one for each row.
  const float* rate;    // This is the delta rule's beta, or null if the state only adds the value.
  // Neighbouring queries read the new state, and write neighbouring results.
  const float* queries;
  int64_t query_count;
  float scale;
  float* y;
};

struct LinearAttentionTable {
  void (*update)(const StateUpdate& update);
  // Sets y[i] to the bias plus the sum of weights[tap] * x[i + tap * dilation].
  void (*convolve)(const float* x, const float* weights, int64_t taps, int64_t dilation, float bias, float* y,
                   int64_t count);
};

OL_SIMD_TABLE(LinearAttentionTable, LinearAttentionLoops)

}  // namespace onnx_light_cpu
