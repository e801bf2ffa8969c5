// What the products with weights narrower than float share. Their panels are always whole.
#pragma once

#include "gemm/gemm_tile.simd.h"
#include "simd/sizes.h"

namespace onnx_light_cpu::OL_TARGET {

// Multiplies many rows of one segment by a float copy of the panel, which is made once for all of them.
// expand(start, depth, to) writes those rows of the copy, and may go on to the next multiple of 16 rows.
template <class Expand>
OL_INLINE void MultiplyExpanded(const PanelProduct& whole, const Expand& expand) {
  constexpr int64_t kFloats = 16384;  // the copy is on the stack, so it is made in pieces
  constexpr int64_t kMostDepth = kFloats / kPanelWidth;
  alignas(64) float floats[kFloats];
  const int64_t pieces = whole.depth > 0 ? CeilDiv(whole.depth, kMostDepth) : 1;
  const int64_t length = RoundUp(CeilDiv(whole.depth, pieces), 16);
  for (int64_t start = 0, piece = 0; piece < pieces; ++piece, start += length) {
    const int64_t offset = *whole.segment_offsets + start;
    PanelProduct p = whole;
    p.segment_offsets = &offset;
    p.depth = Least(length, whole.depth - start);
    p.b = floats;
    p.b_step = kPanelWidth;
    p.storage = Storage::kFloat32;
    p.upcoming_bytes /= pieces;
    if (p.upcoming) p.upcoming += piece * p.upcoming_bytes / 4;
    if (piece > 0) {
      p.accumulate = true;
      p.bias = p.addend = nullptr;
    }
    if (piece + 1 < pieces) p.activation.kind = Activation::kIdentity;
    expand(start, p.depth, floats);
    kGemm.multiply(p);
  }
}

}  // namespace onnx_light_cpu::OL_TARGET
