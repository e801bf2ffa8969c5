#include "kernels/reduction/reductions.simd.h"

#include <onnx_light_cpu/simd/vec_math.h>

namespace onnx_light_cpu::OL_TARGET {
namespace {

// A pass turns each value into a term, and joins the terms in any order.
struct Plain {
  static constexpr bool kUsesExtreme = false;
  static OL_INLINE Vec Term(Vec x, Vec, Vec) { return x; }
};
struct Total : Plain {
  static constexpr float kNeutral = -0.0f;
  static OL_INLINE Vec Join(Vec a, Vec b) { return a + b; }
};
struct AbsoluteTotal : Total {
  static OL_INLINE Vec Term(Vec x, Vec, Vec) { return Abs(x); }
};
struct SquareTotal : Total {
  static OL_INLINE Vec Term(Vec x, Vec, Vec) { return x * x; }
};
struct ExponentialTotal : Total {
  static constexpr bool kUsesExtreme = true;
  static OL_INLINE Vec Term(Vec x, Vec extreme, Vec) { return ExpOfNegative(x - extreme); }
};
struct Product : Plain {
  static constexpr float kNeutral = 1;
  static OL_INLINE Vec Join(Vec a, Vec b) { return (Vec)((IVec)(a * b) | (Abs(a * b) < __FLT_MIN__)); }
};
// All bits set is a NaN, and `Greater` and `Lesser` keep one that stands on their right.
struct Largest : Plain {
  static constexpr float kNeutral = -kInfinity;
  static OL_INLINE Vec Join(Vec a, Vec b) { return (Vec)((IVec)Greater(b, a) | (b != b)); }
};
struct Smallest : Plain {
  static constexpr float kNeutral = kInfinity;
  static OL_INLINE Vec Join(Vec a, Vec b) { return (Vec)((IVec)Lesser(b, a) | (b != b)); }
};
template <bool kLast>
struct Position {
  static constexpr bool kUsesExtreme = true;
  static constexpr float kNeutral = kLast ? -kInfinity : kInfinity;
  static OL_INLINE Vec Term(Vec x, Vec extreme, Vec position) {
    return ((x == extreme) | (x != x)) ? position : Splat(kNeutral);
  }
  static OL_INLINE Vec Join(Vec a, Vec b) { return kLast ? Greater(a, b) : Lesser(a, b); }
};

// Reduces the values of one result, which are neighbours.
template <class Rule>
OL_INLINE float Line(const float* x, int64_t count, Vec extreme) {
  Vec position{}, joined = Splat(Rule::kNeutral);
  OL_UNROLL for (int lane = 0; lane < kLanes; ++lane) position[lane] = static_cast<float>(lane);
  int64_t i = 0;
  if (count >= 4 * kLanes) {
    Vec ways[4] = {joined, joined, joined, joined};
    for (; i + 4 * kLanes <= count; i += 4 * kLanes, position += 4.0f * kLanes) {
      OL_UNROLL for (int w = 0; w < 4; ++w) {
        const Vec term =
            Rule::Term(Load(x + i + w * kLanes), extreme, position + static_cast<float>(w * kLanes));
        ways[w] = Rule::Join(ways[w], term);
      }
    }
    joined = Rule::Join(Rule::Join(ways[0], ways[1]), Rule::Join(ways[2], ways[3]));
  }
  for (; i < count; i += kLanes, position += 1.0f * kLanes) {
    const Vec term = Rule::Term(LoadUpTo(x + i, count - i), extreme, position);
    joined = Rule::Join(joined, FirstLanes(count - i) ? term : Splat(Rule::kNeutral));
  }
  return Across(joined, [](Vec a, Vec b) OL_LAMBDA { return Rule::Join(a, b); });
}

// Here the results are neighbours. Memory is read along kRows rows at once, and the results stay in the
// first-level cache.
template <class Rule, int kRows>
OL_INLINE void Rows(const ReductionBlock& block, int64_t row, const float* extremes, float* results) {
  const int64_t step = block.step, width = block.results;
  const float* x = block.x + row * step;
  const auto add = [&](int64_t j, int64_t left) OL_LAMBDA {
    const Vec extreme = Rule::kUsesExtreme ? Load(extremes + j) : Vec{};
    Vec terms[kRows];
    OL_UNROLL for (int r = 0; r < kRows; ++r) {
      terms[r] = Rule::Term(LoadUpTo(x + r * step + j, left), extreme, Splat(static_cast<float>(row + r)));
    }
    if constexpr (kRows == 4) {
      terms[0] = Rule::Join(Rule::Join(terms[0], terms[1]), Rule::Join(terms[2], terms[3]));
    }
    Store(results + j, Rule::Join(Load(results + j), terms[0]));
  };
  int64_t j = 0;
  for (; j + kLanes <= width; j += kLanes) add(j, kLanes);
  if (j < width) add(j, width - j);
}

template <class Rule>
void Run(const ReductionBlock& block, const float* extremes, float* results) {
  if (block.step == 1) {
    for (int64_t s = 0; s < block.results; ++s) {
      const Vec extreme = Rule::kUsesExtreme ? Splat(extremes[s]) : Vec{};
      results[s] = Line<Rule>(block.x + s * block.spacing, block.count, extreme);
    }
    return;
  }
  for (int64_t j = 0; j < block.results; j += kLanes) Store(results + j, Splat(Rule::kNeutral));
  int64_t row = 0;
  for (; row + 4 <= block.count; row += 4) Rows<Rule, 4>(block, row, extremes, results);
  for (; row < block.count; ++row) Rows<Rule, 1>(block, row, extremes, results);
}

}  // namespace

extern const ReductionsTable kReductions = {{Run<Total>, Run<AbsoluteTotal>, Run<SquareTotal>, Run<Product>,
                                             Run<Largest>, Run<Smallest>, Run<ExponentialTotal>,
                                             Run<Position<false>>, Run<Position<true>>}};

}  // namespace onnx_light_cpu::OL_TARGET
