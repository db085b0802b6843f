// What becomes of a tile's sums on their way to memory: see Finish.
#pragma once

#include "backends/cpu/kernels/tiles.h"

typedef Vec Sums[MAX_TILE_ROWS][WIDE_VECTORS];

// `tail` columns of the last vector count.
INLINE void apply_finish(const Finish *finish, Sums sums, int64_t first_row, int64_t column, int rows,
                         int vectors, int tail) {
    if (finish->addend) {
        const float *addend = finish->addend + first_row * finish->addend_pitch + column;
        EACH_ROW (r) {
            EACH_VECTOR (v) sums[r][v] += vec_load_some(addend + v * LANES, v == vectors - 1 ? tail : LANES);
            addend += finish->addend_pitch;
        }
    }
    if (finish->slope)
        EACH_ACCUMULATOR (r, v)
            sums[r][v] = vec_prelu(sums[r][v], vec_load(finish->slope + column + v * LANES));
    if (finish->clamps)
        EACH_ACCUMULATOR (r, v)
            sums[r][v] = vec_clamp(sums[r][v], vec_splat(finish->low), vec_splat(finish->high));
    if (finish->hard_swish)
        EACH_ACCUMULATOR (r, v) sums[r][v] = vec_hard_swish(sums[r][v]);
}

INLINE void finish_tile(const Gemm *gemm, Sums sums, int first_row, int rows, int vectors) {
    const int last = vectors - 1, tail = gemm->columns - last * LANES;
    apply_finish(&gemm->finish, sums, first_row, 0, rows, vectors, tail);
    char *c = gemm->c;
    const int32_t *c_rows = rows_from(gemm->c_rows, first_row);
    if (tail == LANES) {
        EACH_ROW (r) {
            float *to = (float *)(c + c_rows[r]);
            EACH_VECTOR (v) vec_store(to + v * LANES, sums[r][v]);
        }
        return;
    }
    Vec ends[MAX_TILE_ROWS];
    EACH_ROW (r) {
        EACH_VECTOR (v)
            if (v < last) vec_store((float *)(c + c_rows[r]) + v * LANES, sums[r][v]);
        ends[r] = sums[r][last];
    }
    for (int r = 0; r < rows; r++) vec_store_part((float *)(c + c_rows[r]) + last * LANES, ends[r], tail);
}

INLINE VecInt vec_add_wrapping(VecInt a, VecInt b) {
    return (VecInt)((VecBits)a + (VecBits)b);
}

// The rule of graph/quantise.h, up to its rounding.
INLINE Vec scale_into(Vec x, Vec multiplier, Rounding rounding) {
    return vec_min(vec_max(x * multiplier, vec_splat(rounding.low)), vec_splat(rounding.high));
}

// The first min(count, LANES) lanes of scale_into's result, in FORM_BYTES.
INLINE void store_some_bytes(char *to, Vec scaled, int32_t zero_point, int count) {
#ifdef MASKS_BYTES
    if (count < LANES) {
        vec_store_bytes_part((uint8_t *)to, vec_round_to_int(scaled) + zero_point, count);
        return;
    }
#endif
    uint8_t spare[LANES] = {0};
    vec_store_bytes(count >= LANES ? (uint8_t *)to : spare, vec_round_to_int(scaled) + zero_point);
    for (int i = 0; count < LANES && i < count; i++) to[i] = (char)spare[i];
}

typedef VecInt IntegerSums[MAX_TILE_ROWS][PANEL_VECTORS];

INLINE void store_integer_tile(const Gemm *gemm, IntegerSums sums, int first_row, int rows, int vectors,
                               Form form) {
    char *c = gemm->c;
    const int32_t *c_rows = rows_from(gemm->c_rows, first_row);
    const Rounding rounding = gemm->finish.rounding;
    Vec multipliers[PANEL_VECTORS];
    if (form != FORM_SUMS)
        EACH_VECTOR (v) multipliers[v] = vec_load(gemm->finish.multipliers + v * LANES);
    EACH_ROW (r) {
        void *to = c + c_rows[r];
        EACH_VECTOR (v) {
            if (form == FORM_SUMS) {
                vec_store_i32((int32_t *)to + v * LANES, sums[r][v]);
                continue;
            }
            const Vec x = scale_into(vec_from_int(sums[r][v]), multipliers[v], rounding);
            if (form == FORM_FLOATS) vec_store((float *)to + v * LANES, vec_round(x));
            if (form == FORM_SHORTS) vec_store_i16((int16_t *)to + v * LANES, vec_round_to_int(x));
            if (form == FORM_BYTES) store_some_bytes((char *)to + v * LANES, x, rounding.zero_point, LANES);
        }
    }
}

// Requantises a tile whose columns end inside a vector.
static __attribute__((noinline, unused)) void store_ragged_tile(const Gemm *gemm, const VecInt *sums,
                                                                int first_row, int rows) {
    const Finish *finish = &gemm->finish;
    for (int row = first_row; row < first_row + rows; row++) {
        for (int column = 0; column < gemm->columns; column += LANES) {
            const Vec x =
                scale_into(vec_from_int(*sums++), vec_load(finish->multipliers + column), finish->rounding);
            store_some_bytes(gemm->c + gemm->c_rows[row] + column, x, finish->rounding.zero_point,
                             gemm->columns - column);
        }
    }
}

// `inner` is the one form, beside sums and bytes, that this kernel may be asked for.
INLINE void finish_integer_tile(const Gemm *gemm, IntegerSums sums, int first_row, int rows, int vectors,
                                Form inner) {
    const Form form = gemm->finish.form;
    if (form == inner) {
        store_integer_tile(gemm, sums, first_row, rows, vectors, inner);
    } else if (form == FORM_SUMS) {
        store_integer_tile(gemm, sums, first_row, rows, vectors, FORM_SUMS);
    } else if (gemm->columns == vectors * LANES) {
        store_integer_tile(gemm, sums, first_row, rows, vectors, FORM_BYTES);
    } else {
        VecInt spilled[MAX_TILE_ROWS * PANEL_VECTORS];
        EACH_ACCUMULATOR (r, v) spilled[r * vectors + v] = sums[r][v];
        store_ragged_tile(gemm, spilled, first_row, rows);
    }
}
