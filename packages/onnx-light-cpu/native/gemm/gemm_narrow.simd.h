// What the products with weights narrower than float share. Their panels are always whole.
#pragma once

#include "gemm/gemm_tile.simd.h"

namespace onnx_light_cpu::OL_TARGET {

constexpr int kPanelWidth = kPanelVectors * kLanes;

// For a loop that streams through memory and reads kBytes at `here`: asks for those that it needs soon.
template <int kBytes>
OL_INLINE void ReadAhead(const void* here) {
  const uintptr_t soon = reinterpret_cast<uintptr_t>(here) + 2048;
  OL_UNROLL for (int i = 0; i < kBytes; i += 64) __builtin_prefetch(reinterpret_cast<const void*>(soon + i));
}

// For many rows, of one segment: expand(start, depth, to) writes those rows of the panel as floats, once for
// all rows of A. It may write on to the next multiple of 16 rows.
template <class Expand>
OL_INLINE void MultiplyExpanded(const PanelProduct& whole, const Expand& expand) {
  constexpr int64_t kFloats = 16384, kMostDepth = kFloats / kPanelWidth;
  alignas(64) float floats[kFloats];
  const int64_t pieces = whole.depth > 0 ? (whole.depth + kMostDepth - 1) / kMostDepth : 1;
  const int64_t length = ((whole.depth + pieces - 1) / pieces + 15) / 16 * 16;
  for (int64_t start = 0, piece = 0; piece < pieces; ++piece, start += length) {
    const int64_t offset = *whole.segment_offsets + start;
    PanelProduct p = whole;
    p.segment_offsets = &offset;
    p.depth = Least(length, whole.depth - start);
    p.b = floats, p.b_step = kPanelWidth, p.storage = Storage::kFloat32;
    p.upcoming_bytes /= pieces;
    if (p.upcoming) p.upcoming += piece * p.upcoming_bytes / 4;
    if (piece > 0) p.accumulate = true, p.bias = p.addend = nullptr;
    if (piece + 1 < pieces) p.activation.kind = Activation::kIdentity;
    expand(start, p.depth, floats);
    kGemm.multiply(p);
  }
}

}  // namespace onnx_light_cpu::OL_TARGET
