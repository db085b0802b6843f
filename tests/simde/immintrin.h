// Stands in for the compiler's header, so that the AVX-512 and VNNI kernels run on AVX2. SIMDe has most of
// the intrinsics; the rest are here, lane by lane, as Intel's guide defines them.
#include_next <immintrin.h>

#ifndef EMULATED_INTRINSICS
#define EMULATED_INTRINSICS

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

// Emulated vectors do not fit in registers anyway, and these would make the build many times slower.
#undef UNROLL
#define UNROLL
#undef INLINE
#define INLINE static inline

#undef _mm512_madd_epi16 // SIMDe 0.7's alias has the wrong arguments
#define _mm512_madd_epi16 simde_mm512_madd_epi16

#define vpdpbusd(x) _Generic((x), __m256i : simde_mm256_dpbusd_epi32, __m512i : simde_mm512_dpbusd_epi32)
#define vpdpwssd(x) _Generic((x), __m256i : simde_mm256_dpwssd_epi32, __m512i : simde_mm512_dpwssd_epi32)
#define ACCUMULATE(instruction, sum, a, b)                                                                   \
    typedef long long Operand __attribute__((vector_size(sizeof(sum))));                                     \
    (sum) = (VecInt)instruction((Operand)(sum))((Operand)(sum), (Operand)(a), (Operand)(b))

// The high halves are added first. Products of bf16 are exact in float32.
#define ADD_BF16_PAIRS(sum, a, b)                                                                            \
    (sum) = (sum) + (Vec)((VecBits)(a) >> 16 << 16) * (Vec)((VecBits)(b) >> 16 << 16) +                      \
            (Vec)((VecBits)(a) << 16) * (Vec)((VecBits)(b) << 16)

// To the nearest, and ties to even. A NaN becomes quiet, and a subnormal zero.
#define ROUND_TO_BF16(both, first, second) (both) = (VecInt)narrow_to_bf16((__m512)(first), (__m512)(second))
static inline __m512i narrow_to_bf16(__m512 first, __m512 second) {
    uint16_t halves __attribute__((vector_size(64)));
    for (int i = 0; i < 32; i++) {
        const union {
            float value;
            uint32_t bits;
        } x = {i < 16 ? first[i] : second[i - 16]};
        halves[i] = x.value != x.value    ? x.bits >> 16 | 0x40
                    : x.bits & 0x7f800000 ? (x.bits + 0x7fff + (x.bits >> 16 & 1)) >> 16
                                          : x.bits >> 16 & 0x8000;
    }
    return (__m512i)halves;
}

#define KEEP_IN_ORDER(sum) (void)(sum)

// Most processors with AVX-512 have VBMI, so this build tests the path for those that do not.
#define HAS_VBMI false
#define PERMUTE_BYTES(low, index, high)

// C's conversions extend by the source's sign, and truncate.
#define CONVERT(x, From, To, count, Result)                                                                  \
    ((Result) __builtin_convertvector((From __attribute__((vector_size((count) * sizeof(From)))))(x),        \
                                      To __attribute__((vector_size((count) * sizeof(To))))))
#define _mm512_cvtepi8_epi32(x) CONVERT(x, int8_t, int32_t, 16, __m512i)
#define _mm512_cvtepu8_epi32(x) CONVERT(x, uint8_t, int32_t, 16, __m512i)
#define _mm512_cvtepi16_epi32(x) CONVERT(x, int16_t, int32_t, 16, __m512i)
#define _mm512_cvtepu8_epi16(x) CONVERT(x, uint8_t, int16_t, 32, __m512i)
#define _mm512_cvtepi32_epi8(x) CONVERT(x, int32_t, int8_t, 16, __m128i)
#define _mm512_cvtepi32_epi16(x) CONVERT(x, int32_t, int16_t, 16, __m256i)

#undef _mm512_cvtph_ps
#define _mm512_cvtph_ps widen_halves_of
static inline __m512 widen_halves_of(__m256i halves) {
    __m512 x;
    for (int i = 0; i < 16; i++) x[i] = _cvtsh_ss(((__v16hu)halves)[i]);
    return x;
}

#define _mm512_cvtps_epi32 round_to_integers
static inline __m512i round_to_integers(__m512 x) {
    int32_t rounded __attribute__((vector_size(64)));
    for (int i = 0; i < 16; i++) rounded[i] = _mm_cvtss_si32(_mm_set_ss(x[i]));
    return (__m512i)rounded;
}

#undef _mm512_roundscale_ps
#define _mm512_roundscale_ps round_floats
static inline __m512 round_floats(__m512 x, int mode) {
    for (int i = 0; i < 16; i++)
        x[i] = mode & _MM_FROUND_TO_NEG_INF ? __builtin_floorf(x[i]) : __builtin_rintf(x[i]);
    return x;
}

#define _mm512_rsqrt14_ps(x) (1 / _mm512_sqrt_ps(x))

#define _mm512_maskz_loadu_ps load_masked
static inline __m512 load_masked(uint16_t mask, const float *from) {
    __m512 x = {0};
    for (int i = 0; i < 16; i++)
        if (mask >> i & 1) x[i] = from[i];
    return x;
}

#define _mm512_mask_storeu_ps store_masked
static inline void store_masked(float *to, uint16_t mask, __m512 x) {
    for (int i = 0; i < 16; i++)
        if (mask >> i & 1) to[i] = x[i];
}

#define _mm512_maskz_loadu_epi8 load_masked_bytes
static inline __m512i load_masked_bytes(uint64_t mask, const void *from) {
    char bytes __attribute__((vector_size(64))) = {0};
    for (int i = 0; i < 64; i++)
        if (mask >> i & 1) bytes[i] = ((const char *)from)[i];
    return (__m512i)bytes;
}

#define _mm512_mask_storeu_epi8(to, mask, x) store_low_bytes(to, mask, x, 1)
#define _mm512_mask_cvtepi32_storeu_epi8(to, mask, x) store_low_bytes(to, mask, x, 4)
static inline void store_low_bytes(void *to, uint64_t mask, __m512i x, int lane_bytes) {
    for (int i = 0; i < 64 / lane_bytes; i++)
        if (mask >> i & 1) ((char *)to)[i] = ((const char *)&x)[i * lane_bytes];
}

#define _mm512_reduce_add_ps(x) reduce_halves(x, false)
#define _mm512_reduce_max_ps(x) reduce_halves(x, true)
static inline float reduce_halves(__m512 x, bool highest) {
    for (int half = 8; half > 0; half /= 2)
        for (int i = 0; i < half; i++)
            x[i] = !highest ? x[i] + x[i + half] : x[i] > x[i + half] ? x[i] : x[i + half];
    return x[0];
}
#endif
