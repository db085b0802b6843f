// The floating-point mode of a thread. The host may have left any; results must not depend on it.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef uint64_t FloatMode;

#if defined(__x86_64__)
#include <xmmintrin.h>
enum { FLOAT_MODE_DEFAULT = 0x1f80, FLOAT_MODE_FLUSH = 0x8040, FLOAT_MODE_STATUS = 0x3f };

static inline FloatMode float_mode_get(void) {
    return _mm_getcsr();
}

static inline void float_mode_set(FloatMode mode) {
    _mm_setcsr((unsigned)mode);
}
#elif defined(__aarch64__)
enum { FLOAT_MODE_DEFAULT = 0, FLOAT_MODE_FLUSH = 1 << 24, FLOAT_MODE_STATUS = 0 };

static inline FloatMode float_mode_get(void) {
    FloatMode mode = 0;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}

static inline void float_mode_set(FloatMode mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"(mode));
}
#else
#include <fenv.h>
enum { FLOAT_MODE_DEFAULT = FE_TONEAREST, FLOAT_MODE_FLUSH = 0, FLOAT_MODE_STATUS = 0 };

static inline FloatMode float_mode_get(void) {
    return (FloatMode)fegetround();
}

static inline void float_mode_set(FloatMode mode) {
    fesetround((int)mode);
}
#endif

// Rounds to nearest and traps nothing. Flushing subnormals to zero spares kernels a slowdown of up to a
// hundred times. Returns the mode to give back to float_mode_set.
static inline FloatMode float_mode_enter(bool flush) {
    const FloatMode saved = float_mode_get();
    float_mode_set((saved & FLOAT_MODE_STATUS) | FLOAT_MODE_DEFAULT | (flush ? FLOAT_MODE_FLUSH : 0));
    return saved;
}
