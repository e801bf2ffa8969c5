#include "gemm/lent_api.h"

#include "gemm/product.h"

namespace onnx_light_cpu {
namespace {

// No exception may cross to another library.
template <class Action>
int Guarded(OlCall* raw, const Action& action) {
  try {
    KernelCall call(raw);
    action(call);
    return OL_OK;
  } catch (const std::exception& error) {
    onnx_light::core::runtime::Api().set_error(error.what());
    return OL_FAILED;
  }
}

int PackMatrix(OlCall* raw, const float* b, int64_t depth, int64_t columns, int64_t row_step,
               int64_t column_step, float* packed) {
  return Guarded(raw, [&](KernelCall& call) {
    Panels::Over(packed, depth, columns).Fill(call, b, row_step, column_step);
  });
}

int MultiplyByPacked(OlCall* raw, const float* a, int64_t rows, const float* packed, int64_t depth,
                     int64_t columns, const float* bias, float* c) {
  return Guarded(raw, [&](KernelCall& call) {
    Product product{{a, depth}, Panels::Over(const_cast<float*>(packed), depth, columns), c, columns};
    product.bias = bias;
    Multiply(call, &product, 1, Blocking(), rows);
  });
}

}  // namespace

const OlCpuApi& LentApi() {
  static const OlCpuApi api{sizeof(OlCpuApi), static_cast<int32_t>(ActiveLevel()),
                            static_cast<int32_t>(Gemm().lanes), PackMatrix, MultiplyByPacked};
  return api;
}

}  // namespace onnx_light_cpu
