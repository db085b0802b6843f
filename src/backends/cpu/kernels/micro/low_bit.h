// What the GEMMs of int4 and int2 weights share. packing/low_bit.c draws their panels.
#pragma once

#include "backends/cpu/kernels/epilogue_integer.h"
#include "backends/cpu/packing/packer.h"

enum {
    LOW_BIT_KR = DOT_GROUP == 8 ? 8 : 4,
    // Taking the weights apart needs registers too.
    LOW_BIT_MR = DOT_GROUP == 8 ? 6
                 : LANES == 16  ? MR_FOR(NR_VECTORS)
                                : 4,
    LONGEST_RUN = 1 << 16, // of products of bytes, that cannot overflow an int32
};

// Value `field` of each byte. A dot product takes it at the top of the byte, where it needs no extending of
// its sign, and so gives sums that are too large by `excess_bits`.
INLINE VecInt unpack_field(VecInt bytes, int field, int bits) {
    if (!DOT_GROUP) return vec_signed_field(bytes, field * bits, bits);
    const int shift = 8 - (field + 1) * bits;
    const VecByte moved = BY_LANE ? (VecByte)bytes << shift : (VecByte)((VecBits)bytes << shift);
    return (VecInt)(moved & (uint8_t)(0xff << (8 - bits)));
}

INLINE int excess_bits(int bits) {
    return DOT_GROUP ? 8 - bits : 0;
}

// A row's sums so far: floats if the weights have blocks, and otherwise integers.
typedef VecInt Totals[NR_VECTORS];

// Adds the integer sums of a run of k, all in one block. `scales` is NULL without blocks.
INLINE void add_to_totals(Totals *totals, IntegerSums sums, const uint16_t *scales, int rows, int bits) {
    const int vectors = NR_VECTORS;
    if (!scales) {
        EACH_ACCUMULATOR (r, v)
            totals[r][v] = vec_add_wrapping(totals[r][v], sums[r][v] >> excess_bits(bits));
        return;
    }
    EACH_VECTOR (v) {
        const Vec scale = vec_load_f16(scales + v * LANES);
        EACH_ROW (r) totals[r][v] = (VecInt)vec_fma(vec_from_int(sums[r][v]), scale, (Vec)totals[r][v]);
    }
}

// The real values of totals that are floats. `column_sums` are those of this vector.
INLINE Vec dequantise_blocks(const Epilogue *epilogue, VecInt total, const float *column_sums, int64_t row,
                             int64_t column, int bits) {
    const Vec sum = (Vec)total * (1.0F / (float)(1 << excess_bits(bits))) -
                    vec_load(column_sums) * (float)epilogue->row_zero_points[row];
    return vec_fma(sum, vec_load(epilogue->multipliers + column) * epilogue->row_scales[row],
                   vec_load(epilogue->real_bias + column));
}

INLINE void store_totals(const Gemm *gemm, Totals *totals, int first_row, int rows, int vectors, int bits) {
    if (gemm->block) {
        const float *column_sums = (const float *)gemm->epilogue.column_sums;
        Sums values;
        EACH_ACCUMULATOR (r, v)
            values[r][v] = dequantise_blocks(&gemm->epilogue, totals[r][v], column_sums + v * LANES,
                                             first_row + r, v * LANES, bits);
        run_epilogue(gemm, values, first_row, rows, vectors);
        return;
    }
    IntegerSums sums;
    EACH_ACCUMULATOR (r, v)
        sums[r][v] = vec_add_wrapping(totals[r][v], vec_load_i32((const int32_t *)gemm->bias + v * LANES));
    if (gemm->epilogue.format == FORMAT_SUMS)
        store_integer_tile(gemm, sums, first_row, rows, vectors, FORMAT_SUMS);
    else
        store_in_format(gemm, sums, first_row, rows, vectors, gemm->epilogue.format);
}

// The epilogue, of any number of rows.
static __attribute__((noinline, unused)) void finish_rows(const Gemm *gemm, Totals *totals, int first_row,
                                                          int rows, int bits) {
    const int needed = (gemm->columns + LANES - 1) / LANES;
    int r = 0;
    for (; needed == NR_VECTORS && r + 4 <= rows; r += 4)
        store_totals(gemm, totals + r, first_row + r, 4, NR_VECTORS, bits);
    for (; r < rows; r++)
        WITH_CONSTANT(vectors, NR_VECTORS, needed,
                      store_totals(gemm, totals + r, first_row + r, 1, vectors, bits));
}
