// What the products of one row share: see Microkernel.gemv.
//
// Each weight is used once, so memory sets their speed, and a core gets the most out of it by reading a few
// long streams at once. So the panels are dealt out to streams, and a tile takes the next panel of each:
//
//     panel     0 1 2   3 4 5   6 7 8   9 10 11   12
//     stream    a a a   b b b   c c c   d  d  d
//     tile      0 1 2   0 1 2   0 1 2   0  1  2    3
//
// That also gives the row enough independent sums. The panels that are left over go to half as many streams.
#pragma once

#include "backends/cpu/kernels/epilogue_integer.h"

enum {
    GEMV_STREAMS = LANES == 16 ? 8 : 4, // as many as the registers have sums for
    GEMV_PREFETCH_DISTANCE = 512,
};

// Takes panels `first`, `first + spacing` and so on. `rows`, which counts them, and `variant` are constants.
typedef void (*GemvTile)(const Gemm *gemm, int64_t first, int64_t spacing, int rows, int variant);

// Deals out as many of the panels from `first` on as go evenly, and gives the panel after them.
INLINE int64_t deal_panels(const Gemm *gemm, GemvTile tile, int64_t first, int streams, int variant) {
    const int64_t spacing = (gemm->columns / NR - first) / streams;
    for (int64_t i = 0; i < spacing; i++) tile(gemm, first + i, spacing, streams, variant);
    return first + spacing * streams;
}

INLINE void run_streams(const Gemm *gemm, GemvTile tile, int variant) {
    int64_t done = deal_panels(gemm, tile, 0, GEMV_STREAMS, variant);
    if (GEMV_STREAMS > 4) done = deal_panels(gemm, tile, done, 4, variant);
    done = deal_panels(gemm, tile, done, 2, variant);
    deal_panels(gemm, tile, done, 1, variant);
}

// Call for every run of `bytes`, a constant, that a stream reads.
INLINE void prefetch_stream(const char *weights, int64_t bytes) {
    UNROLL for (int i = 0; i < 9 * CACHE_LINE; i += CACHE_LINE) if (i < bytes)
        __builtin_prefetch(weights + GEMV_PREFETCH_DISTANCE + i);
}

// For the panel at `column`.
INLINE void store_real_panel(const Gemm *gemm, Sums values, int64_t column) {
    const int vectors = NR_VECTORS;
    apply_epilogue(&gemm->epilogue, values, 0, column, 1, vectors, LANES);
    EACH_VECTOR (v) vec_store((float *)gemm->c + column + v * LANES, values[0][v]);
}

// The same from integer sums. `column_sums` is NULL unless A is bytes.
INLINE void store_panel(const Gemm *gemm, const VecInt *sums, int64_t column, const int32_t *column_sums) {
    const Epilogue *epilogue = &gemm->epilogue;
    const int vectors = NR_VECTORS;
    Sums values;
    EACH_VECTOR (v) {
        const int64_t at = column + v * LANES;
        VecBits whole = (VecBits)sums[v];
        if (epilogue->format != FORMAT_REAL) whole += (VecBits)vec_load_i32((const int32_t *)gemm->bias + at);
        if (column_sums) {
            whole -= (VecBits)vec_load_i32(column_sums + v * LANES) * (uint32_t)*epilogue->row_zero_points;
            whole += gemm->row_bias ? (uint32_t)*gemm->row_bias : 0;
        }
        values[0][v] = epilogue->format == FORMAT_REAL
                           ? dequantise(epilogue, (VecInt)whole, 0, at)
                           : scale_into(vec_from_int((VecInt)whole), vec_load(epilogue->multipliers + at),
                                        epilogue->rounding);
    }
    if (epilogue->format == FORMAT_REAL) {
        store_real_panel(gemm, values, column);
        return;
    }
    EACH_VECTOR (v)
        store_some_bytes(gemm->c + column + v * LANES, values[0][v], epilogue->rounding.zero_point, LANES);
}
