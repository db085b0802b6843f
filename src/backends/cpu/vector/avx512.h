// AVX-512 (F, BW, DQ and VL), with or without VNNI: 32 registers of 16 lanes. portable.h says what each
// function means.
#pragma once

#include <immintrin.h>

enum { LANES = 16 };
// Each row needs a pointer, so it is the general registers that limit the height.
#define NR_VECTORS 2
#define MR_FOR(vectors) 8
#if !defined(__clang__) && !DOT_GROUP && defined(__AVX512F__)
#define STILL_NEEDED(v) __asm__ volatile("" : : "v"(v))
#endif
#define BY_LANE 0
#define INTERLEAVE 2
#define DOT_IS_UNSIGNED true
#define FMA_CYCLES 0.5F
#define PAIR_CYCLES (DOT_GROUP ? 0.5F : 1.0F)
#define DOT_CYCLES 0.5F
#define PLAIN_CYCLES 0.5F

typedef float Vec __attribute__((vector_size(64)));
typedef int32_t VecInt __attribute__((vector_size(64)));
typedef uint32_t VecBits __attribute__((vector_size(64)));
typedef int16_t VecShort __attribute__((vector_size(64)));
typedef uint8_t VecByte __attribute__((vector_size(64)));

// For a memcpy GCC stores the vector as bytes, which takes Skylake longer.
#define COPY_VECTOR(to, from) _mm512_storeu_ps((float *)(to), _mm512_loadu_ps((const float *)(from)))

INLINE Vec vec_splat(float x) {
    return _mm512_set1_ps(x);
}

INLINE Vec vec_load_part(const float *from, int count) {
    return _mm512_maskz_loadu_ps((__mmask16)((1U << count) - 1), from);
}

INLINE void vec_store_part(float *to, Vec v, int count) {
    _mm512_mask_storeu_ps(to, (__mmask16)((1U << count) - 1), v);
}

// The first `count` bytes, fewer than a vector's. With these, narrow rows need no loop over their elements.
#define MASKS_BYTES 1

INLINE VecByte vec_load_first_bytes(const void *from, int64_t count) {
    return (VecByte)_mm512_maskz_loadu_epi8((1ULL << count) - 1, from);
}

INLINE void vec_store_first_bytes(void *to, VecByte v, int64_t count) {
    _mm512_mask_storeu_epi8(to, (1ULL << count) - 1, (__m512i)v);
}

INLINE void vec_store_bytes_part(uint8_t *to, VecInt v, int count) {
    _mm512_mask_cvtepi32_storeu_epi8(to, (__mmask16)((1U << count) - 1), (__m512i)v);
}

INLINE Vec vec_fma(Vec a, Vec b, Vec c) {
    return _mm512_fmadd_ps(a, b, c);
}

INLINE Vec vec_select(VecInt mask, Vec yes, Vec no) {
    return (Vec)((mask & (VecInt)yes) | (~mask & (VecInt)no));
}

INLINE Vec vec_select_negative(Vec x, Vec yes, Vec no) {
    return _mm512_mask_blend_ps(_mm512_movepi32_mask((__m512i)x), no, yes);
}

INLINE Vec vec_max(Vec a, Vec b) {
    return _mm512_max_ps(a, b);
}

INLINE Vec vec_min(Vec a, Vec b) {
    return _mm512_min_ps(a, b);
}

INLINE Vec vec_at_least(Vec x, Vec low) {
    return vec_max(low, x);
}

INLINE Vec vec_at_most(Vec x, Vec high) {
    return vec_min(high, x);
}

// Two additions cost no more than vrndscaleps.
INLINE Vec vec_round(Vec x) {
    return (x + 0x1.8p23F) - 0x1.8p23F;
}

INLINE Vec vec_nearest(Vec x) {
    return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

INLINE Vec vec_floor(Vec x) {
    return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
}

INLINE VecInt vec_round_to_int(Vec x) {
    return (VecInt)_mm512_cvtps_epi32(x);
}

INLINE VecInt vec_to_int(Vec x) {
    return vec_round_to_int(x);
}

INLINE VecInt vec_load_i8(const int8_t *from) {
    return (VecInt)_mm512_cvtepi8_epi32(_mm_loadu_si128((const void *)from));
}

INLINE VecInt vec_load_u8(const uint8_t *from) {
    return (VecInt)_mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)from));
}

INLINE VecInt vec_load_i16(const int16_t *from) {
    return (VecInt)_mm512_cvtepi16_epi32(_mm256_loadu_si256((const void *)from));
}

#define HAS_LOAD_F16
INLINE Vec vec_load_f16(const uint16_t *from) {
    return _mm512_cvtph_ps(_mm256_loadu_si256((const void *)from));
}

INLINE void vec_store_bytes(uint8_t *to, VecInt v) {
    _mm_storeu_si128((void *)to, _mm512_cvtepi32_epi8((__m512i)v));
}

INLINE void vec_narrow_bytes(uint8_t *to, const VecInt v[INTERLEAVE], bool is_signed) {
    (void)is_signed;
    UNROLL for (int64_t i = 0; i < INTERLEAVE; i++) vec_store_bytes(to + i * LANES, v[i]);
}

INLINE VecByte vec_order_packed(VecByte v) {
    const VecInt order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    return (VecByte)_mm512_permutexvar_epi32((__m512i)order, (__m512i)v);
}

// As in avx2.h.
#define HAS_ROUND_BYTES
INLINE void vec_round_bytes(uint8_t *to, const Vec v[INTERLEAVE], float low, float high, int32_t offset,
                            bool is_signed) {
    const __m512i shorts =
        _mm512_adds_epi16(_mm512_packs_epi32(_mm512_cvtps_epi32(vec_at_most(v[0], vec_splat(high))),
                                             _mm512_cvtps_epi32(vec_at_most(v[1], vec_splat(high)))),
                          _mm512_set1_epi16((int16_t)offset));
    const __m512i packed =
        is_signed ? _mm512_packs_epi16(shorts, shorts) : _mm512_packus_epi16(shorts, shorts);
    const __m256i bytes = _mm512_castsi512_si256((__m512i)vec_order_packed((VecByte)packed)),
                  least = _mm256_set1_epi8((char)((int32_t)low + offset));
    _mm256_storeu_si256((void *)to,
                        is_signed ? _mm256_max_epi8(bytes, least) : _mm256_max_epu8(bytes, least));
}

INLINE void vec_store_piece(char *to, VecByte v, int64_t index, int size) {
    const __m256i half =
        index * size < 32 ? _mm512_castsi512_si256((__m512i)v) : _mm512_extracti64x4_epi64((__m512i)v, 1);
    if (size == 32)
        _mm256_storeu_si256((void *)to, half);
    else
        _mm_storeu_si128((void *)to,
                         index % 2 ? _mm256_extracti128_si256(half, 1) : _mm256_castsi256_si128(half));
}

INLINE VecInt vec_load_two_parts(const char *low, const char *high) {
    return (VecInt)_mm512_inserti64x4(_mm512_castsi256_si512(_mm256_loadu_si256((const void *)low)),
                                      _mm256_loadu_si256((const void *)high), 1);
}

INLINE void vec_store_i16(int16_t *to, VecInt v) {
    _mm256_storeu_si256((void *)to, _mm512_cvtepi32_epi16((__m512i)v));
}

INLINE VecShort vec_widen_i8(const int8_t *from) {
    return (VecShort)_mm512_cvtepi8_epi16(_mm256_loadu_si256((const void *)from));
}

INLINE VecShort vec_widen_u8(const uint8_t *from) {
    return (VecShort)_mm512_cvtepu8_epi16(_mm256_loadu_si256((const void *)from));
}

// As in avx2.h.
#ifndef ACCUMULATE
#define ACCUMULATE(instruction, sum, a, b) __asm__(#instruction " %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#define KEEP_IN_ORDER(sum) __asm__ volatile("" : "+v"(sum))
#endif

INLINE VecInt vec_dot_pairs(VecShort a, VecShort b, VecInt sum) {
#if DOT_GROUP
    ACCUMULATE(vpdpwssd, sum, a, b);
    return sum;
#else
    sum = (VecInt)_mm512_add_epi32((__m512i)sum, _mm512_madd_epi16((__m512i)a, (__m512i)b));
    KEEP_IN_ORDER(sum);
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
    return _mm512_sqrt_ps(x);
}

INLINE Vec vec_rough_rsqrt(Vec x) {
    return _mm512_rsqrt14_ps(x);
}

INLINE float vec_total(Vec v) {
    return _mm512_reduce_add_ps(v);
}

INLINE bool vec_any_negative(VecInt v) {
    return _mm512_movepi32_mask((__m512i)v) != 0;
}

INLINE float vec_highest(Vec v) {
    return _mm512_reduce_max_ps(v);
}

// Four rounds of interleaving the first half of the rows with the second.
INLINE void vec_transpose(VecInt rows[LANES]) {
    const VecInt low = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23}, high = low + 8;
    UNROLL for (int round = 0; round < 4; round++) {
        VecInt next[LANES];
        UNROLL for (int i = 0; i < LANES; i++) {
            next[i] = (VecInt)_mm512_permutex2var_epi32((__m512i)rows[i / 2], (__m512i)(i % 2 ? high : low),
                                                        (__m512i)rows[i / 2 + 8]);
        }
        UNROLL for (int i = 0; i < LANES; i++) rows[i] = next[i];
    }
}

#define MM(name) _mm512_##name
typedef __m512i Whole;
#include "backends/cpu/vector/x86.h"

// The table as 128 words, of which a permutation looks up 64.
INLINE __m256i look_up_half(const uint8_t table[256], const uint8_t *from) {
    const VecShort index = vec_widen_u8(from);
    __m512i found[2];
    UNROLL for (int64_t i = 0; i < 2; i++) {
        found[i] = _mm512_permutex2var_epi16(_mm512_loadu_si512(table + 128 * i), (__m512i)(index >> 1),
                                             _mm512_loadu_si512(table + 128 * i + 64));
    }
    const __m512i words =
        _mm512_mask_blend_epi16(_mm512_movepi16_mask((__m512i)(127 - index)), found[0], found[1]);
    return _mm512_cvtepi16_epi8(_mm512_srlv_epi16(words, (__m512i)((index & 1) << 3)));
}

// VBMI permutes bytes. Only this function gains by it, so it is no instruction set of its own.
#ifndef HAS_VBMI
#define HAS_VBMI __builtin_cpu_supports("avx512vbmi")
#define PERMUTE_BYTES(low, index, high)                                                                      \
    __asm__ volatile("vpermt2b %2, %1, %0" : "+v"(low) : "v"(index), "v"(high))
#endif

INLINE void vec_look_up(const uint8_t table[256], const uint8_t *from, uint8_t *to) {
    if (HAS_VBMI) {
        const __m512i index = _mm512_loadu_si512(from);
        __m512i found[2];
        UNROLL for (int64_t i = 0; i < 2; i++) {
            found[i] = _mm512_loadu_si512(table + 128 * i);
            PERMUTE_BYTES(found[i], index, _mm512_loadu_si512(table + 128 * i + 64));
        }
        _mm512_storeu_si512(to, _mm512_mask_blend_epi8(_mm512_movepi8_mask(index), found[0], found[1]));
        return;
    }
    _mm256_storeu_si256((void *)to, look_up_half(table, from));
    _mm256_storeu_si256((void *)(to + 32), look_up_half(table, from + 32));
}
