// TFLite's fixed-point arithmetic, for the two places where a rounding error of one step would not stay one
// step: comparisons of quantised values, and the integer LSTM, which feeds its results back into itself.
#pragma once

#include "base/maths.h"

#include <stdlib.h>

// The real number significand * 2^(exponent - 31).
typedef struct {
    int32_t significand;
    int exponent;
} Multiplier;

Multiplier make_multiplier(double real);
// 1 / sqrt(x), for x of at least 1.
Multiplier inverse_root(int32_t x);

// x / 2^bits, with halves rounded away from zero.
static inline int64_t shift_rounding(int64_t x, int bits) {
    const int64_t size = (llabs(x) + ((int64_t)1 << bits >> 1)) >> bits;
    return x < 0 ? -size : size;
}

// Rounds twice: after the significand, then after the exponent.
static inline int32_t multiply_fixed(int64_t x, Multiplier multiplier) {
    const int64_t raised = CLAMP(x, INT32_MIN, INT32_MAX) * ((int64_t)1 << MAX(multiplier.exponent, 0));
    const int64_t high = (CLAMP(raised, INT32_MIN, INT32_MAX) * multiplier.significand + (1 << 30)) >> 31;
    return (int32_t)shift_rounding(high, MAX(-multiplier.exponent, 0));
}

static inline int16_t saturate_int16(int64_t x) {
    return (int16_t)CLAMP(x, INT16_MIN, INT16_MAX);
}

// Both work in place, and give 15 fractional bits. The sigmoid's argument has 12.
void sigmoid_fixed(int16_t *values, int64_t count);
void tanh_fixed(int16_t *values, int64_t count, int fraction_bits);
