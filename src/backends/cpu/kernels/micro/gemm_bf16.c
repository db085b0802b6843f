// The GEMM of bf16 by AVX-512's vdpbf16ps, which adds two products to each float32 sum.
#if BF16_GROUP == 2
#include "backends/cpu/kernels/epilogue.h"

#ifndef ADD_BF16_PAIRS
#define ADD_BF16_PAIRS(sum, a, b) __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#endif

// One pair of k: that of each row of A, times a row of the panel.
INLINE void add_pairs(Vec (*sums)[WIDE_VECTORS], const char *const *a, int64_t at, const float *weights,
                      int rows, int vectors) {
    KEEP_LOADS_HERE();
    Vec w[WIDE_VECTORS];
    EACH_VECTOR (v) w[v] = vec_load(weights + v * LANES);
    EACH_ROW (r) {
        int32_t pair;
        memcpy(&pair, a[r] + at, sizeof pair);
        const Vec x = (Vec)((VecInt){0} + pair);
        EACH_VECTOR (v) ADD_BF16_PAIRS(sums[r][v], x, w[v]);
    }
}

// A lone row has so few sums that each instruction would wait for the one before. So it keeps several `ways`
// of them, over alternate k, in the tile's idle rows.
INLINE void pair_tile(const Gemm *gemm, Prefetcher *prefetcher, int first_row, int rows, int vectors,
                      int ways) {
    Sums sums;
    const char *a[MAX_MR];
    start_tile(gemm, sums, a, first_row, rows, vectors);
    UNROLL for (int way = 1; way < K_UNROLL; way++) if (way < ways) EACH_VECTOR (v) sums[way][v] =
        vec_splat(0);

    const float *weights = gemm->weights;
    for (int segment = 0; segment < gemm->segments; segment++) {
        int64_t at = gemm->a_segments[segment];
        const int64_t end = at + gemm->length * (int64_t)sizeof(uint16_t);
        for (; is_unrolled(rows, vectors) && at <= end - K_UNROLL_BYTES; at += K_UNROLL_BYTES) {
            UNROLL for (int64_t i = 0; i < K_UNROLL; i++)
                add_pairs(sums + i % ways, a, at + 4 * i, weights + i * vectors * LANES, rows, vectors);
            prefetch_share(prefetcher, K_UNROLL, K_UNROLL * vectors * sizeof(Vec));
            weights += K_UNROLL * vectors * LANES;
        }
        for (; at < end; at += 4, weights += vectors * LANES) {
            add_pairs(sums, a, at, weights, rows, vectors);
            prefetch_share(prefetcher, 1, vectors * sizeof(Vec));
        }
    }
    UNROLL for (int way = 1; way < K_UNROLL; way++) if (way < ways) EACH_VECTOR (v) sums[0][v] +=
        sums[way][v];
    run_epilogue(gemm, sums, first_row, rows, vectors);
}

void PER_ISA(gemm_bf16)(const Gemm *gemm) {
    if (gemm->rows == 1 && gemm->columns > LANES)
        run_rows(gemm, pair_tile, NR_VECTORS, K_UNROLL, 2, 1);
    else
        run_tiles(gemm, pair_tile, 1, 2);
}
#endif
