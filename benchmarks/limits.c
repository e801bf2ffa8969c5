/* The two loops that bound a CPU runtime: multiply-adds on registers, and reading memory. */
#include <stddef.h>
#include <string.h>

/* Enough independent sums to hide the latency of every FMA unit, and few enough to stay in registers. */
#if defined(__AVX512F__)
enum { LANES = 16, SUMS = 24 };
#elif defined(__AVX__)
enum { LANES = 8, SUMS = 12 };
#elif defined(__aarch64__)
enum { LANES = 4, SUMS = 24 };
#else
enum { LANES = 4, SUMS = 12 };
#endif

typedef float Vector __attribute__((vector_size(LANES * sizeof(float))));

static volatile float opaque = 0.5f; /* keeps the compiler from working out the results */

static void keep(Vector value) {
  volatile Vector kept = value;
  (void)kept;
}

/* Returns the number of floating-point operations done. */
double multiply_add(size_t steps) {
  const Vector factor = (Vector){0} + opaque;
  Vector sums[SUMS];
  for (int i = 0; i < SUMS; ++i) sums[i] = (Vector){0} + opaque;
  for (size_t step = 0; step < steps; ++step) {
#pragma GCC unroll 24
    for (int i = 0; i < SUMS; ++i) sums[i] = sums[i] * factor + factor;
  }
  for (int i = 0; i < SUMS; ++i) keep(sums[i]);
  return 2.0 * LANES * SUMS * (double)steps;
}

/* Returns the number of bytes read. Several streams keep more cache misses in flight than one. */
double read_memory(const float* data, size_t count) {
  enum { STREAMS = 4 };
  const size_t length = count / STREAMS / LANES * LANES;
  Vector sums[STREAMS] = {{0}};
  for (size_t at = 0; at < length; at += LANES) {
    for (size_t stream = 0; stream < STREAMS; ++stream) {
      Vector value;
      memcpy(&value, data + stream * length + at, sizeof value);
      sums[stream] += value;
    }
  }
  for (int stream = 0; stream < STREAMS; ++stream) keep(sums[stream]);
  return (double)(length * STREAMS * sizeof(float));
}
