// The thin layer that kernels are written over. Vec and VecInt are compiler vectors of LANES 32-bit lanes, so
// + - * / & | << and comparisons work on them; each instruction set's header adds the rest and its tile
// sizes. portable.h is the plainest, and says what each function means.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#ifdef SANITIZED // instrumented, every inlined and unrolled copy of a kernel takes seconds to compile
#define INLINE static inline
#define UNROLL
#else
#define INLINE static inline __attribute__((always_inline))
// Tiles are arrays of vectors, which stay in registers only if every loop over them is unrolled.
#ifdef __clang__
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 64")
#endif
#endif

// The bytes that one lane of a dot-product instruction sums. The build sets it for the extensions that have
// one, as the compiler's own macros would also follow a packager's -march.
#ifndef DOT_GROUP
#define DOT_GROUP 0
#endif

// Likewise, the bf16 values that one sums. A row that uses it also asks whether the processor has it.
#ifndef BF16_GROUP
#define BF16_GROUP 0
#endif

// Whether it adds the micro-kernels that compute in half precision.
#ifndef HALVES
#define HALVES 0
#endif

// A full set has every kernel. An extension has only micro-kernels, and the build names the set that it
// EXTENDS.
#ifdef EXTENDS
#define FULL_SET 0
#define FOR_FULL_SET(name) PASTE(name, EXTENDS)
#else
#define FULL_SET 1
#define FOR_FULL_SET(name) PER_ISA(name)
#endif

#ifndef AMX
#define AMX 0
#endif

#include VECTOR_HEADER

// Whether the set multiplies pairs of int16 in a way of its own. Of the extensions, only VNNI does.
#define HAS_OWN_PAIRS (FULL_SET || (DOT_GROUP && !BY_LANE && !AMX))

// Whether, for want of a dot product, it multiplies bytes into int16: see micro/gemm_smull.c.
#ifndef WIDENS_BYTES
#define WIDENS_BYTES 0
#endif

// Whether a conversion between integers and floats costs more than an addition: see small_sums.h.
#ifndef USES_SMALL_SUMS
#define USES_SMALL_SUMS 0
#endif

// The float GEMM may take wider panels than the other products.
#ifndef WIDE_VECTORS
#define WIDE_VECTORS NR_VECTORS
#endif

#ifndef SHUFFLES_BYTES
#define SHUFFLES_BYTES 1
#endif

// Keeps a vector in its register up to here.
#ifndef STILL_NEEDED
#define STILL_NEEDED(v) (void)(v)
#endif

// Stops a compiler from loading one by one the lanes that a multiply could take from a register.
#ifndef KEEP_WHOLE
#define KEEP_WHOLE(v) (void)(v)
#endif

#ifndef COPY_VECTOR
#define COPY_VECTOR(to, from) memcpy(to, from, sizeof(Vec))
#endif

// Kernel sources are compiled once for each set: PER_ISA(gemm_f32) is gemm_f32_avx2, and so on.
#define PASTE_(name, isa) name##_##isa
#define PASTE(name, isa) PASTE_(name, isa)
#define PER_ISA(name) PASTE(name, ISA)

INLINE Vec vec_load(const float *from) {
    Vec v;
    COPY_VECTOR(&v, from);
    return v;
}

INLINE void vec_store(float *to, Vec v) {
    COPY_VECTOR(to, &v);
}

INLINE VecInt vec_load_i32(const int32_t *from) {
    VecInt v;
    COPY_VECTOR(&v, from);
    return v;
}

INLINE void vec_store_i32(int32_t *to, VecInt v) {
    COPY_VECTOR(to, &v);
}

INLINE Vec vec_from_int(VecInt v) {
    return __builtin_convertvector(v, Vec);
}

// The first min(count, LANES) lanes, for count >= 1.
INLINE Vec vec_load_some(const float *from, int count) {
    return count >= LANES ? vec_load(from) : vec_load_part(from, count);
}

INLINE void vec_store_some(float *to, Vec v, int count) {
    if (count >= LANES)
        vec_store(to, v);
    else
        vec_store_part(to, v, count);
}

// Keeps NaN.
INLINE Vec vec_clamp(Vec x, Vec low, Vec high) {
    return vec_at_most(vec_at_least(x, low), high);
}

INLINE Vec vec_prelu(Vec x, Vec slope) {
    return vec_select_negative(x, x * slope, x);
}

INLINE Vec vec_hard_swish(Vec x) {
    return x * vec_clamp(vec_fma(x, vec_splat(1.0F / 6), vec_splat(0.5F)), vec_splat(0), vec_splat(1));
}

#ifndef HAS_LOAD_F16
// LANES finite float16 values. A subnormal one gets a leading 1 here, and then loses it again.
INLINE Vec vec_load_f16(const uint16_t *from) {
    const VecInt half = vec_load_i16((const int16_t *)from);
    const Vec normal = (Vec)(((half & 0x7fff) << 13) + ((127 - 15) << 23));
    return (Vec)((VecInt)vec_min(normal, normal + normal - 0x1p-14F) | (half & INT32_MIN));
}
#endif

#ifndef HAS_ROUND_BYTES
// Clamps to whole bounds, NaN to `low`, and rounds. With the offset, the results fit int8 or else uint8.
INLINE void vec_round_bytes(uint8_t *to, const Vec v[INTERLEAVE], float low, float high, int32_t offset,
                            bool is_signed) {
    VecInt whole[INTERLEAVE];
    UNROLL for (int i = 0; i < INTERLEAVE; i++) whole[i] =
        vec_round_to_int(vec_min(vec_max(v[i], vec_splat(low)), vec_splat(high))) + offset;
    vec_narrow_bytes(to, whole, is_signed);
}
#endif
