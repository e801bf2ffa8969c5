#include "kernels/ml/bulk_forest.simd.h"

#include <onnx_light_cpu/simd/vec.h>

namespace onnx_light_cpu::OL_TARGET {
namespace {

typedef uint8_t Bytes __attribute__((vector_size(4 * kLanes), may_alias));
typedef int8_t SignedBytes __attribute__((vector_size(4 * kLanes)));
constexpr int kVectors = sizeof(Slot) / sizeof(Bytes);

OL_INLINE Bytes* VectorsOf(Slot& slot) { return reinterpret_cast<Bytes*>(slot.rows); }

template <bool kIsTwig>
OL_INLINE void EvaluateBranch(const BulkBranch& branch, Slot* slots) {
  const auto offset = (Bytes)(UVec{} + branch.offset);
  const auto limit = (SignedBytes)(UVec{} + branch.limit);
  const Bytes *bins = VectorsOf(slots[branch.bins]), *inside = VectorsOf(slots[branch.inside]),
              *outside = VectorsOf(slots[branch.outside]);
  Bytes* result = VectorsOf(slots[branch.result]);
  const Bytes first_leaf = inside[0];
  OL_UNROLL for (int i = 0; i < kVectors; ++i) {
    const SignedBytes is_outside = (SignedBytes)(bins[i] + offset) > limit;  // True is -1.
    if (kIsTwig) {
      result[i] = first_leaf - (Bytes)is_outside;
    } else {
      result[i] = is_outside ? outside[i] : inside[i];
    }
  }
}

void Evaluate(const BulkBranch* branches, int64_t twigs, int64_t count, Slot* slots) {
  for (int64_t i = 0; i < twigs; ++i) EvaluateBranch<true>(branches[i], slots);
  for (int64_t i = twigs; i < count; ++i) EvaluateBranch<false>(branches[i], slots);
}

}  // namespace

extern const BulkTreesTable kBulkTrees = {Evaluate};

}  // namespace onnx_light_cpu::OL_TARGET
