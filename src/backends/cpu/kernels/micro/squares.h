// The loop of Arm's matrix instructions, whose register holds a square of 2 x 2 sums: int32 of bytes, or
// float32 of bf16.
#pragma once

#include "backends/cpu/kernels/tiles.h"

#if DOT_GROUP == 8
#define EACH_ROW_PAIR(p) UNROLL for (int p = 0; p < MAX_MR / 2; p++) if (2 * p < rows)
#define EACH_COLUMN_PAIR(c) UNROLL for (int c = 0; c < 2 * NR_VECTORS; c++) if (c < 2 * vectors)

typedef VecInt Squares[MAX_MR / 2][2 * NR_VECTORS];

// A matrix instruction multiplies two rows by two columns, eight bytes deep.
INLINE void add_squares(Squares squares, const VecInt *pairs, const int32_t *weights, int rows, int vectors,
                        bool is_bf16) {
    KEEP_LOADS_HERE();
    VecInt next = vec_load_i32(weights); // an iteration early, for the cores that run in order
    EACH_COLUMN_PAIR(c) {
        const VecInt w = next;
        if (c + 1 < 2 * vectors) next = vec_load_i32(weights + (c + 1) * LANES);
        KEEP_LOADS_HERE();
        EACH_ROW_PAIR(p)
        squares[p][c] = is_bf16 ? vec_dot_bf16_matrices(pairs[p], w, squares[p][c])
                                : vec_dot_matrices(pairs[p], w, squares[p][c]);
    }
}

// An odd row is taken twice.
INLINE void sum_squares(const Gemm *gemm, Prefetcher *prefetcher, Squares squares, int first_row, int rows,
                        int vectors, bool is_bf16) {
    const char *a[MAX_MR];
    find_rows(gemm, a, first_row, rows);
    EACH_ROW_PAIR(p) EACH_COLUMN_PAIR(c) squares[p][c] = (VecInt){0};

    const int32_t *weights = gemm->weights, *segment = gemm->a_segments,
                  *last_segment = segment + gemm->segments;
    do {
        int64_t at = *segment;
        const int64_t end = at + (int64_t)gemm->length * (1 + is_bf16);
        for (; at <= end - K_UNROLL_BYTES; at += K_UNROLL_BYTES, weights += 4 * vectors * LANES) {
            VecInt low[MAX_MR / 2], high[MAX_MR / 2];
            EACH_ROW_PAIR(p) {
                KEEP_LOADS_HERE();
                const VecInt first = vec_load_i32((const int32_t *)(a[2 * p] + at)),
                             second = vec_load_i32((const int32_t *)(a[MIN(2 * p + 1, rows - 1)] + at));
                low[p] = vec_join_halves(first, second, false);
                high[p] = vec_join_halves(first, second, true);
                KEEP_WHOLE(low[p]);
                KEEP_WHOLE(high[p]);
            }
            add_squares(squares, low, weights, rows, vectors, is_bf16);
            add_squares(squares, high, weights + 2 * vectors * LANES, rows, vectors, is_bf16);
            prefetch_share(prefetcher, 2, 4 * vectors * sizeof(Vec));
        }
        if (at == end) continue;
        VecInt last[MAX_MR / 2];
        EACH_ROW_PAIR(p) last[p] = vec_load_two_parts(a[2 * p] + at, a[MIN(2 * p + 1, rows - 1)] + at);
        add_squares(squares, last, weights, rows, vectors, is_bf16);
        weights += 2 * vectors * LANES;
    } while (++segment != last_segment);
}

INLINE VecInt row_of_squares(Squares squares, int row, int vector) {
    return vec_join_halves(squares[row / 2][2 * vector], squares[row / 2][2 * vector + 1], row % 2);
}
#endif
