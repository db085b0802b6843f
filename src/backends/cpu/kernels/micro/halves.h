// A register tile of sums in half precision, which ARMv8.2 multiplies eight to an instruction. A panel is as
// wide as the float one, so it is half as many vectors, and a tile can be taller.
#pragma once

#include "backends/cpu/kernels/epilogue.h"

#if HALVES
enum {
    HALF_LANES = 2 * LANES,
    HALF_VECTORS = NR / HALF_LANES,
    // A half has 11 bits, and a sum's error grows with the root of its length. Longer ones go on in floats.
    MOST_HALF_PRODUCTS = 256,
};

typedef float16x8_t VecHalf;
typedef VecHalf HalfSums[MAX_MR][WIDE_VECTORS];

INLINE VecHalf load_halves(const void *from) {
    return (VecHalf)vec_load_i32(from);
}

INLINE VecHalf round_to_halves(Vec low, Vec high) {
    return vcvt_high_f16_f32(vcvt_f16_f32(low), high);
}

INLINE VecHalf load_as_halves(const float *from) {
    return round_to_halves(vec_load(from), vec_load(from + LANES));
}

INLINE Vec widen_to_floats(VecHalf v, bool high) {
    return high ? vcvt_high_f32_f16(v) : vcvt_f32_f16(vget_low_f16(v));
}

// What a call keeps in its scratch.
typedef struct {
    VecHalf bias[HALF_VECTORS], slope[HALF_VECTORS], low, high;
    Sums totals; // of a tile whose sums are long
} HalfScratch;

// Gives the vectors that the panel has.
INLINE int prepare_halves(const Gemm *gemm) {
    INVARIANT(gemm->columns >= 1 && gemm->columns <= NR);
    HalfScratch *scratch = gemm->scratch;
    const Epilogue *epilogue = &gemm->epilogue;
    const int vectors = (int)divide_up(gemm->columns, HALF_LANES);
    for (int64_t v = 0; v < vectors; v++) {
        scratch->bias[v] = load_as_halves((const float *)gemm->bias + v * HALF_LANES);
        if (epilogue->slope) scratch->slope[v] = load_as_halves(epilogue->slope + v * HALF_LANES);
    }
    scratch->low = vdupq_n_f16((float16_t)epilogue->low);
    scratch->high = vdupq_n_f16((float16_t)epilogue->high);
    return vectors;
}

INLINE void start_half_tile(const Gemm *gemm, HalfSums sums, const char **a, int first_row, int rows,
                            int vectors) {
    const HalfScratch *scratch = gemm->scratch;
    find_rows(gemm, a, first_row, rows);
    EACH_ROW (r) {
        LOAD_AGAIN();
        EACH_VECTOR (v) sums[r][v] = scratch->bias[v];
    }
}

INLINE VecHalf clamp_halves(VecHalf x, VecHalf low, VecHalf high) {
    return vminq_f16(vmaxq_f16(x, low), high);
}

INLINE VecHalf hard_swish_halves(VecHalf x) {
    const VecHalf gate = vfmaq_f16(vdupq_n_f16(0.5F), x, vdupq_n_f16((float16_t)(1.0F / 6)));
    return vmulq_f16(x, clamp_halves(gate, vdupq_n_f16(0), vdupq_n_f16(1)));
}

INLINE void store_as_halves(const Gemm *gemm, HalfSums sums, int first_row, int rows, int vectors) {
    const HalfScratch *scratch = gemm->scratch;
    const Epilogue *epilogue = &gemm->epilogue;
    INVARIANT(!epilogue->addend);
    if (epilogue->slope)
        EACH_ACCUMULATOR (r, v)
            sums[r][v] =
                vbslq_f16(vcltzq_f16(sums[r][v]), vmulq_f16(sums[r][v], scratch->slope[v]), sums[r][v]);
    if (epilogue->clamps) {
        EACH_ACCUMULATOR (r, v) sums[r][v] = vmaxq_f16(sums[r][v], scratch->low);
        if (epilogue->high < INFINITY)
            EACH_ACCUMULATOR (r, v) sums[r][v] = vminq_f16(sums[r][v], scratch->high);
    }
    if (epilogue->hard_swish)
        EACH_ACCUMULATOR (r, v) sums[r][v] = hard_swish_halves(sums[r][v]);
    char *c = gemm->c;
    const int32_t *c_rows = rows_from(gemm->c_rows, first_row);
    EACH_ROW (r) {
        int32_t *to = (int32_t *)run_at(c, c_rows[r]);
        EACH_VECTOR (v) vec_store_i32(to + v * LANES, (VecInt)sums[r][v]);
    }
}

// Some rows of a tile go through the float epilogue, as so many `vectors` of floats.
INLINE void store_as_floats(const Gemm *gemm, VecHalf (*halves)[WIDE_VECTORS], Vec (*totals)[WIDE_VECTORS],
                            bool is_long, int first_row, int rows, int vectors) {
    Sums sums;
    EACH_ACCUMULATOR (r, v) sums[r][v] = widen_to_floats(halves[r][v / 2], v % 2);
    if (is_long)
        EACH_ACCUMULATOR (r, v) sums[r][v] += totals[r][v];
    run_epilogue(gemm, sums, first_row, rows, vectors);
}

// A tile that `is_long` has the earlier part of its sums in the totals.
INLINE void run_half_epilogue(const Gemm *gemm, HalfSums sums, bool is_long, int first_row, int rows,
                              int vectors) {
    enum { FLOAT_ROWS = 4 }; // for which the registers have room
    Vec(*totals)[WIDE_VECTORS] = ((HalfScratch *)gemm->scratch)->totals;
    if (gemm->epilogue.format == FORMAT_HALVES) {
        if (is_long)
            EACH_ACCUMULATOR (r, v)
                sums[r][v] = round_to_halves(totals[r][2 * v] + widen_to_floats(sums[r][v], false),
                                             totals[r][2 * v + 1] + widen_to_floats(sums[r][v], true));
        store_as_halves(gemm, sums, first_row, rows, vectors);
        return;
    }
    UNROLL for (int r = 0; r < MAX_MR; r += FLOAT_ROWS) if (r < rows) {
        const int count = MIN(FLOAT_ROWS, rows - r);
        if (gemm->columns > vectors * HALF_LANES - LANES)
            store_as_floats(gemm, sums + r, totals + r, is_long, first_row + r, count, 2 * vectors);
        else
            store_as_floats(gemm, sums + r, totals + r, is_long, first_row + r, count, 2 * vectors - 1);
    }
}
#endif
