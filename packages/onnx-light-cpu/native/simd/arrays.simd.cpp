#include "simd/arrays.h"

#include <onnx_light_cpu/simd/loops.h>
#include "simd/half.h"

namespace onnx_light_cpu::OL_TARGET {
namespace {

void Add(const float* a, const float* b, float* y, int64_t count) {
  Zip(a, b, y, count, [](Vec left, Vec right) OL_LAMBDA { return left + right; });
}

void Multiply(const float* a, const float* b, float* y, int64_t count) {
  Zip(a, b, y, count, [](Vec left, Vec right) OL_LAMBDA { return left * right; });
}

void Scale(const float* x, float factor, float* y, int64_t count) {
  Map(x, y, count, [=](Vec value) OL_LAMBDA { return value * factor; });
}

double Total(const float* x, int64_t count) {
  return BlockedSum<4>(count, [=](int64_t i, int64_t n) OL_LAMBDA { return LoadUpTo(x + i, n); });
}

void Widen(const uint16_t* x, float* y, int64_t count) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) Store(y + i, LoadHalves(x + i));
  if (i == count) return;
  uint16_t rest[kLanes] = {};
  __builtin_memcpy(rest, x + i, (count - i) * sizeof *x);
  StoreFirst(y + i, LoadHalves(rest), count - i);
}

void Narrow(const float* x, uint16_t* y, int64_t count) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) StoreHalves(y + i, Load(x + i));
  if (i == count) return;
  uint16_t rest[kLanes];
  StoreHalves(rest, LoadFirst(x + i, count - i));
  __builtin_memcpy(y + i, rest, (count - i) * sizeof *y);
}

void StreamCopy(const float* from, float* to, int64_t count) {
  int64_t i = 0;
  for (; i < count && reinterpret_cast<uintptr_t>(to + i) % sizeof(Vec) != 0; ++i) to[i] = from[i];
  for (; i + kLanes <= count; i += kLanes) Stream(to + i, Load(from + i));
  for (; i < count; ++i) to[i] = from[i];
}

void Fence() { StreamFence(); }

// Interleaving the lanes of a, b and c gives three vectors. This returns number kPart of them.
template <int kPart>
OL_INLINE Vec Interleaved(Vec a, Vec b, Vec c) {
#define OL_FIRST_TWO(i) ((kPart * kLanes + i) / 3 + ((kPart * kLanes + i) % 3 == 1) * kLanes)
#define OL_THIRD(i) ((kPart * kLanes + i) % 3 == 2 ? kLanes + (kPart * kLanes + i) / 3 : i)
  return __builtin_shufflevector(__builtin_shufflevector(a, b, OL_EACH_LANE(OL_FIRST_TWO)), c,
                                 OL_EACH_LANE(OL_THIRD));
}

void Transpose(const float* from, int64_t from_step, int64_t rows, int64_t columns, float* to,
               int64_t to_step) {
  // Three rows, such as the planes of a colour image, are interleaved in registers.
  for (; rows == 3 && to_step == 3 && columns >= kLanes;
       columns -= kLanes, from += kLanes, to += 3 * kLanes) {
    const Vec a = Load(from), b = Load(from + from_step), c = Load(from + 2 * from_step);
    Store(to, Interleaved<0>(a, b, c));
    Store(to + kLanes, Interleaved<1>(a, b, c));
    Store(to + 2 * kLanes, Interleaved<2>(a, b, c));
  }
  if (rows < kLanes || columns < kLanes) {
    const bool wide = columns > rows;  // The longer side is the inner loop.
    const int64_t outer = wide ? rows : columns, inner = wide ? columns : rows;
    for (int64_t a = 0; a < outer; ++a) {
      const float* source = from + a * (wide ? from_step : 1);
      float* target = to + a * (wide ? 1 : to_step);
      for (int64_t b = 0; b < inner; ++b) {
        __builtin_memcpy(target + b * (wide ? to_step : 1), source + b * (wide ? 1 : from_step),
                         sizeof(float));
      }
    }
    return;
  }
  // Squares at the far edges overlap their neighbours.
  for (int64_t next_j = 0; next_j < columns; next_j += kLanes) {
    for (int64_t next_i = 0; next_i < rows; next_i += kLanes) {
      const int64_t i = Least(next_i, rows - kLanes), j = Least(next_j, columns - kLanes);
      Vec square[kLanes];
      OL_UNROLL for (int r = 0; r < kLanes; ++r) square[r] = Load(from + (i + r) * from_step + j);
      TransposeSquare(square);
      OL_UNROLL for (int r = 0; r < kLanes; ++r) Store(to + (j + r) * to_step + i, square[r]);
    }
  }
}

}  // namespace

extern const ArraysTable kArrays = {Add, Multiply, Scale, Total, Widen, Narrow, StreamCopy, Fence, Transpose};

}  // namespace onnx_light_cpu::OL_TARGET
