// How each reduction joins the float results of its blocks, in double.
#pragma once

#include <algorithm>
#include <cmath>

#include "kernels/reduction/reductions.simd.h"

namespace onnx_light_cpu::reductions {

// What is known of one result after some of its values.
struct Partial {
  double value, extra;
};

// A rule has a start, a first and perhaps a second pass, and:
//   IsInRange(first)             whether the first pass stayed within float's range;
//   OfValue(x)                   the partial of one value, to go over a block again if it did not;
//   OfBlock(first, second, at)   the partial of a block that starts at value number `at`;
//   Join(a, b)                   adds b, whose values come after a's;
//   Result(a, length).
struct Rule {
  static constexpr Pass kSecond = Pass::kNone;
  static bool IsInRange(float) { return true; }
  static Partial OfValue(double x) { return {x, 0}; }
  static Partial OfBlock(float first, float, int64_t) { return {first, 0}; }
  static float Result(const Partial& a, int64_t) { return static_cast<float>(a.value); }
};

struct Sum : Rule {
  static constexpr Partial kStart{-0.0, 0};
  static constexpr Pass kFirst = Pass::kSum;
  static bool IsInRange(float first) { return std::isfinite(first); }
  static void Join(Partial& a, const Partial& b) { a.value += b.value; }
  static float Result(const Partial& a, int64_t length) { return length ? static_cast<float>(a.value) : 0; }
};

struct Mean : Sum {
  static float Result(const Partial& a, int64_t length) {
    return length ? static_cast<float>(a.value / static_cast<double>(length)) : 0;
  }
};

struct LogSum : Sum {
  static float Result(const Partial& a, int64_t) { return static_cast<float>(std::log(a.value)); }
};

struct L1 : Sum {
  static constexpr Pass kFirst = Pass::kAbsoluteSum;
  static Partial OfValue(double x) { return {std::fabs(x), 0}; }
};

struct SumSquare : Sum {
  static constexpr Pass kFirst = Pass::kSquareSum;
  static Partial OfValue(double x) { return {x * x, 0}; }
};

struct L2 : SumSquare {
  // Squares that underflow still have a root that does not.
  static bool IsInRange(float first) { return first > 1e-30f && std::isfinite(first); }
  static float Result(const Partial& a, int64_t) { return static_cast<float>(std::sqrt(a.value + 0.0)); }
};

// The product is value * 2^extra, since parts of a product may overflow or vanish where the whole does not.
struct Prod : Rule {
  static constexpr Partial kStart{1, 0};
  static constexpr Pass kFirst = Pass::kProduct;
  static bool IsInRange(float first) { return std::isfinite(first); }
  static void Join(Partial& a, const Partial& b) {
    a = {a.value * b.value, a.extra + b.extra};
    if (std::fabs(a.value) > 0x1p400) a = {a.value * 0x1p-400, a.extra + 400};
    if (std::fabs(a.value) < 0x1p-400) a = {a.value * 0x1p400, a.extra - 400};
  }
  static float Result(const Partial& a, int64_t) {
    constexpr double kBeyondRange = 4000;  // No double survives a scaling by 2 to this power.
    const auto exponent = static_cast<int>(std::clamp(a.extra, -kBeyondRange, kBeyondRange));
    return static_cast<float>(exponent ? std::ldexp(a.value, exponent) : a.value);
  }
};

template <bool kMax>
struct Extreme : Rule {
  static constexpr Partial kStart{kMax ? -HUGE_VAL : HUGE_VAL, 0};
  static constexpr Pass kFirst = kMax ? Pass::kMax : Pass::kMin;
  static void Join(Partial& a, const Partial& b) {
    const double better =
        kMax ? std::max(a.value, b.value) : std::min(a.value, b.value);  // It keeps a's NaN.
    a.value = std::isnan(b.value) ? b.value : better;
  }
};

// The result is value + log(extra), with the largest value so far as `value`.
struct LogSumExp : Extreme<true> {
  static constexpr Pass kSecond = Pass::kExponentialSum;
  static Partial OfBlock(float peak, float sum, int64_t) { return {peak, std::isinf(peak) ? 1 : sum}; }
  static void Join(Partial& a, Partial b) {
    if (b.value > a.value) std::swap(a, b);
    if (b.extra != 0) a.extra += b.extra * (a.value == b.value ? 1 : std::exp(b.value - a.value));
  }
  static float Result(const Partial& a, int64_t) { return static_cast<float>(a.value + std::log(a.extra)); }
};

// `value` is the extreme and `extra` is its position. NaN beats every number.
template <bool kMax, bool kLast>
struct Position : Extreme<kMax> {
  static constexpr Pass kSecond = kLast ? Pass::kLastPosition : Pass::kFirstPosition;
  static bool Beats(double a, double b) {
    return (kMax ? a > b : a < b) || (std::isnan(a) && !std::isnan(b));
  }
  static Partial OfBlock(float extreme, float position, int64_t at) {
    return {extreme, static_cast<double>(at) + position};
  }
  static void Join(Partial& a, const Partial& b) {
    if (kLast ? !Beats(a.value, b.value) : Beats(b.value, a.value)) a = b;
  }
  static int64_t Result(const Partial& a, int64_t) { return static_cast<int64_t>(a.extra); }
};

}  // namespace onnx_light_cpu::reductions
