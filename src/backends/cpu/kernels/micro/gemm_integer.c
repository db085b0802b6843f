// The integer GEMMs. A k-group is four bytes of each row of A, which one multiply sums into 32-bit lanes: a
// pair of int16 or, where the set has a dot product, four bytes. Nothing saturates.
#if DOT_GROUP != 8 && !AMX
#include "backends/cpu/kernels/micro/gemv.h"
#include "backends/cpu/kernels/micro/in_order.h"

typedef enum { PAIRS_BY_I16, PAIRS_BY_I8, BYTES_BY_I8 } Variant;

INLINE int weight_vector_bytes(Variant variant) {
    return variant == PAIRS_BY_I8 ? sizeof(Vec) / 2 : sizeof(Vec);
}

INLINE VecInt load_weights(const int8_t *from, Variant variant) {
    return variant == PAIRS_BY_I8 ? (VecInt)vec_widen_i8(from) : vec_load_i32((const int32_t *)from);
}

#if BY_LANE
// Each part is done for every vector before the next starts, so that a core that runs in order seldom waits.
INLINE void add_lane(IntegerSums sums, const VecInt *x, int lane, const int8_t *weights, int rows,
                     int vectors, Variant variant) {
    KEEP_LOADS_HERE();
    VecInt w[NR_VECTORS];
    EACH_VECTOR (v)
        w[v] = load_weights(weights + (lane * vectors + v) * weight_vector_bytes(variant), variant);
#if DOT_GROUP == 4
    EACH_VECTOR (v) COMPUTE_HERE(w[v]);
    EACH_VECTOR (v)
        EACH_ROW (r) sums[r][v] = vec_dot_lane(x[r], lane, w[v], sums[r][v]);
#else
    VecShort halves[NR_VECTORS];
    EACH_VECTOR (v) KEEP_WHOLE(w[v]);
    EACH_VECTOR (v) halves[v] = vec_order_pairs((VecShort)w[v]);
    EACH_VECTOR (v) KEEP_WHOLE(halves[v]);
    EACH_VECTOR (v)
        EACH_ROW (r) sums[r][v] = vec_dot_half((VecShort)x[r], lane, false, halves[v], sums[r][v]);
    EACH_VECTOR (v)
        EACH_ROW (r) sums[r][v] = vec_dot_half((VecShort)x[r], lane, true, halves[v], sums[r][v]);
#endif
}

INLINE void add_k_group(IntegerSums sums, const char *const *a, int64_t at, const int8_t *weights, int rows,
                        int vectors, Variant variant) {
    VecInt x[MAX_MR];
    EACH_ROW (r) x[r] = vec_load_first_lane(a[r] + at);
    add_lane(sums, x, 0, weights, rows, vectors, variant);
}

// Written out, as Clang finds a loop over the lanes too large to unroll.
INLINE void add_k_groups(IntegerSums sums, const char *const *a, int64_t at, const int8_t *weights, int rows,
                         int vectors, Variant variant) {
    VecInt x[MAX_MR];
    EACH_ROW (r) x[r] = vec_load_i32((const int32_t *)(a[r] + at));
    if (!DOT_GROUP)
        EACH_ROW (r) KEEP_WHOLE(x[r]);
    add_lane(sums, x, 0, weights, rows, vectors, variant);
    add_lane(sums, x, 1, weights, rows, vectors, variant);
    add_lane(sums, x, 2, weights, rows, vectors, variant);
    add_lane(sums, x, 3, weights, rows, vectors, variant);
}
#else
INLINE VecInt multiply_add(VecInt x, VecInt w, VecInt sum, Variant variant) {
#if DOT_GROUP
    if (variant == BYTES_BY_I8) return vec_dot_bytes(x, w, sum);
#endif
    (void)variant;
    return vec_dot_pairs((VecShort)x, (VecShort)w, sum);
}

INLINE void add_k_group(IntegerSums sums, const char *const *a, int64_t at, const int8_t *weights, int rows,
                        int vectors, Variant variant) {
    KEEP_LOADS_HERE();
    VecInt w[NR_VECTORS];
    EACH_VECTOR (v) w[v] = load_weights(weights + v * weight_vector_bytes(variant), variant);
    EACH_ROW (r) {
        const VecInt x = broadcast_word(a[r] + at);
        EACH_VECTOR (v) sums[r][v] = multiply_add(x, w[v], sums[r][v], variant);
        EACH_VECTOR (v) STILL_NEEDED(sums[r][v]);
    }
}

INLINE void add_k_groups(IntegerSums sums, const char *const *a, int64_t at, const int8_t *weights, int rows,
                         int vectors, Variant variant) {
    const int64_t group_bytes = vectors * weight_vector_bytes(variant);
    UNROLL for (int64_t group = 0; group < K_UNROLL; group++)
        add_k_group(sums, a, at + group * (int64_t)sizeof(int32_t), weights + group * group_bytes, rows,
                    vectors, variant);
}
#endif

#if BY_LANE && DOT_GROUP
// add_k_groups for a whole panel, and a core that runs in order.
INLINE void add_k_groups_in_order(IntegerSums sums, const char *const *a, int64_t at, const int8_t *weights,
                                  int rows) {
    VecInt x[MAX_MR];
    WeightStream stream;
    EACH_ROW (r) x[r] = vec_load_i32((const int32_t *)(a[r] + at));
    stream_start(&stream, weights);
    UNROLL for (int i = 0; i < STREAM_VECTORS; i++) EACH_ROW (r) {
        sums[r][i % NR_VECTORS] = vec_dot_lane(x[r], i / NR_VECTORS, stream.w[i], sums[r][i % NR_VECTORS]);
        stream_advance(&stream, i, r);
    }
}
#else
#define add_k_groups_in_order(...) (void)0
#endif

INLINE void scheduled_tile(const Gemm *gemm, Prefetcher *prefetcher, int first_row, int rows, int vectors,
                           Variant variant, bool in_order) {
    IntegerSums sums;
    const char *a[MAX_MR];
    start_integer_tile(gemm, sums, a, first_row, rows, vectors);

    const int8_t *weights = gemm->weights;
    const int32_t *segment = gemm->a_segments, *last_segment = segment + gemm->segments;
    const int64_t group_bytes = vectors * weight_vector_bytes(variant);
    do {
        int64_t at = *segment;
        const int64_t end = at + gemm->length * (variant == BYTES_BY_I8 ? 1L : 2L);
        const bool unrolled = is_unrolled(rows, vectors);
        for (; unrolled && at <= end - K_UNROLL_BYTES; at += K_UNROLL_BYTES) {
            prefetch_share(prefetcher, K_UNROLL, K_UNROLL * group_bytes);
            if (in_order)
                add_k_groups_in_order(sums, a, at, weights, rows);
            else
                add_k_groups(sums, a, at, weights, rows, vectors, variant);
            weights += K_UNROLL * group_bytes;
        }
        if (unrolled && at == end) continue;
        do {
            add_k_group(sums, a, at, weights, rows, vectors, variant);
            if (!unrolled) prefetch_share(prefetcher, 1, group_bytes);
            weights += group_bytes;
        } while ((at += sizeof(int32_t)) != end);
    } while (++segment != last_segment);

    run_integer_epilogue(gemm, sums, first_row, rows, vectors, variant == BYTES_BY_I8);
}

INLINE void integer_tile(const Gemm *gemm, Prefetcher *prefetcher, int first_row, int rows, int vectors,
                         int variant) {
    scheduled_tile(gemm, prefetcher, first_row, rows, vectors, variant, false);
}

INLINE void integer_gemv_tile(const Gemm *gemm, int64_t first, int64_t spacing, int rows, int variant) {
    const int vectors = NR_VECTORS;
    const bool bytes = variant == BYTES_BY_I8;
    const int64_t group_bytes = vectors * weight_vector_bytes(variant),
                  groups = gemm->length / (bytes ? 4 : 2),
                  panel_bytes = groups * group_bytes + (bytes ? NR * (int64_t)sizeof(int32_t) : 0);
    const int64_t line_groups = divide_up(CACHE_LINE, group_bytes), apart = spacing * panel_bytes;
    const char *a = gemm->a, *weights = (const char *)gemm->weights + first * panel_bytes;
    IntegerSums sums;
    EACH_ACCUMULATOR (r, v) sums[r][v] = (VecInt){0};
    for (int64_t group = 0; group < groups; group++, weights += group_bytes) {
        const VecInt x = broadcast_word(a + group * sizeof(int32_t));
        const char *word = (const char *)&x;
        EACH_ROW (r)
            add_k_group(sums + r, &word, 0, (const int8_t *)weights + r * apart, 1, vectors, variant);
        if (group % line_groups == 0)
            EACH_ROW (r) prefetch_stream(weights + r * apart, group_bytes);
    }
    VecInt spilled[GEMV_STREAMS][NR_VECTORS];
    EACH_ACCUMULATOR (r, v) spilled[r][v] = sums[r][v];
    for (int r = 0; r < rows; r++)
        store_panel(gemm, spilled[r], (first + r * spacing) * NR,
                    bytes ? (const int32_t *)(weights + r * apart) : NULL);
}

void PER_ISA(gemv)(const Gemm *gemm) {
    run_streams(gemm, integer_gemv_tile, DOT_GROUP ? BYTES_BY_I8 : PAIRS_BY_I8);
}

#if DOT_GROUP == 4
void PER_ISA(gemm_i8)(const Gemm *gemm) {
    run_tiles(gemm, integer_tile, BYTES_BY_I8, 4);
}
#endif

#if BY_LANE && DOT_GROUP
INLINE void tile_in_order(const Gemm *gemm, Prefetcher *prefetcher, int first_row, int rows, int vectors,
                          int variant) {
    scheduled_tile(gemm, prefetcher, first_row, rows, vectors, variant, rows >= LEAST_STREAMED_ROWS);
}

void PER_ISA(gemm_i8_in_order)(const Gemm *gemm) {
    if (gemm->columns > NR - LANES)
        run_rows(gemm, tile_in_order, NR_VECTORS, BYTES_BY_I8, 4, MR_FOR(NR_VECTORS));
    else
        PER_ISA(gemm_i8)(gemm);
}
#endif

#if HAS_OWN_PAIRS
void PER_ISA(gemm_i16_by_i16)(const Gemm *gemm) {
    run_tiles(gemm, integer_tile, PAIRS_BY_I16, 2);
}

void PER_ISA(gemm_i16_by_i8)(const Gemm *gemm) {
    run_tiles(gemm, integer_tile, PAIRS_BY_I8, 2);
}
#endif
#endif
