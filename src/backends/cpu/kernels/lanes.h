// Vectors of a tensor's elements, whatever their type. Kernels pass a constant type, so the switches vanish,
// and a `count` of LANES wherever they can.
//
// A row of at least LANES elements needs no partial vector: its last vector overlaps the one before.
#pragma once

#include "backends/cpu/kernels/kernels.h"

typedef int64_t VecLong __attribute__((vector_size(sizeof(Vec))));

INLINE int element_size(Type type) {
    return type == TYPE_I64                       ? 8
           : type == TYPE_F32 || type == TYPE_I32 ? 4
           : type == TYPE_I16 || type == TYPE_F16 ? 2
                                                  : 1;
}

// A float comes as its bits.
INLINE int32_t load_element(Type type, const char *from) {
    int32_t whole = 0;
    int16_t half = 0;
    switch (type) {
    case TYPE_I32:
    case TYPE_F32: memcpy(&whole, from, sizeof whole); return whole;
    case TYPE_I16: memcpy(&half, from, sizeof half); return half;
    case TYPE_I8: return *(const int8_t *)from;
    default: return *(const uint8_t *)from;
    }
}

INLINE void store_element(Type type, char *to, int32_t value) {
    const int16_t half = (int16_t)value;
    switch (type) {
    case TYPE_I32:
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

// Lanes of a and then b, by constant numbers.
INLINE VecInt pick_lanes(VecInt a, VecInt b, VecInt numbers) {
#ifdef __clang__
    VecInt picked = {0};
    UNROLL for (int i = 0; i < LANES; i++) picked[i] = (numbers[i] < LANES ? a : b)[numbers[i] % LANES];
    return picked;
#else
    return __builtin_shuffle(a, b, numbers);
#endif
}

// Fewer bytes than a vector, as a few loads and stores of fixed sizes.
INLINE void copy_few(char *to, const char *from, int bytes) {
    if (bytes >= 8) {
        memcpy(to, from, (size_t)bytes);
    } else if (bytes >= 4) {
        memcpy(to, from, 4);
        memcpy(to + bytes - 4, from + bytes - 4, 4);
    } else {
        to[0] = from[0], to[bytes / 2] = from[bytes / 2], to[bytes - 1] = from[bytes - 1];
    }
}

// Up to 7 bytes, put together in a register: a wide load would have to wait for narrow stores to finish.
INLINE uint64_t load_few(const char *from, int bytes) {
    const uint8_t *at = (const uint8_t *)from;
    if (bytes < 4)
        return at[0] | (uint32_t)at[bytes / 2] << bytes / 2 * 8 | (uint32_t)at[bytes - 1] << (bytes - 1) * 8;
    const uint64_t first = (uint32_t)load_element(TYPE_F32, from),
                   last = (uint32_t)load_element(TYPE_F32, from + bytes - 4);
    return first | last << (bytes - 4) * 8;
}

// Lanes from `count` on are zero.
INLINE VecInt load_lanes(Type type, const char *from, int count) {
    if (element_size(type) == 4) return (VecInt)vec_load_some((const float *)from, count);
    _Alignas(8) int16_t spare[LANES] = {0};
    if (count < LANES) {
        const int bytes = count * element_size(type);
        const uint64_t word = load_few(from, MIN(bytes, 7));
        memcpy(spare, &word, sizeof word);
        if (bytes > 7) memcpy(spare, from, (size_t)bytes);
        from = (const char *)spare;
    }
    if (type == TYPE_I16) return vec_load_i16((const int16_t *)from);
    return type == TYPE_I8 ? vec_load_i8((const int8_t *)from) : vec_load_u8((const uint8_t *)from);
}

INLINE void store_lanes(Type type, char *to, VecInt v, int count) {
    int16_t spare[LANES] = {0};
    void *whole = count < LANES ? (void *)spare : to;
    if (element_size(type) == 4)
        vec_store_some((float *)to, (Vec)v, count);
    else if (element_size(type) == 2)
        vec_store_i16(whole, v);
    else
        vec_store_bytes(whole, v);
    if (element_size(type) < 4 && count < LANES) copy_few(to, whole, count * element_size(type));
}

// A whole vector of one element, of 1, 2, 4 or 8 bytes.
INLINE VecInt repeated(const char *element, int size) {
    int64_t word = 0;
    switch (size) {
    case 1: return (VecInt)((VecByte){0} + *(const uint8_t *)element);
    case 2: return (VecInt)((VecShort){0} + (int16_t)load_element(TYPE_I16, element));
    case 4: return (VecInt){0} + load_element(TYPE_I32, element);
    default: memcpy(&word, element, sizeof word); return (VecInt)((VecLong){0} + word);
    }
}

// The larger or smaller of each pair of plain integers, in vectors that are full of them.
INLINE VecInt stored_extreme(Type type, bool largest, VecInt a, VecInt b) {
    return vec_extreme(a, b, largest, element_size(type), type != TYPE_U8);
}

INLINE VecInt splat_stored(Type type, int32_t value) {
    return element_size(type) == 1 ? (VecInt)((VecByte){0} + (uint8_t)value) : (VecInt){0} + value;
}

// Holds bytes, or int32, within a rounding's bounds.
INLINE VecInt clamp_stored(Type type, VecInt v, const Rounding *rounding) {
    v = stored_extreme(type, true, v, splat_stored(type, (int32_t)rounding->low + rounding->zero_point));
    return stored_extreme(type, false, v, splat_stored(type, (int32_t)rounding->high + rounding->zero_point));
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

// move.c's kernels, which others use too.
void PER_ISA(copy_matrix)(const MatrixMove *given);
void PER_ISA(fill_matrix)(const MatrixMove *matrix);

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
