// Depthwise windows that overlap, for Arm, whose multiplies take no operand from memory. A tile's pixels lie
// side by side in one line, so each input is loaded once for all the taps that meet it:
//
//     inputs      x0 x1 x2 x3 x4 x5 x6
//     output 0    w0 w1 w2
//     output 1       w0 w1 w2
//     ...
//     output 4                w0 w1 w2
#pragma once

#include "backends/cpu/kernels/epilogue.h"

#if BY_LANE
enum { SHORTEST_TILE = 3, LONGEST_TILE = 5, WIDEST_WINDOW = 5 };

// In floats or in halves.
typedef Vec (*MultiplyAdd)(Vec a, Vec b, Vec sum);

// The window is `side` x `side`, and a pixel is `vectors` wide.
INLINE void add_overlapping_windows(const Gemm *gemm, Sums sums, const char *a, int rows, int vectors,
                                    int side, MultiplyAdd multiply_add) {
    const float *weights = gemm->weights;
    const int32_t *tap = gemm->a_segments, *last_tap = tap + gemm->segments;
    do {
        const float *inputs = run_at(a, *tap);
        EACH_VECTOR (v) {
            KEEP_LOADS_HERE();
            Vec x[LONGEST_TILE + WIDEST_WINDOW - 1];
            UNROLL for (int64_t i = 0; i < COUNT_OF(x); i++) if (i < rows - 1) x[i] =
                vec_load(inputs + (i * vectors + v) * LANES);
            UNROLL for (int64_t t = 0; t < WIDEST_WINDOW; t++) if (t < side) {
                KEEP_LOADS_HERE();
                x[rows - 1 + t] = vec_load(inputs + ((rows - 1 + t) * vectors + v) * LANES);
                const Vec w = vec_load(weights + (t * vectors + v) * LANES);
                EACH_ROW (r) sums[r][v] = multiply_add(x[r + t], w, sums[r][v]);
            }
        }
        weights += (int64_t)side * vectors * LANES;
    } while ((tap += side) != last_tap);
}

INLINE bool has_overlapping_windows(const Gemm *gemm) {
    return gemm->line >= SHORTEST_TILE && gemm->columns == NR;
}

// The last two tiles of a line share what is left of it.
INLINE void cut_lines(const Gemm *gemm, Tile tile, int vectors, int side) {
    for (int row = 0, left = 0, rows = 0; row < gemm->rows; row += rows, left -= rows) {
        if (!left) left = gemm->line;
        rows = left <= LONGEST_TILE ? left : MIN(LONGEST_TILE, left - SHORTEST_TILE);
        prefetch_results(gemm, row, rows);
        WITH_CONSTANT(size, LONGEST_TILE, rows,
                      if ((int)size >= SHORTEST_TILE) tile(gemm, NULL, row, size, vectors, side));
    }
}

// The tile's variant is the side of the window.
INLINE void run_lines(const Gemm *gemm, Tile tile, int vectors) {
    INVARIANT(gemm->rows % gemm->line == 0 && (gemm->segments == 3 * 3 || gemm->segments == 5 * 5));
    if (gemm->segments == 3 * 3)
        cut_lines(gemm, tile, vectors, 3);
    else
        cut_lines(gemm, tile, vectors, 5);
}
#endif
