// The right-hand sides of 8-bit products, packed for this processor's tile.
#pragma once

#include "gemm/int8/int8.simd.h"
#include "gemm/threading.h"

namespace onnx_light_cpu {

const Int8Method& ActiveInt8Method();

// Weights count as signed: the top bit of an unsigned one is flipped, and its zero point moves by 128.
inline uint8_t WeightFlip(DataType dtype) { return dtype == kUint8 ? 0x80 : 0; }

// `count` dense matrices of depth x columns, or of their transposes. Transposed ones may be filters, whose
// depth is by channel and then by tap; packing turns that round.
struct Int8Source {
  const uint8_t* data = nullptr;
  uint8_t flip = 0;
  int64_t count = 0, depth = 0, columns = 0;
  bool transposed = false;
  int64_t taps = 1;
};

struct Int8Weights {
  int64_t depth = 0, columns = 0, panels_each = 0;
  const int8_t* memory = nullptr;  // It holds the panels, by matrix.
  const int32_t* sums = nullptr;   // of each column of each matrix
  // A panel has the bounds of its chunks, then its weights, and then their sums.
  int64_t panel_bytes = 0, weights_offset = 0, half_sums_offset = 0;

  Int8Panel Panel(int64_t matrix, int64_t panel) const {
    const int8_t* start = memory + (matrix * panels_each + panel) * panel_bytes;
    return {start + weights_offset, reinterpret_cast<const Int8Chunk*>(start),
            reinterpret_cast<const int16_t*>(start + half_sums_offset)};
  }

  // Packs into memory that lasts as long as the kernel if `keep`, and else as long as the call.
  static Int8Weights Pack(KernelCall& call, const Int8Source& source, bool keep);
};

}  // namespace onnx_light_cpu
