// bf16 is the high half of a float32: it has the same range, and 8 significant bits.
#pragma once

#include "backends/cpu/kernels/epilogue.h"

#if BF16_GROUP || AMX
enum { BF16_LANES = 2 * LANES };

// Rounds `first` and then `second` into one vector, to the nearest and ties to even.
#if BF16_GROUP == 4
INLINE VecInt round_to_bf16(Vec first, Vec second) {
    VecInt both;
    __asm__("bfcvtn %0.4h, %1.4s\n\tbfcvtn2 %0.8h, %2.4s" : "=&w"(both) : "w"(first), "w"(second));
    return both;
}
#else
#ifndef ROUND_TO_BF16
#define ROUND_TO_BF16(both, first, second)                                                                   \
    __asm__("vcvtne2ps2bf16 %1, %2, %0" : "=v"(both) : "v"(first), "v"(second))
#endif

INLINE VecInt round_to_bf16(Vec first, Vec second) {
    VecInt both;
    ROUND_TO_BF16(both, first, second);
    return both;
}

// The same, with lane i of each in lane i of the result: two values of k, as a panel holds them.
INLINE VecInt round_to_bf16_pairs(Vec even, Vec odd) {
    const VecInt lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (VecInt)_mm512_permutexvar_epi16((__m512i)(lanes | (lanes + LANES) << 16),
                                            (__m512i)round_to_bf16(even, odd));
}
#endif

// A vector of the rows to be staged. Past the last row or column it has zeros.
INLINE Vec load_to_stage(const Staging *staging, int64_t row, int64_t column) {
    if (row >= staging->rows || column >= staging->columns) return vec_splat(0);
    const float *from = (const float *)((const char *)staging->from + row * staging->from_pitch);
    return vec_load_some(from + column, (int)MIN(staging->columns - column, LANES));
}

// Stores two vectors of floats in a micro-kernel's format.
typedef void (*StoreStaged)(char *to, Vec first, Vec second);

INLINE void store_rounded(char *to, Vec first, Vec second) {
    vec_store_i32((int32_t *)to, round_to_bf16(first, second));
}

// A StageFunction, for a format with elements of `size` bytes.
INLINE void stage_rows(const Staging *given, StoreStaged store, int size) {
    const Staging staging = *given; // which the stores cannot change
    for (int64_t row = 0; row < staging.rows; row++) {
        const float *from = (const float *)((const char *)staging.from + row * staging.from_pitch);
        char *to = staged_row(&staging, row);
        int64_t k = 0;
        for (; k + BF16_LANES <= staging.columns; k += BF16_LANES)
            store(to + k * size, vec_load(from + k), vec_load(from + k + LANES));
        if (k < staging.columns)
            store(to + k * size, load_to_stage(&staging, row, k), load_to_stage(&staging, row, k + LANES));
    }
}
#endif
