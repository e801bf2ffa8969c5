/* What the CPU plugin lends to other plugins. The struct starts with its size and only grows at the end. */
#ifndef ONNX_LIGHT_CPU_API_H_
#define ONNX_LIGHT_CPU_API_H_

#include <onnx_light/abi.h>

#define OL_CPU_API_CAPSULE "onnx_light_cpu._cpu.api"

/* The functions that return an int give OL_OK, or OL_FAILED with a message in OlApi.last_error. */
typedef struct OlCpuApi {
  size_t struct_size;
  int32_t simd_level; /* a SimdLevel */
  /* The columns of a packed matrix are filled up to a multiple of this. */
  int32_t column_multiple;
  /* Packs the matrix whose element (k, j) is b[k * row_step + j * column_step]. */
  int (*pack)(OlCall* call, const float* b, int64_t depth, int64_t columns, int64_t row_step,
              int64_t column_step, float* packed);
  /* Computes c = a * b + bias on the call's threads. `a` and `c` are dense, and `bias` may be NULL. */
  int (*multiply)(OlCall* call, const float* a, int64_t rows, const float* packed, int64_t depth,
                  int64_t columns, const float* bias, float* c);
} OlCpuApi;

#endif /* ONNX_LIGHT_CPU_API_H_ */
