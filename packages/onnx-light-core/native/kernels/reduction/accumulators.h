// An accumulator holds the running state of one result of a reduction. `length` is the number of values that
// it sees in all.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

namespace onnx_light::kernels::accumulators {

// Integers accumulate unsigned, so that they wrap.
template <class T>
using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;

// Converts to T. An integer saturates, and is 0 for NaN.
template <class T>
T Narrow(double value) {
  using Limits = std::numeric_limits<T>;
  if constexpr (std::is_integral_v<T>) {
    if (value != value) return 0;
    if (value >= static_cast<double>(Limits::max())) return Limits::max();
    if (value <= static_cast<double>(Limits::min())) return Limits::min();
  }
  return static_cast<T>(value);
}

enum class Term { kPlain, kAbsolute, kSquare };

template <class T, Term kTerm, class Total = Wide<T>>
struct Sum {
  // Only -0 leaves every x unchanged when it is added.
  static constexpr Total kZero = std::is_integral_v<Total> ? Total(0) : Total(-0.0);
  Total total = kZero, block = kZero;
  int64_t count = 0;

  void Add(T x, int64_t) {
    Total term = static_cast<Total>(x);
    if constexpr (kTerm == Term::kSquare) term *= term;
    if constexpr (kTerm == Term::kAbsolute) {
      if constexpr (std::is_integral_v<Total>) {
        term = x < 0 ? 0 - term : term;
      } else {
        term = std::fabs(term);
      }
    }
    block += term;
    // Doubles have no wider type to accumulate in, so they are summed in blocks.
    constexpr int64_t kBlock = 4096;  // This is the square root of a large tensor's size, which drifts least.
    if (std::is_same_v<T, double> && ++count % kBlock == 0) {
      total += block;
      block = kZero;
    }
  }
  Total Value(int64_t length) const { return length ? total + block : 0; }
  T Result(int64_t length) const { return static_cast<T>(Value(length)); }
};

template <class T>
struct L2 : Sum<T, Term::kSquare, double> {
  T Result(int64_t length) const { return Narrow<T>(std::sqrt(this->Value(length))); }
};

template <class T>
struct LogSum : Sum<T, Term::kPlain, double> {
  T Result(int64_t length) const { return Narrow<T>(std::log(this->Value(length))); }
};

template <class T, bool = std::is_integral_v<T>>
struct Mean : Sum<T, Term::kPlain> {
  T Result(int64_t length) const {
    return length ? static_cast<T>(this->Value(length) / static_cast<double>(length)) : 0;
  }
};

// The sum may not fit, so it is kept as quotient * length + remainder.
template <class T>
struct Mean<T, true> {
  uint64_t quotient = 0;
  int64_t remainder = 0;

  void Add(T x, int64_t length) {
    remainder += x % length;
    const int carry = (remainder >= length) - (remainder < 0);
    quotient += static_cast<uint64_t>(x / length) + static_cast<uint64_t>(carry);
    remainder -= carry * length;
  }
  T Result(int64_t) const {
    const auto floor = static_cast<int64_t>(quotient);
    return static_cast<T>(floor < 0 && remainder != 0 ? floor + 1 : floor);  // It rounds toward zero.
  }
};

template <class T>
struct Prod {
  Wide<T> product = 1;
  void Add(T x, int64_t) { product *= static_cast<Wide<T>>(x); }
  T Result(int64_t) const { return static_cast<T>(product); }
};

// The sum is relative to the largest value so far, so no exponential overflows.
template <class T>
struct LogSumExp {
  double peak = -std::numeric_limits<double>::infinity(), sum = 0;

  void Add(T value, int64_t) {
    const auto x = static_cast<double>(value);
    if (x > peak) {
      sum = sum * std::exp(peak - x) + 1;
      peak = x;
    } else {
      sum += x == peak ? 1 : std::exp(x - peak);  // The difference of two infinities would be NaN.
    }
  }
  T Result(int64_t) const { return Narrow<T>(peak + std::log(sum)); }
};

template <class T, bool kMax>
struct Extreme {
  using Limits = std::numeric_limits<T>;
  static constexpr T kHighest = Limits::has_infinity ? Limits::infinity() : Limits::max();
  static constexpr T kLowest = Limits::has_infinity ? -Limits::infinity() : Limits::min();
  T best = kMax ? kLowest : kHighest;

  void Add(T x, int64_t) { best = (kMax ? x > best : x < best) || x != x ? x : best; }
  T Result(int64_t) const { return best; }
};

template <class T, bool kMax, bool kLast>
struct Position {
  T best = Extreme<T, kMax>().best;
  int64_t position = 0, count = 0;

  static bool Beats(T a, T b) { return (kMax ? a > b : a < b) || (a != a && b == b); }
  void Add(T x, int64_t) {
    if (kLast ? !Beats(best, x) : Beats(x, best)) {
      best = x;
      position = count;
    }
    ++count;
  }
  int64_t Result(int64_t) const { return position; }
};

}  // namespace onnx_light::kernels::accumulators
