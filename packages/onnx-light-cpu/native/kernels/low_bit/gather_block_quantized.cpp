// GatherBlockQuantized, the embedding table of a quantized model.
#include <algorithm>

#include "gemm/threading.h"
#include "kernels/low_bit/codes.h"
#include "simd/arrays.h"

namespace onnx_light_cpu {
namespace {

// The runtime holds a tensor of these two types with a byte for each element.
constexpr DataType kUint4 = static_cast<DataType>(21), kInt4 = static_cast<DataType>(22);

// Indices choose rows of a matrix whose blocks lie along the rows. A uint8 matrix is packed.
struct GatherBlockQuantized : KernelBase {
  explicit GatherBlockQuantized(const KernelContext& context)
      : KernelBase(context),
        dtype(context.input_dtype(0)),
        bits(context.Int("bits", 4)),
        block(context.Int("block_size", 128)) {
    const int64_t gathered = context.Int("gather_axis", 0), quantized = context.Int("quantize_axis", 1);
    DeclineUnless(context.input_rank(0) == 2 && (gathered == 0 || gathered == -2) &&
                      (quantized == 1 || quantized == -1),
                  "it takes rows of a matrix that is quantized along them");
    DeclineUnless((bits == 4 || bits == 8) && block > 0 && block <= 1 << 30,
                  "it takes blocks of 4 or 8 bits");
    DeclineUnless(context.input_dtype(1) == kInt64 || context.input_dtype(1) == kInt32,
                  "the indices are not int32 or int64");
    height = context.input_dim(0, 0);
    bytes = context.input_dim(0, 1);
    if (dtype != kUint8) bits = 8;
    blocks = CeilDiv(bytes * 8 / bits, block);
    zero_bytes = CeilDiv(blocks * bits, 8);
    const auto is_table = [&](size_t input, DataType type, int64_t width) {
      return ConstantSize(context, input, type) > 0 && context.input_rank(input) == 2 &&
             context.input_dim(input, 0) == height && context.input_dim(input, 1) == width;
    };
    DeclineUnless(is_table(0, dtype, bytes) &&
                      (is_table(2, kFloat, blocks) || is_table(2, kFloat16, blocks)) &&
                      (!context.has_input(3) || is_table(3, dtype, zero_bytes)),
                  "it takes a constant table with a scale for each block");
  }

  void Run(KernelCall& call) const override {
    const Tensor data = call.Input(0), indices = call.Input(1), scales = call.Input(2), zeros = call.Input(3);
    const int64_t width = bytes * 8 / bits;
    const bool half = scales.dtype() == kFloat16;
    Shape shape = indices.shape();
    shape.push_back(width);
    const Tensor y = call.Output(0, scales.dtype(), shape);
    float* wide = half ? call.Scratch<float>(y.size()) : y.AsFloat();
    call.ParallelRanges(indices.size(), GrainFor(width), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        int64_t row = indices.dtype() == kInt64 ? indices.AsInt64()[i] : indices.As<int32_t>()[i];
        Require(row >= -height && row < height, "indices must be from ", -height, " to ", height - 1,
                ", got ", row);
        if (row < 0) row += height;
        float* to = wide + i * width;
        const uint8_t* from = BytesOf(data) + row * bytes;
        if (dtype != kUint8) {
          for (int64_t j = 0; j < width; ++j) to[j] = FourBitValue(from[j]);
        } else if (bits == 8) {
          std::copy_n(from, width, to);
        } else {
          for (int64_t j = 0; j < bytes; ++j) {
            to[2 * j] = from[j] & 15;
            to[2 * j + 1] = from[j] >> 4;
          }
        }
        for (int64_t b = 0; b < blocks; ++b) {
          const float zero = ZeroPoint(zeros ? BytesOf(zeros) + row * zero_bytes : nullptr, b);
          float scale = half ? 0 : scales.AsFloat()[row * blocks + b];
          if (half) Arrays().widen(static_cast<uint16_t*>(scales.data()) + row * blocks + b, &scale, 1);
          for (int64_t j = b * block, last = std::min(width, j + block); j < last; ++j)
            to[j] = (to[j] - zero) * scale;
        }
      }
    });
    if (half) Arrays().narrow(wide, static_cast<uint16_t*>(y.data()), y.size());
  }

  static const uint8_t* BytesOf(const Tensor& tensor) { return static_cast<const uint8_t*>(tensor.data()); }

  int FourBitValue(uint8_t byte) const { return dtype == kInt4 ? ((byte & 15) ^ 8) - 8 : byte & 15; }

  // `row` is null if the table has no zero points.
  int ZeroPoint(const uint8_t* row, int64_t index) const {
    if (dtype != kUint8) return row ? FourBitValue(row[index]) : 0;
    return row ? CodeAt(row, index, bits) : 1 << (bits - 1);
  }

  DataType dtype;
  int64_t bits, block, height, bytes, blocks, zero_bytes;
};

}  // namespace

void AddGatherBlockQuantized(KernelList& list) {
  list.Add<GatherBlockQuantized>("GatherBlockQuantized")
      .Domain("com.microsoft")
      .Dtypes({kUint8, kUint4, kInt4});
}

}  // namespace onnx_light_cpu
