// What an elementwise kernel does with one vector: loading, each function in each type, and storing.
#pragma once

#include "backends/cpu/kernels/lanes.h"
#include "backends/cpu/vector/functions.h"

// Bilinear resizing's last pass is no node's function, so it takes the spare number.
#define FN_BLEND FN_COUNT

// Up to FN_SQUARED_DIFFERENCE these round exactly as scalar_function does.
INLINE Vec apply(Function function, Vec a, Vec b, float alpha) {
    switch (function) {
    case FN_ABS: return vec_abs(a);
    case FN_NEG: return -a;
    case FN_SQUARE: return a * a;
    case FN_SQRT: return vec_sqrt(a);
    case FN_SIGN: return (Vec)((VecInt)vec_with_sign(vec_splat(1), a) & (vec_abs(a) > 0));
    case FN_LEAKY_RELU: return vec_select(a > 0, a, a * alpha);
    case FN_BLEND: return a + (b - a) * alpha;
    case FN_ADD: return a + b;
    case FN_SUB: return a - b;
    case FN_MUL: return a * b;
    case FN_DIV: return a / b;
    case FN_MIN: return vec_select(a < b, a, b);
    case FN_MAX: return vec_select(a > b, a, b);
    case FN_PRELU: return vec_select(a >= 0, a, a * b);
    case FN_SQUARED_DIFFERENCE: return (a - b) * (a - b);
    case FN_RSQRT: return vec_rsqrt(a);
    case FN_EXP: return vec_exp(a);
    case FN_LOG: return vec_log(a);
    case FN_TANH: return vec_tanh(a);
    case FN_SIGMOID: return vec_sigmoid(a);
    case FN_SILU: return vec_silu(a);
    case FN_GELU: return vec_gelu(a);
    case FN_GELU_TANH: return vec_gelu_tanh(a);
    case FN_HARD_SWISH: return vec_hard_swish(a);
    case FN_ELU: return vec_elu(a);
    case FN_SIN: return vec_sine(a, false);
    case FN_COS: return vec_sine(a, true);
    case FN_ROUND: return vec_nearest(a);
    case FN_FLOOR: return vec_floor(a);
    case FN_CEIL: return -vec_floor(-a);
    default: return a;
    }
}

INLINE VecInt apply_to_integers(Function function, Type type, VecInt a, VecInt b) {
    typedef uint16_t Shorts __attribute__((vector_size(sizeof(Vec))));
    const VecBits x = (VecBits)a, y = (VecBits)b;
    switch (function) {
    case FN_NEG: return (VecInt)-x;
    case FN_ABS: return stored_extreme(type, true, a, (VecInt)-x);
    case FN_SIGN: return (a < 0) - (a > 0);
    case FN_ADD: return type == TYPE_I16 ? (VecInt)((Shorts)a + (Shorts)b) : (VecInt)(x + y);
    case FN_SUB: return type == TYPE_I16 ? (VecInt)((Shorts)a - (Shorts)b) : (VecInt)(x - y);
    case FN_MUL: return type == TYPE_I16 ? (VecInt)((Shorts)a * (Shorts)b) : (VecInt)(x * y);
    case FN_SQUARED_DIFFERENCE: return (VecInt)((x - y) * (x - y));
    default: return stored_extreme(type, function == FN_MAX, a, b);
    }
}

#define COMPARE(function, a, b)                                                                              \
    ((function) == FN_EQUAL       ? (a) == (b)                                                               \
     : (function) == FN_NOT_EQUAL ? (a) != (b)                                                               \
     : (function) == FN_LESS      ? (a) < (b)                                                                \
                                  : (a) <= (b))

INLINE VecInt apply_to_longs(Function function, VecLong a, VecLong b) {
    typedef uint64_t Wrapping __attribute__((vector_size(sizeof(Vec))));
    switch (function) {
    case FN_NEG: return (VecInt) - (Wrapping)a;
    case FN_ADD: return (VecInt)((Wrapping)a + (Wrapping)b);
    case FN_SUB: return (VecInt)((Wrapping)a - (Wrapping)b);
    case FN_MUL: return (VecInt)((Wrapping)a * (Wrapping)b);
    case FN_MIN: return (VecInt)(b ^ ((a ^ b) & (a < b)));
    case FN_MAX: return (VecInt)(b ^ ((a ^ b) & (a > b)));
    case FN_CAST: return (VecInt)a;
    default: return (VecInt)(1 & COMPARE(function, a, b));
    }
}

// Two vectors of int64 give one of results.
INLINE VecInt narrow_longs(Function function, const char *a, const char *b) {
    VecInt wide[2];
    UNROLL for (int i = 0; i < 2; i++) wide[i] =
        apply_to_longs(function, (VecLong)vec_load_i32((const int32_t *)a + i * LANES),
                       (VecLong)vec_load_i32((const int32_t *)b + i * LANES));
    return pick_lanes(wide[0], wide[1], 2 * lane_numbers());
}

// With whole scales. An int8 counts as 128 more, and so as a uint8.
INLINE VecInt apply_to_bytes(Function function, Type type, VecByte a, VecByte b, const Params *params) {
    const Rounding *rounding = &params->rounding;
    const uint8_t flip = type == TYPE_I8 ? 0x80 : 0, offset = (uint8_t)(rounding->zero_point + flip);
    const int16_t zeros[] = {(int16_t)(params->zero_point[0] + flip),
                             (int16_t)(params->zero_point[1] + flip)};
    const int16_t m = (int16_t)params->scale[0],
                  n = (int16_t)(function == FN_SUB ? -params->scale[1] : params->scale[1]);
    const int32_t correction = function == FN_MUL ? 0 : m * zeros[0] + n * zeros[1];
    VecInt whole[4];
    Vec scaled[4];
    if (function == FN_MUL)
        vec_multiply_bytes(a ^ flip, b ^ flip, zeros[0], zeros[1], whole);
    else
        vec_weigh_bytes(a ^ flip, b ^ flip, m, n, whole);
    UNROLL for (int i = 0; i < 4; i++) scaled[i] = vec_from_int(whole[i] - correction) * params->multiplier;
    return clamp_stored(type, (VecInt)(vec_pack_bytes(scaled, offset) ^ flip), rounding);
}

// float_to_half, extended by its sign.
INLINE VecInt halve_lanes(Vec x) {
    const Vec size = vec_min(vec_abs(x), vec_splat(65520));
    const VecInt least = (VecInt)vec_splat(0x1p-14F),
                 exponent = stored_extreme(TYPE_I32, true, (VecInt)size & 0x7f800000, least);
    const VecInt bits = ((exponent - least) >> 13) + ((VecInt)(size + (Vec)(exponent + (13 << 23))) & 0xfff);
    return ((VecInt)x >> 16 & INT16_MIN) |
           (VecInt)vec_select(vec_abs(x) >= 0, (Vec)bits, (Vec)((VecInt){0} + 0x7e00));
}

// To an integer: towards zero, and saturating. NaN gives the largest value.
INLINE VecInt cast_lanes(Type type, Vec x) {
    if (type == TYPE_BOOL) return 1 & (x != 0);
    if (type == TYPE_F16) return halve_lanes(x);
    const int32_t most = type == TYPE_I32  ? INT32_MAX - 127
                         : type == TYPE_U8 ? UINT8_MAX
                                           : INT16_MAX; // floats hold these
    const float least = type == TYPE_I32 ? (float)INT32_MIN : type == TYPE_U8 ? 0 : INT16_MIN;
    const VecInt whole =
        __builtin_convertvector(vec_max(vec_min(x, vec_splat((float)most)), vec_splat(least)), VecInt);
    return type == TYPE_I32 ? whole | (~(x < 0x1p31F) & 127) : whole;
}

typedef struct {
    Function function;
    Type from, to;
    bool packed;    // the elements are not widened, and fill the vector
    bool unbounded; // a float result needs no clamp
} Kind;

INLINE bool is_binary(Kind kind) {
    return kind.function >= FN_ADD;
}

// Whether the result is a real number, which the params clamp or round.
INLINE bool gives_reals(Kind kind) {
    return !kind.packed && !kind.unbounded && kind.to != TYPE_BOOL && kind.function != FN_CAST;
}

INLINE int lanes_of(Kind kind) {
    return kind.packed ? (int)sizeof(Vec) / element_size(kind.from) : LANES;
}

// Real values, or else the bits of integers.
INLINE Vec load_operand(Kind kind, const char *from, const Params *params, int input) {
    const VecInt stored = load_lanes(kind.packed ? TYPE_I32 : kind.from, from, LANES);
    if (kind.packed || kind.from == TYPE_F32 || kind.to == TYPE_BOOL) return (Vec)stored;
    return vec_from_int(stored - params->zero_point[input]) * params->scale[input];
}

// All but the rounding.
INLINE Vec compute(Kind kind, Vec a, Vec b, const Params *params) {
    const Function function = kind.function;
    if (is_byte_arithmetic(function, kind.from))
        return (Vec)apply_to_bytes(function, kind.from, (VecByte)a, (VecByte)b, params);
    if (kind.from == TYPE_I64) return (Vec)apply_to_longs(function, (VecLong)a, (VecLong)b);
    if (kind.packed) return (Vec)apply_to_integers(function, kind.from, (VecInt)a, (VecInt)b);
    if (function == FN_CAST) return (Vec)cast_lanes(kind.to, a);
    if (kind.to == TYPE_BOOL)
        return (Vec)(1 & (kind.from == TYPE_F32 ? COMPARE(function, a, b)
                                                : COMPARE(function, (VecInt)a, (VecInt)b)));
    const Vec result = apply(function, a, b, params->alpha);
    return kind.to == TYPE_F32 ? result : result * params->multiplier;
}

INLINE void store_result(Kind kind, char *to, Vec result, const Params *params) {
    const bool rounds = kind.to != TYPE_F32 || is_binary(kind) || kind.function <= FN_CLAMP;
    const VecInt stored =
        gives_reals(kind) && rounds ? round_lanes(kind.to, result, &params->rounding) : (VecInt)result;
    store_lanes(kind.packed ? TYPE_I32 : kind.to, to, stored, LANES);
}

INLINE void store_results(Kind kind, char *to, const Vec results[INTERLEAVE], const Params *params) {
    const int64_t bytes = (int64_t)lanes_of(kind) * element_size(kind.to);
    const Rounding *rounding = &params->rounding;
    if (bytes > LANES) {
        UNROLL for (int v = 0; v < INTERLEAVE; v++) store_result(kind, to + v * bytes, results[v], params);
    } else if (gives_reals(kind)) {
        vec_round_bytes((uint8_t *)to, results, rounding->low, rounding->high, rounding->zero_point,
                        kind.to == TYPE_I8);
    } else {
        VecInt stored[INTERLEAVE];
        UNROLL for (int v = 0; v < INTERLEAVE; v++) stored[v] = (VecInt)results[v];
        vec_narrow_bytes((uint8_t *)to, stored, false);
    }
}

// Where the operands of a row are read, and how many bytes apart their vectors lie.
typedef struct {
    const char *a, *b;
    int64_t a_stride, b_stride;
} Operands;
