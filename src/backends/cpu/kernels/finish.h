// What becomes of a tile's float sums on their way to memory: see Finish.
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
#ifdef MASKS_BYTES
    EACH_ACCUMULATOR (r, v)
        vec_store_some((float *)(c + c_rows[r]) + v * LANES, sums[r][v],
                       v < last ? LANES : tail & (LANES - 1));
#else
    Vec ends[MAX_TILE_ROWS];
    EACH_ROW (r) {
        EACH_VECTOR (v)
            if (v < last) vec_store((float *)(c + c_rows[r]) + v * LANES, sums[r][v]);
        ends[r] = sums[r][last];
    }
    for (int r = 0; r < rows; r++) vec_store_part((float *)(c + c_rows[r]) + last * LANES, ends[r], tail);
#endif
}
