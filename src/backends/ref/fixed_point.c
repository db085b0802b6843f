#include "backends/ref/fixed_point.h"

#include <math.h>

Multiplier make_multiplier(double real) {
    if (!(real > 0x1p-32)) return (Multiplier){0, 0};
    int exponent;
    const int64_t significand = llround(ldexp(frexp(fmin(real, 0x1p29), &exponent), 31));
    if (significand > INT32_MAX) return (Multiplier){1 << 30, exponent + 1};
    return (Multiplier){(int32_t)significand, exponent};
}

// Keeps the fractional bits of `a`, if `b` has 31.
static int64_t times_wide(int64_t a, int64_t b) {
    return (a * b + (1 << 30)) >> 31;
}

// Brings x into [2^27, 2^29) by powers of four, and takes five steps of Newton's method with 28 fractional
// bits.
Multiplier inverse_root(int32_t x) {
    if (x <= 1) return (Multiplier){INT32_MAX, 0};
    int exponent = -11;
    for (; x >= 1 << 29; x /= 4) exponent--;
    for (; x < 1 << 27; x *= 4) exponent++;
    const int64_t half_x = shift_rounding(x / 2, 1), three_halves = 3 << 27, root_half = 1518500250;
    int64_t estimate = 1 << 28;
    for (int i = 0; i < 5; i++) {
        const int64_t cube = 64 * times_wide(times_wide(estimate, estimate), estimate);
        estimate = 8 * (times_wide(three_halves, estimate) - times_wide(half_x, MIN(cube, INT32_MAX)));
    }
    return (Multiplier){(int32_t)(times_wide(estimate, root_half) << MAX(exponent, 0)), MIN(exponent, 0)};
}

// Below, numbers have 15 fractional bits unless a comment says otherwise.
enum { ONE = INT16_MAX, ONE_Q13 = 1 << 13 };

// Keeps the fractional bits of `a`, if `b` has 15.
static int32_t times(int32_t a, int32_t b) {
    return saturate_int16((a * b + (1 << 14)) >> 15);
}

// For x in [-1/4, 0): four terms of the Taylor series around -1/8.
static int32_t exp_near_zero(int32_t x) {
    const int32_t at_centre = 28918, third = 10923;
    const int32_t d = x + (1 << 12), d2 = times(d, d), d3 = times(d2, d), d4 = times(d2, d2);
    const int32_t tail = (int32_t)shift_rounding(times((int32_t)shift_rounding(d4, 2) + d3, third) + d2, 1);
    return saturate_int16(at_centre + times(at_centre, d + tail));
}

// exp(-size), for a size above 0: the part below a quarter by series, and one factor for each higher bit.
static int32_t exp_of_negated(int32_t size, int fraction_bits) {
    static const int32_t FACTORS[] = {25520, 19875, 12055, 4435, 600, 11}; // exp(-1/4), exp(-1/2), exp(-1)...
    const int32_t quarter = 1 << (fraction_bits - 2), quarters = (size - 1) / quarter;
    if (quarters >> COUNT_OF(FACTORS)) return 0;
    int32_t result = exp_near_zero((quarters * quarter - size) * (1 << (15 - fraction_bits)));
    for (int bit = 0; bit < COUNT_OF(FACTORS); bit++)
        if (quarters >> bit & 1) result = times(result, FACTORS[bit]);
    return result;
}

// 2 / (1 + x) with 13 fractional bits, for x in [0, 1], by Newton's method from the line 48/17 - 32/17 d.
static int32_t two_over_one_plus(int32_t x) {
    const int32_t d = (x + ONE + 1) / 2;
    int32_t estimate = 23130 + times(d, -15420);
    for (int i = 0; i < 3; i++) estimate += 4 * times(estimate, ONE_Q13 - times(d, estimate));
    return estimate;
}

int16_t sigmoid_fixed(int16_t x) {
    if (x == 0) return 1 << 14;
    const int16_t upper = saturate_int16((int64_t)2 * two_over_one_plus(exp_of_negated(abs(x), 12)));
    return (int16_t)(x > 0 ? upper : ONE - upper);
}

int16_t tanh_fixed(int16_t x, int fraction_bits) {
    if (x == 0) return 0;
    const int32_t doubled_sigmoid = two_over_one_plus(exp_of_negated(abs(x), fraction_bits - 1));
    const int16_t size = saturate_int16((int64_t)4 * (doubled_sigmoid - ONE_Q13));
    return (int16_t)(x > 0 ? size : -size);
}
