// The loop nest that every GEMM kernel shares. A tile is a few rows by a few vectors of accumulators; its
// code is written once, and the compiler makes a copy for each size.
#pragma once

#include "backends/cpu/kernels/kernels.h"

enum { PANEL = PANEL_VECTORS * LANES, MAX_TILE_ROWS = TILE_ROWS(1) };

// Fetches the next panel a little on each turn of the inner loop, so that memory never waits for arithmetic.
typedef struct {
    const char *address;
    int64_t step;
} Prefetch;

INLINE void prefetch_step(Prefetch *prefetch) {
    __builtin_prefetch(prefetch->address, 0, 2);
    prefetch->address += prefetch->step;
}

// `rows`, `vectors` and `variant` are constants.
typedef void (*Tile)(const Gemm *gemm, Prefetch *prefetch, int first_row, int rows, int vectors, int variant);

// `turn_bytes` is what one vector of the panel takes for one turn of the inner loop.
INLINE void run_rows(const Gemm *gemm, Tile tile, int vectors, int variant, int turn_bytes) {
    const int height = TILE_ROWS(vectors);
    Prefetch prefetch = {gemm->weights, 0};
    if (gemm->next_weights)
        prefetch = (Prefetch){gemm->next_weights,
                              (vectors * turn_bytes * height + gemm->rows - 1) / MAX(gemm->rows, height)};
    int row = 0;
    // Too few accumulators cannot hide their latency, so a short last tile takes rows from the one before.
    const int spare = gemm->rows % height;
    const int whole = gemm->rows - spare - (spare && spare < height - 2 && gemm->rows > height ? height : 0);
    for (; row < whole; row += height) tile(gemm, &prefetch, row, height, vectors, variant);
    while (row < gemm->rows) {
        const int left = gemm->rows - row, rows = left > height ? (left + 1) / 2 : left;
        UNROLL for (int size = 1; size < MAX_TILE_ROWS; size++) if (size < height && size == rows)
            tile(gemm, &prefetch, row, size, vectors, variant);
        row += rows;
    }
}

INLINE void run_tiles(const Gemm *gemm, Tile tile, int variant, int turn_bytes) {
    const int needed = (gemm->columns + LANES - 1) / LANES;
    UNROLL for (int vectors = 1; vectors <= PANEL_VECTORS; vectors++) if (vectors == needed)
        run_rows(gemm, tile, vectors, variant, turn_bytes);
}

#define EACH_ROW(r) UNROLL for (int r = 0; r < MAX_TILE_ROWS; r++) if (r < rows)
#define EACH_VECTOR(v) UNROLL for (int v = 0; v < PANEL_VECTORS; v++) if (v < vectors)
#define EACH_ACCUMULATOR(r, v)                                                                               \
    EACH_ROW (r)                                                                                             \
        EACH_VECTOR (v)
