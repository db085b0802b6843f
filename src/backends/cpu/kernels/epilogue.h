// A register tile of float sums: how it starts, and what becomes of it on its way to memory. See Epilogue.
#pragma once

#include "backends/cpu/kernels/tiles.h"

typedef Vec Sums[MAX_MR][WIDE_VECTORS];

// Finds a float tile's rows of A, and starts its sums at the bias.
INLINE void start_tile(const Gemm *gemm, Sums sums, const char **a, int first_row, int rows, int vectors) {
    find_rows(gemm, a, first_row, rows);
    const float *bias = gemm->bias;
    EACH_ROW (r) {
        LOAD_AGAIN();
        EACH_VECTOR (v) sums[r][v] = vec_load(bias + v * LANES);
    }
}

// `tail` columns of the last vector count.
INLINE void apply_epilogue(const Epilogue *epilogue, Sums sums, int64_t first_row, int64_t column, int rows,
                           int vectors, int tail) {
    if (epilogue->addend) {
        const float *addend = epilogue->addend + first_row * epilogue->addend_pitch + column;
        EACH_ROW (r) {
            EACH_VECTOR (v) sums[r][v] += vec_load_some(addend + v * LANES, v == vectors - 1 ? tail : LANES);
            addend += epilogue->addend_pitch;
        }
    }
    if (epilogue->slope)
        EACH_ACCUMULATOR (r, v)
            sums[r][v] = vec_prelu(sums[r][v], vec_load(epilogue->slope + column + v * LANES));
    // On Arm a bound takes a multiply's turn, so a RELU does without the upper one.
    if (BY_LANE && epilogue->clamps && epilogue->high == INFINITY) {
        EACH_ACCUMULATOR (r, v) sums[r][v] = vec_at_least(sums[r][v], vec_splat(epilogue->low));
    } else if (epilogue->clamps) {
        EACH_ACCUMULATOR (r, v)
            sums[r][v] = vec_clamp(sums[r][v], vec_splat(epilogue->low), vec_splat(epilogue->high));
    }
    if (epilogue->hard_swish)
        EACH_ACCUMULATOR (r, v) sums[r][v] = vec_hard_swish(sums[r][v]);
}

INLINE void run_epilogue(const Gemm *gemm, Sums sums, int first_row, int rows, int vectors) {
    const int last = vectors - 1, tail = gemm->columns - last * LANES;
    apply_epilogue(&gemm->epilogue, sums, first_row, 0, rows, vectors, tail);
    char *c = gemm->c;
    const int32_t *c_rows = rows_from(gemm->c_rows, first_row);
    if (tail == LANES) {
        EACH_ROW (r) {
            float *to = run_at(c, c_rows[r]);
            EACH_VECTOR (v) vec_store(to + v * LANES, sums[r][v]);
        }
        return;
    }
#ifdef MASKS_BYTES
    EACH_ACCUMULATOR (r, v)
        vec_store_some((float *)(c + c_rows[r]) + v * LANES, sums[r][v],
                       v < last ? LANES : tail & (LANES - 1));
#else
    Vec ends[MAX_MR];
    EACH_ROW (r) {
        EACH_VECTOR (v)
            if (v < last) vec_store((float *)(c + c_rows[r]) + v * LANES, sums[r][v]);
        ends[r] = sums[r][last];
    }
    for (int r = 0; r < rows; r++) vec_store_part((float *)(c + c_rows[r]) + last * LANES, ends[r], tail);
#endif
}
