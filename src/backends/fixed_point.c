#include "backends/fixed_point.h"

#include <math.h>
#include <stdbool.h>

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

// Below, numbers have 15 fractional bits unless a comment says otherwise. They stay within 16 bits and take
// no branch, so that the loops over them vectorise.
enum { ONE = INT16_MAX, ONE_Q13 = 1 << 13 };

// Keeps the fractional bits of `a`, if `b` has 15.
static inline int16_t times(int16_t a, int16_t b) {
    return (int16_t)((a * b + (1 << 14)) >> 15);
}

// For x in [-1/4, 0): four terms of the Taylor series around -1/8.
static inline int16_t exp_near_zero(int16_t x) {
    const int16_t at_centre = 28918, third = 10923;
    const int16_t d = (int16_t)(x + (1 << 12)), d2 = times(d, d), d3 = times(d2, d), d4 = times(d2, d2);
    const int16_t doubled_tail = (int16_t)(times((int16_t)(((d4 + 2) >> 2) + d3), third) + d2);
    const int16_t rise = times(at_centre, (int16_t)(d + ((doubled_tail + 1) >> 1)));
    return (int16_t)(at_centre + MIN(rise, ONE - at_centre));
}

// 2 / (1 + x) with 13 fractional bits, for x in [0, 1], by Newton's method from the line 48/17 - 32/17 d.
static inline int16_t two_over_one_plus(int16_t x) {
    const int16_t d = (int16_t)((x >> 1) + (1 << 14));
    int16_t estimate = (int16_t)(23130 + times(d, -15420));
    for (int i = 0; i < 3; i++)
        estimate = (int16_t)(estimate + 4 * times(estimate, (int16_t)(ONE_Q13 - times(d, estimate))));
    return estimate;
}

// 2 / (1 + exp(-|x|)) with 13 fractional bits. The exponential takes the part of x below a quarter by series,
// and one factor for each higher bit.
static inline int16_t doubled_sigmoid(int16_t x, int fraction_bits) {
    static const int16_t FACTORS[] = {25520, 19875, 12055, 4435, 600, 11}; // exp(-1/4), exp(-1/2), exp(-1)...
    const int16_t below = (int16_t)(x > 0 ? x - 1 : ~x);                   // |x| - 1
    const int16_t quarters = (int16_t)(below >> (fraction_bits - 2)),
                  step = (int16_t)(1 << (15 - fraction_bits));
    int16_t result = exp_near_zero((int16_t)(-step - (int16_t)(below * step & ((1 << 13) - 1))));
    for (int bit = 0; bit < COUNT_OF(FACTORS); bit++) {
        const int16_t smaller = times(result, FACTORS[bit]);
        result = (int16_t)(quarters & 1 << bit ? smaller : result);
    }
    return two_over_one_plus((int16_t)(quarters >> COUNT_OF(FACTORS) ? 0 : result));
}

// One loop serves both functions, as tanh(x) = 2 sigmoid(2x) - 1.
__attribute__((noinline)) static void squash(int16_t *values, int64_t count, int fraction_bits,
                                             bool is_tanh) {
    const int16_t gain = is_tanh ? 4 : 2, base = is_tanh ? ONE_Q13 : 0;
    const int16_t mirror = is_tanh ? 0 : ONE, centre = is_tanh ? 0 : 1 << 14;
    for (int64_t i = 0; i < count; i++) {
        const int16_t x = values[i], doubled = doubled_sigmoid(x, fraction_bits);
        const int16_t upper = (int16_t)(doubled >= 2 * ONE_Q13 ? ONE : gain * (doubled - base));
        values[i] = (int16_t)(x > 0 ? upper : x < 0 ? mirror - upper : centre);
    }
}

void sigmoid_fixed(int16_t *values, int64_t count) {
    squash(values, count, 12, false);
}

void tanh_fixed(int16_t *values, int64_t count, int fraction_bits) {
    squash(values, count, fraction_bits - 1, true);
}
