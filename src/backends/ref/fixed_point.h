// TFLite's fixed-point arithmetic, for the two places where a rounding error of one step would not stay one
// step: comparisons of quantised values, and the integer LSTM, which feeds its results back into itself.
#pragma once

#include <stdint.h>

// The real number significand * 2^(exponent - 31).
typedef struct {
    int32_t significand;
    int exponent;
} Multiplier;

Multiplier make_multiplier(double real);
// Rounds twice: after the significand, then after the exponent.
int32_t multiply_fixed(int64_t x, Multiplier multiplier);

// x / 2^bits, with halves rounded away from zero.
int64_t shift_rounding(int64_t x, int bits);
int16_t saturate_int16(int64_t x);

// The results have 15 fractional bits. The sigmoid's argument has 12.
int16_t sigmoid_fixed(int16_t x);
int16_t tanh_fixed(int16_t x, int fraction_bits);
