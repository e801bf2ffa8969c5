// Conversions between floats, bytes and 32-bit sums. No multiply is fused with an add, so all targets give
// the same bits.
#include <onnx_light_cpu/simd/vec_math.h>
#include "gemm/int8/int8.simd.h"
#include "simd/int8_vec.h"

namespace onnx_light_cpu::OL_TARGET {
namespace {

OL_INLINE Vec ToFloat(IVec x) { return __builtin_convertvector(x, Vec); }

// This holds a Quantization by value, so that stores of bytes cannot alias it.
struct Quantizer {
  explicit Quantizer(const Quantization& q)
      : scale(Splat(q.scale)),
        low(Splat(q.low)),
        high(Splat(q.high)),
        zero(q.zero_point),
        flip(q.sign_flip) {}

  // Returns kRounder more than the nearest step that is in range.
  OL_INLINE Vec Rounded(Vec steps) const { return Lesser(Greater(steps, low), high) + kRounder; }
  OL_INLINE IVec Encode(Vec steps) const { return (IVec)Rounded(steps) + (zero - (IVec)Splat(kRounder)); }
  OL_INLINE Vec Decode(IVec bytes) const { return ToFloat((bytes ^ flip) - zero) * scale; }

  Vec scale, low, high;
  int32_t zero;
  uint8_t flip;
};

// Stores `count` bytes, of which steps(i, n) gives a vector from i on; only its first n lanes are used.
template <class Steps>
OL_INLINE void EncodeRow(uint8_t* y, int64_t count, const Quantizer& quantizer, const Steps& steps) {
  int64_t i = 0;
  const auto part = [&](int v) OL_LAMBDA { return quantizer.Encode(steps(i + v * kLanes, kLanes)); };
  for (; i + 4 * kLanes <= count; i += 4 * kLanes)
    Write(y + i, Narrow(part(0), part(1), part(2), part(3)) ^ quantizer.flip);
  for (; i < count; i += kLanes) {
    const IVec lanes = quantizer.Encode(steps(i, count - i));
    const Bytes bytes = Narrow(lanes, lanes, lanes, lanes) ^ quantizer.flip;
    if (count - i >= kLanes) {
      __builtin_memcpy(y + i, &bytes, kLanes);
    } else {
      for (int64_t j = 0; j < count - i; ++j) y[i + j] = bytes[j];
    }
  }
}

// `steps(j, count)` gives the results from column j on in steps of result.to, for the row that `sums` points
// to.
template <class Steps>
OL_INLINE void Requantize(const Int8Result& result, const int32_t*& sums, int64_t sums_step, int64_t first,
                          int64_t last, int64_t columns, const Steps& steps) {
  uint8_t* y = static_cast<uint8_t*>(result.y);
  const int64_t step = result.step;
  const Quantizer to(result.to);
  if (const uint8_t* residual = result.residual) {
    const Quantizer from(result.residual_from), total(result.total);
    for (int64_t at = first; at < last; at += step, sums += sums_step) {
      EncodeRow(y + at, columns, total, [&](int64_t j, int64_t count) OL_LAMBDA {
        const Vec own = (to.Rounded(steps(j, count)) - kRounder) * to.scale;
        return (own + from.Decode(WidenUpTo(residual + at + j, count))) / total.scale;
      });
    }
  } else {
    for (int64_t at = first; at < last; at += step, sums += sums_step) EncodeRow(y + at, columns, to, steps);
  }
}

void Finish(const Int8Result& result, const int32_t* sums, int64_t sums_step, int64_t row, int64_t rows,
            int64_t column, int64_t columns) {
  const int64_t step = result.step, first = row * step + column, last = first + rows * step;
  if (result.kind == Int8Result::kSums) {
    for (int64_t at = first; at < last; at += step, sums += sums_step)
      __builtin_memcpy(static_cast<int32_t*>(result.y) + at, sums, columns * sizeof(int32_t));
    return;
  }
  const float *scales = result.scales + column, *bias = result.bias + column;
  const auto scaled = [&](int64_t j, int64_t) OL_LAMBDA {
    return ToFloat(Read<IVec>(sums + j)) * Load(scales + j) + Load(bias + j);
  };
  if (result.kind == Int8Result::kFloats) {
    const float* addend = result.addend;
    for (int64_t at = first; at < last; at += step, sums += sums_step) {
      float* y = static_cast<float*>(result.y) + at;
      for (int64_t j = 0; j < columns; j += kLanes) {
        const Vec value = scaled(j, kLanes);
        StoreUpTo(y + j, addend ? value + LoadUpTo(addend + at + j, columns - j) : value, columns - j);
      }
      if (result.activation.kind != Activation::kIdentity) result.activation.Apply(y, y, columns);
    }
    return;
  }
  if (!result.divides) return Requantize(result, sums, sums_step, first, last, columns, scaled);
  const Vec unit = Splat(result.to.scale);
  Requantize(result, sums, sums_step, first, last, columns,
             [&](int64_t j, int64_t count) OL_LAMBDA { return scaled(j, count) / unit; });
}

void Quantize(const float* x, uint8_t* y, int64_t count, const Quantization& to) {
  const Quantizer quantizer(to);
  EncodeRow(y, count, quantizer,
            [&](int64_t i, int64_t n) OL_LAMBDA { return LoadUpTo(x + i, n) / quantizer.scale; });
}

void Dequantize(const uint8_t* x, float* y, int64_t count, const Quantization& from) {
  const Quantizer quantizer(from);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) Store(y + i, quantizer.Decode(Widen(x + i)));
  if (i < count) StoreFirst(y + i, quantizer.Decode(WidenUpTo(x + i, count - i)), count - i);
}

void ExtendRange(const float* x, int64_t count, float* range) {
  Vec low[2] = {Splat(range[0]), Splat(range[0])}, high[2] = {Splat(range[1]), Splat(range[1])};
  IVec unordered{};
  const auto include = [&](Vec value, int chain) OL_LAMBDA {
    low[chain] = Lesser(value, low[chain]);
    high[chain] = Greater(value, high[chain]);
    unordered |= value != value;
  };
  int64_t i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    include(Load(x + i), 0);
    include(Load(x + i + kLanes), 1);
  }
  for (; i < count; ++i) include(Splat(x[i]), 0);
  const Vec nan = Splat(__builtin_nanf(""));
  range[0] = Across(unordered ? nan : Min(low[0], low[1]), [](Vec a, Vec b) OL_LAMBDA { return Min(a, b); });
  range[1] =
      Across(unordered ? nan : Max(high[0], high[1]), [](Vec a, Vec b) OL_LAMBDA { return Max(a, b); });
}

// Copies in pieces of kSize bytes, or of the largest size that fits. The last piece overlaps the one before
// it.
template <int kSize = 4 * kLanes>
void Copy(const uint8_t* from, int64_t from_step, uint8_t* to, int64_t to_step, int64_t count, int64_t length,
          uint8_t flip) {
  if constexpr (kSize > 1) {
    if (length < kSize) return Copy<kSize / 2>(from, from_step, to, to_step, count, length, flip);
  }
  typedef uint8_t Piece __attribute__((vector_size(kSize)));
  const auto move = [&](int64_t i) OL_LAMBDA {
    Piece piece;
    __builtin_memcpy(&piece, from + i, kSize);
    piece ^= flip;
    __builtin_memcpy(to + i, &piece, kSize);
  };
  for (; count > 0 && length > 0; --count, from += from_step, to += to_step) {
    for (int64_t i = 0; i + kSize < length; i += kSize) move(i);
    move(length - kSize);
  }
}

}  // namespace

extern const Int8ConvertTable kInt8Convert = {Finish, Quantize, Dequantize, ExtendRange, Copy<>};

}  // namespace onnx_light_cpu::OL_TARGET
