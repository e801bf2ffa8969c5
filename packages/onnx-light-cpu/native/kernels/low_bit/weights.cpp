#include "kernels/low_bit/weights.h"

#include <algorithm>

namespace onnx_light_cpu {

LowBitFormat::LowBitFormat(int64_t depth_, int64_t block_, int64_t bits_)
    : depth(depth_), block(block_), bits(bits_) {
  DeclineUnless(bits == 4 || bits == 8, "it takes weights of 4 or 8 bits");
  DeclineUnless(block >= 16 && block <= 1 << 30 && (block & (block - 1)) == 0,
                "block_size is not a power of two from 16 on");
  DeclineUnless(depth > 0 && depth <= 1 << 30, "K is out of range");
}

void LowBitWeights::Pack(KernelCall& call, const LowBitSource& source) {
  const GemmTable& gemm = Gemm();
  const int64_t width = gemm.panel_columns, words = format_.words(), blocks = format_.blocks();
  const int bits = static_cast<int>(format_.bits);
  float* packed = call.Keep<float>(panels() * width * words);
  const bool halves = call.Remember([&] { return LowBit().fit_halves(source.scales, columns_ * blocks); });
  float* scales = halves ? nullptr : call.Keep<float>(panels() * width * blocks);
  uint16_t* half_scales = halves ? call.Keep<uint16_t>(panels() * width * blocks) : nullptr;
  float* float_zero_points = source.float_zero_points ? call.Keep<float>(panels() * width * blocks) : nullptr;
  uint8_t* byte_zero_points = source.zero_points ? call.Keep<uint8_t>(panels() * width * blocks) : nullptr;
  first_.words = reinterpret_cast<uint32_t*>(packed);
  first_.scales = scales;
  first_.half_scales = half_scales;
  first_.zero_points = byte_zero_points;
  first_.float_zero_points = float_zero_points;
  first_.table = source.table;
  first_.bits = bits;
  first_.block_shift = __builtin_ctzll(format_.block);
  if (call.Restoring()) return;

  float* copies = call.Scratch<float>(call.threads() * width * words);
  const int64_t run = CeilDiv(kElementsPerTask, width * words);
  call.ParallelFor(CeilDiv(panels(), run), [&](int64_t task, int thread) {
    for (int64_t column = task * run * width; column < std::min(columns_, (task + 1) * run * width);
         column += width) {
      const int count = static_cast<int>(std::min(width, columns_ - column));
      float* copy = copies + thread * width * words;  // Words move as floats do.
      auto* bytes = reinterpret_cast<uint8_t*>(copy);
      const int64_t stored = source.column_bytes, padded = 4 * words;
      for (int j = 0; j < count; ++j) {
        std::memcpy(bytes + j * padded, source.codes + (column + j) * stored, stored);
        std::memset(bytes + j * padded + stored, 0, padded - stored);
      }
      if (source.table) {
        for (int64_t i = 0, end = count * padded; i < end; ++i) bytes[i] = bytes[i] << 4 | bytes[i] >> 4;
      }
      if (bits == 4) LowBit().interleave(copy, count * words);
      gemm.pack(copy, 1, words, words, count, packed + column * words, width);
      const int64_t at = column * blocks;
      gemm.pack(source.scales + at, 1, blocks, blocks, count, halves ? copy : scales + at, width);
      if (halves) LowBit().to_halves(copy, blocks * width, half_scales + at);
      if (float_zero_points)
        gemm.pack(source.float_zero_points + at, 1, blocks, blocks, count, float_zero_points + at, width);
      for (int j = 0; byte_zero_points && j < count; ++j) {
        const uint8_t* from = source.zero_points + (column + j) * format_.zero_point_bytes();
        for (int64_t i = 0; i < blocks; ++i) byte_zero_points[at + i * width + j] = CodeAt(from, i, bits);
      }
    }
  });
}

LowBitPanel LowBitWeights::PanelFrom(int64_t column) const {
  LowBitPanel panel = first_;
  const int64_t blocks = (format_.depth + format_.block - 1) >> panel.block_shift, at = column * blocks;
  panel.words += (at << panel.block_shift) * panel.bits / 32;
  if (panel.scales) panel.scales += at;
  if (panel.half_scales) panel.half_scales += at;
  if (panel.zero_points) panel.zero_points += at;
  if (panel.float_zero_points) panel.float_zero_points += at;
  return panel;
}

void LowBitWeights::Multiply(const PanelProduct& whole, int64_t first_panel, int64_t last_panel,
                             const QuantizedGroup* quantized, uint32_t* scratch) const {
  const int64_t width = Gemm().panel_columns;
  PanelProduct p = whole;
  for (int64_t column = first_panel * width; column < last_panel * width; column += width) {
    p.columns = static_cast<int>(std::min(width, columns_ - column));
    p.c = whole.c + column;
    if (p.bias) p.bias = whole.bias + column;
    if (p.addend) p.addend = whole.addend + column;
    if (quantized) {
      LowBit().multiply_quantized(p, quantized, PanelFrom(column), scratch);
    } else {
      LowBit().multiply_floats(p, PanelFrom(column));
    }
  }
}

PanelProduct DenseProduct(const float* a, int64_t rows, int64_t depth, const float* bias, float* c,
                          int64_t columns) {
  static constexpr int64_t kNoOffset = 0;
  PanelProduct p{};
  p.rows = rows;
  p.a = a;
  p.a_step = p.depth = depth;
  p.segment_offsets = &kNoOffset;
  p.segments = 1;
  p.c = c;
  p.c_step = p.addend_step = columns;
  p.alpha = 1;
  p.bias = bias;
  return p;
}

}  // namespace onnx_light_cpu
