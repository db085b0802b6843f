// AVX2 with FMA and F16C: 16 registers of 8 lanes. portable.h says what each function means.
#pragma once

#include <immintrin.h>

enum { LANES = 8 };
// 6 x 2 accumulators, 2 vectors of weights and a broadcast leave one register for an integer product. Floats
// need none, so 4 x 3 fit, with fewer loads.
#define NR_VECTORS 2
#define WIDE_VECTORS 3
#define MR_FOR(vectors) ((vectors) == 1 ? 8 : 12 / (vectors))
#if !defined(__clang__) && !DOT_GROUP
#define STILL_NEEDED(v) __asm__ volatile("" : : "x"(v))
// GCC 14 loads a memcpy's bytes as integers, and the float GEMM has no registers for both those and the
// floats. Earlier ones spill without the memcpy.
#if __GNUC__ >= 14
#define COPY_VECTOR(to, from) _mm256_storeu_ps((float *)(to), _mm256_loadu_ps((const float *)(from)))
#endif
#endif
#define BY_LANE 0
#define INTERLEAVE 4
#define DOT_IS_UNSIGNED true
#define FMA_CYCLES 0.5F
#define PAIR_CYCLES (DOT_GROUP ? 0.5F : 0.6F)
#define DOT_CYCLES 0.5F
#define PLAIN_CYCLES (1.0F / 3)

typedef float Vec __attribute__((vector_size(32)));
typedef int32_t VecInt __attribute__((vector_size(32)));
typedef uint32_t VecBits __attribute__((vector_size(32)));
typedef int16_t VecShort __attribute__((vector_size(32)));
typedef uint8_t VecByte __attribute__((vector_size(32)));

INLINE Vec vec_splat(float x) {
    return _mm256_set1_ps(x);
}

INLINE Vec vec_load_part(const float *from, int count) {
    return _mm256_maskload_ps(from, (__m256i)((VecInt){0, 1, 2, 3, 4, 5, 6, 7} < count));
}

// A masked store takes dozens of micro-operations on AMD cores.
INLINE void vec_store_part(float *to, Vec v, int count) {
    __m128 rest = _mm256_castps256_ps128(v);
    if (count & 4) {
        _mm_storeu_ps(to, rest);
        rest = _mm256_extractf128_ps(v, 1);
        to += 4;
    }
    if (count & 2) {
        memcpy(to, &rest, 2 * sizeof *to);
        rest = _mm_movehl_ps(rest, rest);
        to += 2;
    }
    if (count & 1) _mm_store_ss(to, rest);
}

INLINE Vec vec_fma(Vec a, Vec b, Vec c) {
    return _mm256_fmadd_ps(a, b, c);
}

INLINE Vec vec_select(VecInt mask, Vec yes, Vec no) {
    return _mm256_blendv_ps(no, yes, (Vec)mask);
}

INLINE Vec vec_select_negative(Vec x, Vec yes, Vec no) {
    return _mm256_blendv_ps(no, yes, x);
}

INLINE Vec vec_max(Vec a, Vec b) {
    return _mm256_max_ps(a, b);
}

INLINE Vec vec_min(Vec a, Vec b) {
    return _mm256_min_ps(a, b);
}

INLINE Vec vec_at_least(Vec x, Vec low) {
    return vec_max(low, x);
}

INLINE Vec vec_at_most(Vec x, Vec high) {
    return vec_min(high, x);
}

INLINE Vec vec_round(Vec x) {
    return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

INLINE Vec vec_nearest(Vec x) {
    return vec_round(x);
}

INLINE Vec vec_floor(Vec x) {
    return _mm256_round_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
}

INLINE VecInt vec_round_to_int(Vec x) {
    return (VecInt)_mm256_cvtps_epi32(x);
}

INLINE VecInt vec_to_int(Vec x) {
    return vec_round_to_int(x);
}

INLINE VecInt vec_load_i8(const int8_t *from) {
    return (VecInt)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)from));
}

INLINE VecInt vec_load_u8(const uint8_t *from) {
    return (VecInt)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)from));
}

INLINE VecInt vec_load_i16(const int16_t *from) {
    return (VecInt)_mm256_cvtepi16_epi32(_mm_loadu_si128((const void *)from));
}

#define HAS_LOAD_F16
INLINE Vec vec_load_f16(const uint16_t *from) {
    return _mm256_cvtph_ps(_mm_loadu_si128((const void *)from));
}

INLINE void vec_store_bytes(uint8_t *to, VecInt v) {
    const __m256i halves = _mm256_shuffle_epi8((__m256i)v, _mm256_set1_epi32(0x0c080400));
    _mm_storel_epi64((void *)to,
                     _mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1)));
}

// Packing works within halves of a register, which leaves the groups of four bytes out of order.
INLINE VecByte vec_order_packed(VecByte v) {
    return (VecByte)_mm256_permutevar8x32_epi32((__m256i)v, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

INLINE void store_packed(uint8_t *to, __m256i bytes) {
    _mm256_storeu_si256((void *)to, (__m256i)vec_order_packed((VecByte)bytes));
}

INLINE void vec_store_piece(char *to, VecByte v, int64_t index, int size) {
    const __m128i half =
        index * size < 16 ? _mm256_castsi256_si128((__m256i)v) : _mm256_extracti128_si256((__m256i)v, 1);
    if (size == 16)
        _mm_storeu_si128((void *)to, half);
    else
        _mm_storel_epi64((void *)to, index % 2 ? _mm_unpackhi_epi64(half, half) : half);
}

INLINE VecInt vec_load_two_parts(const char *low, const char *high) {
    return (VecInt)_mm256_inserti128_si256(_mm256_castsi128_si256(_mm_loadu_si128((const void *)low)),
                                           _mm_loadu_si128((const void *)high), 1);
}

INLINE void vec_narrow_bytes(uint8_t *to, const VecInt v[INTERLEAVE], bool is_signed) {
    const __m256i first = _mm256_packs_epi32((__m256i)v[0], (__m256i)v[1]),
                  second = _mm256_packs_epi32((__m256i)v[2], (__m256i)v[3]);
    store_packed(to, is_signed ? _mm256_packs_epi16(first, second) : _mm256_packus_epi16(first, second));
}

// NaN and what is far too low become INT32_MIN, and packing saturates, so the lower bound can wait for the
// bytes.
#define HAS_ROUND_BYTES
INLINE void vec_round_bytes(uint8_t *to, const Vec v[INTERLEAVE], float low, float high, int32_t offset,
                            bool is_signed) {
    __m256i whole[INTERLEAVE];
    UNROLL for (int i = 0; i < INTERLEAVE; i++) whole[i] =
        _mm256_cvtps_epi32(vec_at_most(v[i], vec_splat(high)));
    const __m256i shift = _mm256_set1_epi16((int16_t)offset),
                  least = _mm256_set1_epi8((char)((int32_t)low + offset));
    const __m256i first = _mm256_adds_epi16(_mm256_packs_epi32(whole[0], whole[1]), shift),
                  second = _mm256_adds_epi16(_mm256_packs_epi32(whole[2], whole[3]), shift);
    store_packed(to, is_signed ? _mm256_max_epi8(_mm256_packs_epi16(first, second), least)
                               : _mm256_max_epu8(_mm256_packus_epi16(first, second), least));
}

INLINE void vec_store_i16(int16_t *to, VecInt v) {
    _mm_storeu_si128((void *)to, _mm_packs_epi32(_mm256_castsi256_si128((__m256i)v),
                                                 _mm256_extracti128_si256((__m256i)v, 1)));
}

INLINE VecShort vec_widen_i8(const int8_t *from) {
    return (VecShort)_mm256_cvtepi8_epi16(_mm_loadu_si128((const void *)from));
}

INLINE VecShort vec_widen_u8(const uint8_t *from) {
    return (VecShort)_mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)from));
}

// Given VNNI's intrinsics, GCC copies each sum to another register and back.
#ifndef ACCUMULATE
#define ACCUMULATE(instruction, sum, a, b)                                                                   \
    __asm__("%{vex%} " #instruction " %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b))
#endif

INLINE VecInt vec_dot_pairs(VecShort a, VecShort b, VecInt sum) {
#if DOT_GROUP
    ACCUMULATE(vpdpwssd, sum, a, b);
    return sum;
#else
    sum = (VecInt)_mm256_add_epi32((__m256i)sum, _mm256_madd_epi16((__m256i)a, (__m256i)b));
#ifdef __clang__
    __asm__ volatile("" : "+x"(sum)); // or it regroups successive additions, and runs out of registers
#endif
    return sum;
#endif
}

#if DOT_GROUP
INLINE VecInt vec_dot_bytes(VecInt a, VecInt b, VecInt sum) {
    ACCUMULATE(vpdpbusd, sum, a, b);
    return sum;
}
#endif

INLINE Vec vec_sqrt(Vec x) {
    return _mm256_sqrt_ps(x);
}

INLINE Vec vec_rough_rsqrt(Vec x) {
    return _mm256_rsqrt_ps(x);
}

INLINE float vec_total(Vec v) {
    __m128 half = _mm256_castps256_ps128(v) + _mm256_extractf128_ps(v, 1);
    half += _mm_movehl_ps(half, half);
    return half[0] + half[1];
}

INLINE bool vec_any_negative(VecInt v) {
    return _mm256_movemask_ps((Vec)v) != 0;
}

INLINE float vec_highest(Vec v) {
    __m128 half = _mm_max_ps(_mm256_castps256_ps128(v), _mm256_extractf128_ps(v, 1));
    half = _mm_max_ps(half, _mm_movehl_ps(half, half));
    return _mm_max_ss(half, _mm_movehdup_ps(half))[0];
}

INLINE void vec_transpose(VecInt rows[LANES]) {
    Vec pairs[LANES], quads[LANES];
    UNROLL for (int i = 0; i < LANES; i += 2) {
        pairs[i] = _mm256_unpacklo_ps((Vec)rows[i], (Vec)rows[i + 1]);
        pairs[i + 1] = _mm256_unpackhi_ps((Vec)rows[i], (Vec)rows[i + 1]);
    }
    UNROLL for (int i = 0; i < LANES; i += 2) {
        const int first = (i & 4) + (i >> 1 & 1);
        quads[i] = _mm256_shuffle_ps(pairs[first], pairs[first + 2], 0x44);
        quads[i + 1] = _mm256_shuffle_ps(pairs[first], pairs[first + 2], 0xee);
    }
    UNROLL for (int i = 0; i < LANES / 2; i++) {
        rows[i] = (VecInt)_mm256_insertf128_ps(quads[i], _mm256_castps256_ps128(quads[i + 4]), 1);
        rows[i + 4] = (VecInt)_mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
    }
}

#define MM(name) _mm256_##name
typedef __m256i Whole;
#include "backends/cpu/vector/x86.h"

// A shuffle looks up 16 entries by bits 0 to 3, and gives zero where bit 7 is set. Blends decide bits 4 to 6.
INLINE void vec_look_up(const uint8_t table[256], const uint8_t *from, uint8_t *to) {
    const __m256i low = _mm256_loadu_si256((const void *)from), high = low ^ _mm256_set1_epi8(INT8_MIN);
    const __m128i *parts = (const void *)table;
    __m256i found[8];
    UNROLL for (int i = 0; i < 8; i++) {
        found[i] = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128(parts + i)), low) |
                   _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128(parts + i + 8)), high);
        UNROLL for (int bit = 0; bit < 3; bit++) {
            if ((i + 1) % (2 << bit) == 0)
                found[i] =
                    _mm256_blendv_epi8(found[i - (1 << bit)], found[i], _mm256_slli_epi16(low, 3 - bit));
        }
    }
    _mm256_storeu_si256((void *)to, found[7]);
}
