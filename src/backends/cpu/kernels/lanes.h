// Vectors of a tensor's elements, whatever their type. Kernels pass a constant type, so the switches vanish,
// and a `count` of LANES wherever they can.
//
// A row of at least LANES elements needs no partial vector: its last vector overlaps the one before.
#pragma once

#include "backends/cpu/kernels/kernels.h"

INLINE int element_size(Type type) {
    return type == TYPE_F32 ? 4 : type == TYPE_I16 ? 2 : 1;
}

// A float comes as its bits.
INLINE int32_t load_element(Type type, const char *from) {
    int32_t whole = 0;
    int16_t half = 0;
    switch (type) {
    case TYPE_F32: memcpy(&whole, from, sizeof whole); return whole;
    case TYPE_I16: memcpy(&half, from, sizeof half); return half;
    case TYPE_I8: return *(const int8_t *)from;
    default: return *(const uint8_t *)from;
    }
}

INLINE void store_element(Type type, char *to, int32_t value) {
    const int16_t half = (int16_t)value;
    switch (type) {
    case TYPE_F32: memcpy(to, &value, sizeof value); break;
    case TYPE_I16: memcpy(to, &half, sizeof half); break;
    default: *(uint8_t *)to = (uint8_t)value; break;
    }
}

INLINE VecInt lane_numbers(void) {
    VecInt numbers = {0};
    UNROLL for (int i = 0; i < LANES; i++) numbers[i] = i;
    return numbers;
}

// Lanes from `count` on are zero.
INLINE VecInt load_lanes(Type type, const char *from, int count) {
    if (type == TYPE_F32) return (VecInt)vec_load_some((const float *)from, count);
    if (count < LANES) {
        VecInt v = {0};
        for (int64_t i = 0; i < count; i++)
            v |= (lane_numbers() == (int32_t)i) & load_element(type, from + i * element_size(type));
        return v;
    }
    if (type == TYPE_I16) return vec_load_i16((const int16_t *)from);
    return type == TYPE_I8 ? vec_load_i8((const int8_t *)from) : vec_load_u8((const uint8_t *)from);
}

INLINE void store_lanes(Type type, char *to, VecInt v, int count) {
    if (type == TYPE_F32)
        vec_store_some((float *)to, (Vec)v, count);
    else if (count < LANES)
        for (int64_t i = 0; i < count; i++) store_element(type, to + i * element_size(type), v[i]);
    else if (type == TYPE_I16)
        vec_store_i16((int16_t *)to, v);
    else
        vec_store_bytes((uint8_t *)to, v);
}

INLINE Vec lanes_as_floats(Type type, VecInt v) {
    return type == TYPE_F32 ? (Vec)v : vec_from_int(v);
}

// round_to, lane by lane; a float is only clamped.
INLINE VecInt round_lanes(Type type, Vec scaled, const Rounding *rounding) {
    const Vec low = vec_splat(rounding->low), high = vec_splat(rounding->high);
    if (type == TYPE_F32) return (VecInt)vec_clamp(scaled, low, high);
    return vec_round_to_int(vec_min(vec_max(scaled, low), high)) + rounding->zero_point;
}

// Runs the statements for each vector of a row: `i` is its first column and `count` its number of lanes.
#define EACH_PART(columns, ...)                                                                              \
    do {                                                                                                     \
        int i = 0;                                                                                           \
        for (const int count = LANES; i <= (columns)-LANES; i += LANES) {                                    \
            __VA_ARGS__;                                                                                     \
        }                                                                                                    \
        const int count = (columns) % LANES;                                                                 \
        if (count > 0) {                                                                                     \
            __VA_ARGS__;                                                                                     \
        }                                                                                                    \
    } while (0)

#define EACH_INTEGER_TYPE(X, ...) X(TYPE_I8, __VA_ARGS__) X(TYPE_U8, __VA_ARGS__) X(TYPE_I16, __VA_ARGS__)
#define EACH_TYPE(X, ...) X(TYPE_F32, __VA_ARGS__) EACH_INTEGER_TYPE(X, __VA_ARGS__)
