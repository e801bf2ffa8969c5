// The processor's floating-point mode, which each thread has of its own.
#pragma once

#include <cfenv>
#include <cstdint>

#if defined(__x86_64__) || defined(_M_X64)
#include <xmmintrin.h>
#endif

namespace onnx_light::internal {

// The rounding direction, the treatment of denormals and the masks of traps. Libraries such as PyTorch, or
// any that is built with -ffast-math, change it for one thread, and threads inherit it from their creator.
class FloatingPointMode {
 public:
  static FloatingPointMode Current() { return {std::fegetround(), ReadRegister() & ~kStatusFlags}; }

  // IEEE 754's default: round to nearest, and trap nothing.
  static FloatingPointMode Standard(bool flush_denormals) {
    return {FE_TONEAREST, kDefault | (flush_denormals ? kFlushDenormals : 0)};
  }

  // A mode as one number, which an atomic variable can hold. No processor uses the register's upper half.
  using Bits = uint64_t;
  Bits bits() const { return static_cast<Bits>(rounding_) << 32 | control_; }
  static FloatingPointMode FromBits(Bits bits) { return {static_cast<int>(bits >> 32), bits & UINT32_MAX}; }

  bool flushes_denormals() const { return (control_ & kFlushDenormals) != 0; }

  // Writing the register stalls the pipeline, so it is written only if it differs.
  void Apply() const {
    const FloatingPointMode current = Current();
    if (current.rounding_ == rounding_ && current.control_ == control_) return;
    std::fesetround(rounding_);  // On x86 this also sets the x87 unit, whose mode the C library reads.
    WriteRegister(control_);
  }

 private:
  FloatingPointMode(int rounding, uint64_t control) : rounding_(rounding), control_(control) {}

#if defined(__x86_64__) || defined(_M_X64)
  // These are bits of MXCSR. Flushing takes both flush-to-zero and denormals-are-zero.
  static constexpr uint64_t kDefault = 0x1F80, kFlushDenormals = 0x8040, kStatusFlags = 0x3F;
  static uint64_t ReadRegister() { return _mm_getcsr(); }
  static void WriteRegister(uint64_t bits) { _mm_setcsr(static_cast<unsigned>(bits)); }
#elif defined(__aarch64__)
  // These are bits of FPCR. The status flags have a register of their own.
  static constexpr uint64_t kDefault = 0, kFlushDenormals = uint64_t{1} << 24, kStatusFlags = 0;
  static uint64_t ReadRegister() {
    uint64_t bits;
    __asm__ volatile("mrs %0, fpcr" : "=r"(bits));
    return bits;
  }
  static void WriteRegister(uint64_t bits) { __asm__ volatile("msr fpcr, %0" : : "r"(bits) : "memory"); }
#else
  static constexpr uint64_t kDefault = 0, kFlushDenormals = 0, kStatusFlags = 0;
  static uint64_t ReadRegister() { return 0; }
  static void WriteRegister(uint64_t) {}
#endif

  int rounding_;
  uint64_t control_;
};

// Puts this thread into a mode, and back into its own at the end of the scope.
class FloatingPointScope {
 public:
  explicit FloatingPointScope(const FloatingPointMode& mode) { mode.Apply(); }
  FloatingPointScope(const FloatingPointScope&) = delete;
  ~FloatingPointScope() { outer_.Apply(); }

 private:
  const FloatingPointMode outer_ = FloatingPointMode::Current();
};

}  // namespace onnx_light::internal
