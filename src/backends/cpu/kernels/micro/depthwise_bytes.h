// What the depthwise kernels that use a dot product share. depthwise_bytes.c draws the interleaving.
#pragma once

#include "backends/cpu/kernels/epilogue_integer.h"

#if DOT_GROUP == 4 && !AMX
#define EACH_QUARTER(i) UNROLL for (int i = 0; i < 4; i++)

typedef VecInt Quarters[4];

INLINE void interleave(Quarters v) {
    VecInt pairs[4];
    EACH_QUARTER (i) pairs[i] = vec_zip(v[i & 2], v[(i & 2) + 1], 1, i & 1);
    EACH_QUARTER (i) v[i] = vec_zip(pairs[i / 2], pairs[i / 2 + 2], 2, i & 1);
}

INLINE VecByte pack_sums(const Quarters sums, const Vec multipliers[4], const Rounding *rounding) {
    Vec scaled[4];
    EACH_QUARTER (i) scaled[i] = scale_below(sums[i], multipliers[i], rounding);
    return pack_scaled(scaled, rounding);
}

// For a 3 x 3 window with a `line` of two pixels or more, a whole panel and no offset.
void PER_ISA(depthwise_3x3)(const Gemm *gemm);
#endif
