#include "kernels/low_bit/low_bit.simd.h"

#include "gemm/gemm_narrow.simd.h"
#include "kernels/low_bit/dot.simd.h"
#include "simd/half.h"

namespace onnx_light_cpu::OL_TARGET {
namespace {

constexpr uint32_t kLowNibbles = 0x0F0F0F0F;

// `at` counts entries from the start of the panel's array.
OL_INLINE IVec IntegerZeroPoints(const LowBitPanel& b, int64_t at) {
  return b.zero_points ? Widen(b.zero_points + at) : IVec{} + (1 << (b.bits - 1));
}

OL_INLINE Vec ZeroPoints(const LowBitPanel& b, int64_t at) {
  return b.float_zero_points ? Load(b.float_zero_points + at)
                             : __builtin_convertvector(IntegerZeroPoints(b, at), Vec);
}

OL_INLINE Vec Scales(const LowBitPanel& b, int64_t at) {
  return b.half_scales ? LoadHalves(b.half_scales + at) : Load(b.scales + at);
}

OL_INLINE void ReadScalesAhead(const LowBitPanel& b, int64_t at) {
  if (b.half_scales) {
    ReadAhead<kPanelWidth * sizeof(uint16_t)>(b.half_scales + at);
  } else {
    ReadAhead<kPanelWidth * sizeof(float)>(b.scales + at);
  }
}

bool FitHalves(const float* numbers, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes) {
    float some[kLanes] = {};
    uint16_t halves[kLanes];
    __builtin_memcpy(some, numbers + i, Least(int64_t{kLanes}, count - i) * sizeof(float));
    StoreHalves(halves, Load(some));
    if (Sum(Abs(LoadHalves(halves) - Load(some))) != 0) return false;
  }
  return true;
}

void ToHalves(const float* from, int64_t count, uint16_t* to) {
  for (int64_t i = 0; i < count; i += kLanes) StoreHalves(to + i, Load(from + i));
}

void Interleave(void* memory, int64_t count) {
  typedef uint32_t Word __attribute__((may_alias));
  Word* words = static_cast<Word*>(memory);
  for (int64_t i = 0; i < count; ++i) {
    uint32_t word = words[i], change = (word ^ word >> 8) & 0x0000FF00;
    word ^= change | change << 8;  // the middle bytes change places, then the middle nibbles of each half
    change = (word ^ word >> 4) & 0x00F000F0;
    words[i] = word ^ (change | change << 4);
  }
}

// Quantizes a group symmetrically. `non_finite` becomes NaN if a value is not finite.
template <int kGroup>
OL_INLINE void QuantizeGroup(const float* x, QuantizedGroup& to) {
  constexpr float kRounder = 0x1.8p23f;  // adding it leaves the nearest integer in the low bits
  Vec largest = Splat(0x1p-120f), non_finite{}, sum{};  // 127 / largest must be finite
  OL_UNROLL for (int i = 0; i < kGroup; i += kLanes) {
    largest = Greater(Abs(Load(x + i)), largest);
    non_finite = Fma(Load(x + i), 0.0f, non_finite);
  }
  const float most = Across(largest, [](Vec a, Vec b) OL_LAMBDA { return Greater(a, b); });
  float quantized[kGroup];
  OL_UNROLL for (int i = 0; i < kGroup; i += kLanes) {
    const Vec value = Load(x + i) * (127 / most) + kRounder;
    Store(quantized + i, value);
    sum += kRounder - value;
  }
  int32_t bits[kGroup];
  __builtin_memcpy(bits, quantized, sizeof bits);
  for (int i = 0; i < kGroup; ++i) to.values[i] = static_cast<int8_t>(bits[i]);
  const float total = Sum(sum + non_finite);
  to.scale = total == total ? most / 127 : total;
  to.negated_sum = total == total ? static_cast<int32_t>(total) : 0;
}

void Quantize(const float* x, int64_t depth, int group, QuantizedGroup* to) {
  float last[32] = {};
  for (int64_t k = 0; k < depth; k += group, to += kQuantizedRows) {
    const float* from = x + k;
    if (depth - k < group) from = static_cast<float*>(__builtin_memcpy(last, from, (depth - k) * 4));
    group == 32 ? QuantizeGroup<32>(from, *to) : QuantizeGroup<16>(from, *to);
  }
}

// What the bytes of a word hold.
enum class Form { kTwoNibbles, kOneNibble, kBytes };

// Adds 16 weights of each column, from the `k`th of the group on. With kBytes, `shift` may choose a nibble.
template <class Dot, Form kForm, int k, int kRows>
OL_INLINE void AddSixteen(IVec (&dots)[kRows][kPanelVectors], const uint32_t* words, const QuantizedGroup* a,
                          int shift) {
  OL_UNROLL for (int step = k / 4; step < k / 4 + 4; ++step) {
    UVec weights[kPanelVectors];
    OL_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
      const UVec word = Read<UVec>(words + (step >> (kForm == Form::kTwoNibbles)) * kPanelWidth + v * kLanes);
      if constexpr (kForm == Form::kTwoNibbles) {
        weights[v] = word >> step % 2 * 4 & kLowNibbles;
      } else if constexpr (kForm == Form::kBytes && !Dot::kTakesBytes) {
        weights[v] = word >> shift & kLowNibbles;
      } else {
        weights[v] = word;
      }
    }
    OL_UNROLL for (int r = 0; r < kRows; ++r) {
      int32_t four;
      __builtin_memcpy(&four, a[r].values + 4 * step, 4);
      OL_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
        step == 0 ? Dot::template Add<true>(dots[r][v], weights[v], IVec{} + four)
                  : Dot::template Add<false>(dots[r][v], weights[v], IVec{} + four);
      }
    }
  }
}

// Within a group all is exact in integers, the zero point included. Its sum is then scaled and added in
// float.
template <class Dot, Form kForm, int kRows>
void QuantizedTile(const PanelProduct& p, int64_t first, const QuantizedGroup* a, const LowBitPanel& panel,
                   PrefetchCursor& cursor) {
  constexpr bool kSplit = kForm == Form::kBytes && !Dot::kTakesBytes;
  constexpr int kPerWord = kForm == Form::kTwoNibbles ? 8 : 4;
  const LowBitPanel b = panel;
  const int64_t depth = p.depth, group = b.block_shift > 4 ? 32 : 16;
  PrefetchCursor ahead = cursor;
  Vec sums[kRows][kPanelVectors];
  Clear(sums);
  PrefetchResult<kRows, kPanelVectors>(p, first);

  const uint32_t* words = b.words;
  for (int64_t k = 0; k < depth; k += group, a += kQuantizedRows, words += group / kPerWord * kPanelWidth) {
    const int64_t block = (k >> b.block_shift) * kPanelWidth;
    if constexpr (kForm == Form::kOneNibble) {
      OL_UNROLL for (int j = 0; j < kPanelWidth; j += 16) ahead.Fetch();
    } else {
      ReadAhead<32 / kPerWord * kPanelWidth * 4>(words);
    }
    ReadScalesAhead(b, block);

    IVec dots[kRows][kPanelVectors], high[kRows][kPanelVectors];
    const auto add = [&](int shift) OL_LAMBDA {
      AddSixteen<Dot, kForm, 0>(dots, words, a, shift);
      if (__builtin_expect(group == 32, 1)) AddSixteen<Dot, kForm, 16>(dots, words, a, shift);
    };
    if constexpr (kSplit) {
      add(4);
      OL_UNROLL for (int r = 0; r < kRows; ++r) {
        OL_UNROLL for (int v = 0; v < kPanelVectors; ++v) high[r][v] = Dot::Total(dots[r][v]) * 16;
      }
    }
    add(0);
    OL_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
      const IVec zero_points = IntegerZeroPoints(b, block + v * kLanes);
      const Vec scales = Scales(b, block + v * kLanes);
      OL_UNROLL for (int r = 0; r < kRows; ++r) {
        IVec total = Dot::Total(dots[r][v]) + ShortProduct(zero_points, IVec{} + a[r].negated_sum);
        if constexpr (kSplit) total += high[r][v];
        sums[r][v] = Fma(__builtin_convertvector(total, Vec) * scales, a[r].scale, sums[r][v]);
      }
    }
  }
  cursor.address = ahead.address;
  Finish(p, first, sums);
}

template <class Dot, Form kForm>
OL_INLINE void QuantizedTiles(const PanelProduct& p, int64_t first, const QuantizedGroup* a, int64_t groups,
                              const LowBitPanel& b) {
  PrefetchCursor unused{};
  for (int64_t row = first, height; row < p.rows; row += height) {
    height = 1;
    auto tile = QuantizedTile<Dot, kForm, 1>;
    if (p.rows - row >= 4) {
      height = 4;
      tile = QuantizedTile<Dot, kForm, 4>;
    } else if (p.rows - row >= 2) {
      height = 2;
      tile = QuantizedTile<Dot, kForm, 2>;
    }
    tile(p, row, a + (row - row % kQuantizedRows) * groups + row % kQuantizedRows, b, unused);
  }
}

template <class Dot>
void MultiplyBy(const PanelProduct& p, const QuantizedGroup* a, const LowBitPanel& b, uint32_t* scratch) {
  const int64_t group = b.block_shift > 4 ? 32 : 16, groups = (p.depth + group - 1) / group;
  if (b.bits == 8) return QuantizedTiles<Dot, Form::kBytes>(p, 0, a, groups, b);
  int64_t row = 0;
  if (p.rows >= 3 * kQuantizedRows) {  // enough to repay separating the nibbles once for all
    const int64_t count = groups * group / 8 * kPanelWidth, tiles = p.rows / kQuantizedRows;
    for (int64_t i = 0; i < count; i += kPanelWidth) {
      OL_UNROLL for (int j = 0; j < kPanelWidth; j += kLanes) {
        const UVec word = Read<UVec>(b.words + i + j), low = word & kLowNibbles,
                   high = word >> 4 & kLowNibbles;
        __builtin_memcpy(scratch + 2 * i + j, &low, sizeof low);
        __builtin_memcpy(scratch + 2 * i + kPanelWidth + j, &high, sizeof high);
      }
    }
    LowBitPanel separated = b;
    separated.words = scratch;
    PrefetchCursor next{reinterpret_cast<uintptr_t>(b.words + count),
                        Least(kCacheLine, group * 8 / tiles + 1)};
    for (; row + kQuantizedRows <= p.rows; row += kQuantizedRows)
      QuantizedTile<Dot, Form::kOneNibble, kQuantizedRows>(p, row, a + row * groups, separated, next);
  }
  QuantizedTiles<Dot, Form::kTwoNibbles>(p, row, a, groups, b);
}

void MultiplyQuantized(const PanelProduct& p, const QuantizedGroup* a, const LowBitPanel& b,
                       uint32_t* scratch) {
  if constexpr (QuadDot::kCompiled) {
    static const bool available = HasByteDots();
    if (available) return MultiplyBy<QuadDot>(p, a, b, scratch);
  }
  MultiplyBy<PairDot>(p, a, b, scratch);
}

// Returns the lowest bit of the `i`th weight of a word.
template <int kBits>
OL_INLINE int PlaceOf(int i) {
  return kBits == 8 ? 8 * i : 8 * (i % 4) + 4 * (i / 4);
}

// A decoder gives the `i`th weight of each word before it is scaled, for one vector of columns in one block.
// This one takes off the zero point. It scales the code down from where it lies, which is exact.
template <int kCodeBits>
struct Integers {
  static constexpr int kBits = kCodeBits;

  OL_INLINE void Start(const LowBitPanel& b, int64_t at) { negated_zeros = -ZeroPoints(b, at); }

  OL_INLINE Vec operator()(UVec words, int i) const {
    const int place = PlaceOf<kBits>(i);
    if (place + kBits == 32) return __builtin_convertvector((IVec)(words >> place), Vec) + negated_zeros;
    const Vec field = __builtin_convertvector((IVec)(words & ((1u << kBits) - 1) << place), Vec);
    return Fma(field, 1.0f / static_cast<float>(1u << place), negated_zeros);
  }

  Vec negated_zeros;
};

// This decoder looks the code up in the panel's table.
struct TableEntries {
  static constexpr int kBits = 4;

  OL_INLINE void Start(const LowBitPanel& b, int64_t) { table = b.table; }

  OL_INLINE Vec operator()(UVec words, int i) const {
    const int place = PlaceOf<kBits>(i);
    const UVec codes = words >> place;  // The permutations read only the lowest bits.
#if defined(OL_AVX512)
    return _mm512_maskz_permutexvar_ps(0xFFFF, (__m512i)codes, Load(table));
#elif defined(OL_AVX2)
    return _mm256_blendv_ps(_mm256_permutevar8x32_ps(Load(table), (__m256i)codes),
                            _mm256_permutevar8x32_ps(Load(table + 8), (__m256i)codes),
                            (Vec)(words << (28 - place)));
#else
    Vec entries{};
    for (int lane = 0; lane < kLanes; ++lane) entries[lane] = table[codes[lane] & 15];
    return entries;
#endif
  }

  const float* table;
};

// Writes rows `start` to `start + depth` - 1 as floats, and on to the end of the last word.
template <class Decoder>
void Dequantize(const LowBitPanel& b, int64_t start, int64_t depth, float* to) {
  constexpr int kPerWord = 32 / Decoder::kBits;
  for (int64_t k = start; k < start + depth; k += kPerWord, to += kPerWord * kPanelWidth) {
    const int64_t block = (k >> b.block_shift) * kPanelWidth;
    const uint32_t* words = b.words + k / kPerWord * kPanelWidth;
    ReadAhead<kPanelWidth * 4>(words);
    for (int j = 0; j < kPanelWidth; j += kLanes) {
      Decoder decode;
      decode.Start(b, block + j);
      const Vec scales = Scales(b, block + j);
      const UVec word = Read<UVec>(words + j);
      OL_UNROLL for (int i = 0; i < kPerWord; ++i) Store(to + i * kPanelWidth + j, decode(word, i) * scales);
    }
  }
}

// Multiplies one row of floats, dequantizing the weights in registers.
template <class Decoder>
void FloatRow(const PanelProduct& p, int64_t row, const LowBitPanel& b) {
  constexpr int kPerWord = 32 / Decoder::kBits, kChains = 8 / kPanelVectors;
  const int64_t length = int64_t{1} << b.block_shift;
  const uint32_t* words = b.words;
  Vec sums[1][kPanelVectors] = {};
  float last[kPerWord] = {};
  for (int64_t start = 0, block = 0; start < p.depth; start += length, block += kPanelWidth) {
    Decoder decoders[kPanelVectors];
    Vec chains[kChains][kPanelVectors] = {};
    OL_UNROLL for (int v = 0; v < kPanelVectors; ++v) decoders[v].Start(b, block + v * kLanes);
    ReadScalesAhead(b, block);
    for (int64_t k = start; k < Least(start + length, p.depth); k += kPerWord, words += kPanelWidth) {
      const float* x = p.a + row * p.a_step + k;
      if (__builtin_expect(p.depth - k < kPerWord, 0)) {
        OL_UNROLL for (int i = 0; i < kPerWord; ++i) last[i] = i < p.depth - k ? x[i] : 0;
        x = last;
      }
      ReadAhead<kPanelWidth * 4>(words);
      OL_UNROLL for (int i = 0; i < kPerWord; ++i) {
        OL_UNROLL for (int v = 0; v < kPanelVectors; ++v)
            Accumulate(chains[i % kChains][v], Splat(x[i]), decoders[v](Read<UVec>(words + v * kLanes), i));
      }
    }
    OL_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
      OL_UNROLL for (int c = 1; c < kChains; ++c) chains[0][v] += chains[c][v];
      sums[0][v] = Fma(chains[0][v], Scales(b, block + v * kLanes), sums[0][v]);
    }
  }
  Finish(p, row, sums);
}

template <class Decoder>
void MultiplyDecoded(const PanelProduct& p, const LowBitPanel& b) {
  if (p.rows > 2) {
    return MultiplyExpanded(
        p, [&](int64_t start, int64_t depth, float* to) { Dequantize<Decoder>(b, start, depth, to); });
  }
  for (int64_t row = 0; row < p.rows; ++row) FloatRow<Decoder>(p, row, b);
}

void MultiplyFloats(const PanelProduct& p, const LowBitPanel& b) {
  if (b.table) return MultiplyDecoded<TableEntries>(p, b);
  b.bits == 4 ? MultiplyDecoded<Integers<4>>(p, b) : MultiplyDecoded<Integers<8>>(p, b);
}

}  // namespace

extern const LowBitTable kLowBit = {Interleave, FitHalves,         ToHalves,
                                    Quantize,   MultiplyQuantized, MultiplyFloats};

}  // namespace onnx_light_cpu::OL_TARGET
