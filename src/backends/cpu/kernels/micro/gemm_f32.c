// The float GEMM: gemm_plain.c with a register tile of MR x NR sums. Each k loads NR weights and MR values of
// A, and makes MR x NR multiply-adds of them. The loop over k has three versions, for tiles of different
// heights.
#ifndef EXTENDS
#include "backends/cpu/kernels/epilogue.h"
#include "backends/cpu/kernels/micro/in_order.h"

enum { PAGE_FLOATS = 1024 };

// One k: an element of each row of A times a row of the panel.
INLINE void add_products(Vec (*sums)[WIDE_VECTORS], const char *const *a, int64_t at, const float *weights,
                         int rows, int vectors) {
    KEEP_LOADS_HERE();
    Vec w[WIDE_VECTORS];
    EACH_VECTOR (v) w[v] = vec_load(weights + v * LANES);

    EACH_ROW (r) {
        const Vec x = vec_splat(*(const float *)(a[r] + at));
        EACH_VECTOR (v) sums[r][v] = vec_fma(x, w[v], sums[r][v]);
        if (vectors < WIDE_VECTORS) continue;
        // GCC copies or spills the widest tile's sums, unless each multiply-add has to write over its own.
        STILL_NEEDED(x);
        EACH_VECTOR (v) STILL_NEEDED(w[v]);
        EACH_VECTOR (v) STILL_NEEDED(sums[r][v]);
    }
}

#if BY_LANE
// LANES values of k, for a processor that can multiply by one lane of a register: a load serves them all.
INLINE void add_products_by_lane(Sums sums, const char *const *a, int64_t at, const float *weights, int rows,
                                 int vectors) {
    Vec x[MAX_MR];
    EACH_ROW (r) x[r] = vec_load((const float *)(a[r] + at));
    UNROLL for (int lane = 0; lane < LANES; lane++) {
        KEEP_LOADS_HERE();
        Vec w[WIDE_VECTORS];
        EACH_VECTOR (v) w[v] = vec_load(weights + (lane * vectors + v) * LANES);
        EACH_VECTOR (v)
            EACH_ROW (r) sums[r][v] = vec_fma_lane(x[r], lane, w[v], sums[r][v]);
    }
}

// The same for a whole panel, and a core that runs in order.
INLINE void add_products_in_order(Sums sums, const char *const *a, int64_t at, const float *weights,
                                  int rows) {
    Vec x[MAX_MR];
    WeightStream stream;
    EACH_ROW (r) x[r] = vec_load((const float *)(a[r] + at));
    stream_start(&stream, weights);
    UNROLL for (int i = 0; i < STREAM_VECTORS; i++) EACH_ROW (r) {
        Vec *sum = &sums[r][i % NR_VECTORS];
        *sum = vec_fma_lane(x[r], i / NR_VECTORS, (Vec)stream.w[i], *sum);
        stream_advance(&stream, i, r);
    }
}
#else
#define add_products_by_lane(...) (void)0
#define add_products_in_order(...) (void)0
#endif

// Where the loop over one segment stands: a byte offset in each row of A, and the row of the panel.
typedef struct {
    int64_t at, end;
    const float *weights;
} Depth;

// One or two rows have so few sums that each multiply-add would wait for the one before. So they keep several
// `ways` of sums, over alternate k, in the tile's idle rows. This leaves at least one k for add_singly.
INLINE void add_in_ways(Sums sums, const char *const *a, Depth *k, int length, int ways, int rows,
                        int vectors) {
    const int count = (length - 1) / ways;
    for (int i = 0; i < count; i++) {
        UNROLL for (int64_t way = 0; way < 4; way++) if (way < ways)
            add_products(sums + way * rows, a, k->at + way * (int64_t)sizeof(float),
                         k->weights + way * vectors * LANES, rows, vectors);
        // Weights that are used once stream faster on their own than with a prefetch of each line. The
        // processor gets only a hint of the next page.
        if (rows == 1) __builtin_prefetch(k->weights + PAGE_FLOATS, 0, 2);
        k->at += ways * (int64_t)sizeof(float);
        k->weights += ways * vectors * LANES;
    }
}

INLINE void merge_ways(Sums sums, int rows, int vectors) {
    UNROLL for (int i = 1; i < 4; i++) if (i >= rows && rows <= 2) EACH_VECTOR (v) {
        sums[i % rows][v] += sums[i][v];
        sums[i][v] = vec_splat(0);
    }
}

// K_UNROLL values of k at a time, for as long as there are so many.
INLINE void add_unrolled(Sums sums, const char *const *a, Depth *k, Prefetcher *prefetcher, int rows,
                         int vectors, bool in_order) {
    for (; k->at <= k->end - K_UNROLL_BYTES; k->at += K_UNROLL_BYTES) {
        if (in_order) add_products_in_order(sums, a, k->at, k->weights, rows);
        if (BY_LANE && !in_order) add_products_by_lane(sums, a, k->at, k->weights, rows, vectors);
        UNROLL for (int64_t i = 0; i < K_UNROLL; i++) if (!BY_LANE) add_products(
            sums, a, k->at + i * (int64_t)sizeof(float), k->weights + i * vectors * LANES, rows, vectors);
        prefetch_share(prefetcher, K_UNROLL, K_UNROLL * vectors * sizeof(Vec));
        k->weights += K_UNROLL * vectors * LANES;
    }
}

// The rest of the segment, which is not empty. `prefetcher` may be NULL.
INLINE void add_singly(Sums sums, const char *const *a, Depth *k, Prefetcher *prefetcher, int rows,
                       int vectors) {
    do {
        add_products(sums, a, k->at, k->weights, rows, vectors);
        if (prefetcher) prefetch_share(prefetcher, 1, vectors * sizeof(Vec));
        k->weights += vectors * LANES;
    } while ((k->at += sizeof(float)) != k->end);
}

// For Winograd, whose segments are separate products. Leaves the sums at zero for the next.
INLINE void store_segment(const Gemm *gemm, Sums sums, int64_t segment, int first_row, int rows,
                          int vectors) {
    char *c = gemm->c + gemm->c_segments[segment];
    const int32_t *c_rows = rows_from(gemm->c_rows, first_row);
    merge_ways(sums, rows, vectors);
    EACH_ROW (r) {
        float *to = run_at(c, c_rows[r]);
        EACH_VECTOR (v) vec_store(to + v * LANES, sums[r][v]);
        EACH_VECTOR (v) sums[r][v] = vec_splat(0);
    }
}

INLINE void gemm_tile(const Gemm *gemm, Prefetcher *prefetcher, int first_row, int rows, int vectors,
                      int in_order) {
    Sums sums;
    const char *a[MAX_MR];
    start_tile(gemm, sums, a, first_row, rows, vectors);
    const int ways = rows <= 2 ? 4 / rows : 1;
    const bool unrolled = is_unrolled(rows, vectors) && ways == 1;
    UNROLL for (int i = 1; i < 4; i++) if (i >= rows && ways > 1) EACH_VECTOR (v) sums[i][v] = vec_splat(0);

    Depth k = {.weights = gemm->weights};
    const int32_t *segment = gemm->a_segments, *last_segment = segment + gemm->segments;
    do {
        k.at = *segment;
        k.end = k.at + gemm->length * (int64_t)sizeof(float);
        // The last rows of a taller product sum in the order of the others, so that a row's result does not
        // depend on how the threads shared the rows.
        if (ways > 1 && gemm->rows == rows) add_in_ways(sums, a, &k, gemm->length, ways, rows, vectors);
        if (unrolled) add_unrolled(sums, a, &k, prefetcher, rows, vectors, in_order);
        // The wide tile takes only lengths that leave no rest.
        if (!unrolled || (vectors <= NR_VECTORS && k.at != k.end))
            add_singly(sums, a, &k, ways == 1 && !unrolled ? prefetcher : NULL, rows, vectors);
        if (gemm->c_segments) store_segment(gemm, sums, segment - gemm->a_segments, first_row, rows, vectors);
    } while (++segment != last_segment);

    if (gemm->c_segments) return;
    merge_ways(sums, rows, vectors);
    run_epilogue(gemm, sums, first_row, rows, vectors);
}

// Not inlined below: GCC allocates registers better for each width apart.
__attribute__((noinline)) void PER_ISA(gemm_f32)(const Gemm *gemm) {
    run_tiles(gemm, gemm_tile, 0, 1);
}

#if BY_LANE
void PER_ISA(gemm_f32_in_order)(const Gemm *gemm) {
    if (gemm->columns > NR - LANES)
        run_rows(gemm, gemm_tile, NR_VECTORS, true, 1, MR_FOR(NR_VECTORS));
    else
        PER_ISA(gemm_f32)(gemm);
}
#endif

#if WIDE_VECTORS > NR_VECTORS
void PER_ISA(gemm_f32_wide)(const Gemm *gemm) {
    INVARIANT(gemm->length % K_UNROLL == 0);
    if (gemm->columns > NR)
        run_rows(gemm, gemm_tile, WIDE_VECTORS, 0, 1, MR_FOR(WIDE_VECTORS));
    else
        PER_ISA(gemm_f32)(gemm);
}

// Two usual panels do better than a wide one and a single vector.
double PER_ISA(gemm_f32_wide_cost)(const Microkernel *kernel, const Problem *problem) {
    const int columns = problem->columns;
    if (problem->length % K_UNROLL || columns <= NR || (columns > kernel->nr && columns <= 2 * NR) ||
        columns < (int64_t)problem->least_panels * kernel->nr)
        return INFINITY;
    return (double)divide_up(columns, LANES) * problem->segments * problem->length;
}
#endif
#endif
