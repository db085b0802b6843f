// Mathematical functions of a vector. All keep NaN and are right at the infinities. Their error is below
// 1e-6 of the result or, where that tends to zero, of the function's range.
#pragma once

#include "backends/cpu/vector/vector.h"

#include <float.h>
#include <math.h>

#define LOG2_E 1.44269504F
// ln 2 in two parts, the first so short that its multiples are exact.
#define LN_2_HIGH 0.693359375F
#define LN_2_LOW (-2.12194440e-4F)

INLINE Vec vec_abs(Vec x) {
    return (Vec)((VecInt)x & INT32_MAX);
}

// For `magnitude` >= 0.
INLINE Vec vec_with_sign(Vec magnitude, Vec sign) {
    return (Vec)((VecInt)magnitude | ((VecInt)sign & INT32_MIN));
}

// The terms run from the highest power to the constant.
#define POLYNOMIAL(x, ...)                                                                                   \
    vec_polynomial(x, (const float[]){__VA_ARGS__}, sizeof((const float[]){__VA_ARGS__}) / sizeof(float))

INLINE Vec vec_polynomial(Vec x, const float *terms, int count) {
    Vec sum = vec_splat(terms[0]);
    UNROLL for (int i = 1; i < count; i++) sum = vec_fma(sum, x, vec_splat(terms[i]));
    return sum;
}

// 2^t = scale * 2^fraction, with |fraction| <= 1/2.
typedef struct {
    Vec scale, fraction;
} Power;

// For t in [-127, 128], whose ends give a scale of zero and infinity. Adding `shift` rounds t to a whole
// number and leaves it, with the exponent's bias, in the lowest bits.
INLINE Power split_power(Vec t) {
    const float shift = 0x1.8p23F + 127;
    const Vec shifted = t + shift;
    return (Power){(Vec)((VecBits)shifted << 23), t - (shifted - shift)};
}

// 2^(k x), for a constant k and |k x| <= 1/2.
INLINE Vec power_of_fraction(Vec x, float k) {
    const float square = k * k;
    return POLYNOMIAL(x, 0.00132647425F * square * square * k, 0.009671518F * square * square,
                      0.0555073376F * square * k, 0.24022242F * square, 0.693146978F * k, 1);
}

// 2^t for t <= 0, with zero in place of a subnormal.
INLINE Vec vec_exp2_of_negative(Vec t) {
    const Power power = split_power(vec_at_least(t, vec_splat(-127)));
    return power.scale * power_of_fraction(power.fraction, 1);
}

// The scale comes in two factors, so that overflow and underflow happen only in the last product. `shift` is
// as in split_power, with the bias of both.
INLINE Vec vec_exp(Vec x) {
    const Vec shift = vec_splat(0x1.8p23F + 2 * 127);
    x = vec_clamp(x, vec_splat(-105), vec_splat(89));
    const Vec shifted = vec_fma(x, vec_splat(LOG2_E), shift), n = shifted - shift;
    const Vec rest = vec_fma(n, vec_splat(-LN_2_LOW), vec_fma(n, vec_splat(-LN_2_HIGH), x));
    const VecBits half = (VecBits)shifted >> 1;
    return power_of_fraction(rest, LOG2_E) * (Vec)(half << 23) * (Vec)(((VecBits)shifted - half) << 23);
}

// 2^t = scale * above / below. The division merges with the one that a sigmoid has anyway.
typedef struct {
    Vec scale, above, below;
    Vec gap; // above - below, without the cancellation
} Ratio;

INLINE Ratio power_as_ratio(Vec t) {
    const float slope = 8.67779849F;
    const Power power = split_power(t);
    const Vec f = power.fraction, even = vec_fma(f, f, vec_splat(25.0389894F));
    return (Ratio){power.scale, vec_fma(f, vec_splat(slope), even), vec_fma(f, vec_splat(-slope), even),
                   f * (2 * slope)};
}

INLINE Vec vec_sigmoid(Vec x) {
    const Ratio e = power_as_ratio(vec_clamp(x * -LOG2_E, vec_splat(-127), vec_splat(128)));
    return e.below / vec_fma(e.scale, e.above, e.below);
}

INLINE Vec vec_silu(Vec x) {
    return x * vec_sigmoid(x);
}

// A rational function, fitted up to 8. Beyond that it grows, and the last clamp makes it exactly 1.
INLINE Vec vec_tanh(Vec x) {
    const Vec square = vec_at_most(x * x, vec_splat(64));
    const Vec above = POLYNOMIAL(square, 1.52923203e-8F, 2.19390331e-5F, 0.00357430801F, 0.134467915F, 1);
    const Vec below = POLYNOMIAL(square, 8.54763982e-7F, 0.000341570965F, 0.0261747837F, 0.467801213F, 1);
    return vec_clamp(x * above / below, vec_splat(-1), vec_splat(1));
}

INLINE Vec vec_elu(Vec x) {
    const Ratio e = power_as_ratio(vec_at_least(x * LOG2_E, vec_splat(-127)));
    return vec_select_negative(x, vec_fma(e.scale - 1, e.above, e.gap) / e.below, x);
}

// The normal distribution's tail is 1 / P(|x|)^16: Abramowitz and Stegun's formula 7.1.28, rescaled.
INLINE Vec vec_gelu(Vec x) {
    Vec p = POLYNOMIAL(vec_abs(x), 5.62129966e-6F, 5.10552090e-5F, 3.96861370e-5F, 0.00342273924F,
                       0.0220769985F, 0.0520751630F, 1.04427378F);
    UNROLL for (int i = 0; i < 4; i++) p *= p;
    const Vec tail = 1 / p;
    return x * vec_select_negative(x, tail, 1 - tail);
}

// (1 + tanh(u)) / 2 is sigmoid(2u).
INLINE Vec vec_gelu_tanh(Vec x) {
    return x * vec_sigmoid(x * POLYNOMIAL(x * x, 0.0713548163F, 1.59576912F));
}

// A step of Newton's method, which fails only where the estimate is zero or infinite, and so exact.
INLINE Vec vec_rsqrt(Vec x) {
    const Vec rough = vec_rough_rsqrt(x), error = vec_fma(x * rough, rough, vec_splat(-1));
    return vec_select(error < 1, vec_fma(rough * -0.5F, error, rough), rough);
}

// x = 2^n m with m between the roots of 1/2 and 2, and ln m = 2 atanh((m - 1) / (m + 1)). A subnormal counts
// as zero.
INLINE Vec vec_log(Vec x) {
    const VecInt root_half = (VecInt)vec_splat(0.707106781F), bits = (VecInt)vec_abs(x) - root_half;
    const Vec n = vec_from_int(bits >> 23), m = (Vec)((bits & 0x7fffff) + root_half), s = (m - 1) / (m + 1);
    const Vec usual = vec_fma(n, vec_splat((float)M_LN2),
                              s * POLYNOMIAL(s * s, 0.297875055F, 0.399805088F, 0.666667541F, 2));
    const Vec of_size = vec_select(x < FLT_MIN, vec_splat(-INFINITY), vec_select(x < INFINITY, usual, x));
    return (Vec)((VecInt)of_size | (x < 0)); // all ones are a NaN
}

enum { LARGEST_ANGLE = 8192 };

// Takes off a multiple of pi, in three parts. Up to LARGEST_ANGLE, the products of the first two are exact.
// Adding `shift` rounds the number of half turns, and leaves in the lowest bit whether it is odd.
INLINE Vec vec_sine(Vec x, bool cosine) {
    const float minus_pi[] = {-3.140625F, -0.0009670257568359375F, -6.27832957e-7F};
    const Vec shift = vec_splat(0x1.8p23F), per_pi = vec_splat((float)M_1_PI);
    const Vec shifted = cosine ? vec_fma(x, per_pi, vec_splat(0.5F)) + shift : vec_fma(x, per_pi, shift);
    const Vec turns = cosine ? shifted - shift - 0.5F : shifted - shift;
    UNROLL for (int i = 0; i < 3; i++) x = vec_fma(turns, vec_splat(minus_pi[i]), x);
    const Vec sine = x * POLYNOMIAL(x * x, 2.60577611e-6F, -0.00019809601F, 0.00833306622F, -0.166666595F, 1);
    return (Vec)((VecBits)sine ^ (VecBits)shifted << 31);
}
