// The GEMM in halves: gemm_f32.c's loop by lane, with twice the lanes.
#if HALVES
#include "backends/cpu/kernels/micro/halves.h"

enum { MOST_WAYS = 4 };

// In assembly, since only the first 16 registers can give a lane of halves, and its number must be a literal.
INLINE VecHalf add_product(VecHalf a, int lane, VecHalf b, VecHalf sum) {
#define LOW(i) __asm__ volatile("fmla %0.8h, %1.8h, %2.h[" #i "]" : "+w"(sum) : "w"(b), "x"(a))
#define HIGH(i) __asm__ volatile("fmla %0.8h, %1.8h, %2.h[4 + " #i "]" : "+w"(sum) : "w"(b), "x"(a))
    if (lane < LANES) {
        WITH_LANE(lane, LOW)
    } else {
        WITH_LANE(lane - LANES, HIGH)
    }
    return sum;
}

// A whole vector of k. A lone row has so few sums that each multiply would wait for the one before, so it
// keeps several `ways` of them, over alternate k, in the tile's idle rows.
INLINE void add_products(HalfSums sums, const char *const *a, int64_t at, const VecHalf *weights, int ways,
                         int rows, int vectors) {
    VecHalf x[MAX_MR];
    EACH_ROW (r) x[r] = load_halves(a[r] + at);
    UNROLL for (int lane = 0; lane < HALF_LANES; lane++) {
        KEEP_LOADS_HERE();
        VecHalf w[WIDE_VECTORS], (*way)[WIDE_VECTORS] = sums + lane % ways;
        EACH_VECTOR (v) w[v] = load_halves(weights + (int64_t)lane * vectors + v);
        EACH_VECTOR (v)
            EACH_ROW (r) way[r][v] = add_product(x[r], lane, w[v], way[r][v]);
    }
}

INLINE void add_one_k(HalfSums sums, const char *const *a, int64_t at, const VecHalf *weights, int rows,
                      int vectors) {
    VecHalf w[WIDE_VECTORS];
    EACH_VECTOR (v) w[v] = load_halves(weights + v);
    EACH_ROW (r) {
        VecHalf x;
        __asm__ volatile("ldr %h0, %1" : "=x"(x) : "m"(*(const char(*)[sizeof(float16_t)])(a[r] + at)));
        EACH_VECTOR (v) sums[r][v] = add_product(x, 0, w[v], sums[r][v]);
    }
}

INLINE void clear_ways(HalfSums sums, int ways, int vectors) {
    UNROLL for (int way = 1; way < MOST_WAYS; way++) if (way < ways) EACH_VECTOR (v) sums[way][v] =
        vdupq_n_f16(0);
}

INLINE void merge_ways(HalfSums sums, int ways, int vectors) {
    UNROLL for (int way = 1; way < MOST_WAYS; way++) if (way < ways) EACH_VECTOR (v) sums[0][v] =
        vaddq_f16(sums[0][v], sums[way][v]);
}

INLINE void move_to_totals(HalfSums sums, Sums totals, bool first, int rows, int vectors) {
    if (first)
        EACH_ACCUMULATOR (r, v) totals[r][2L * v] = totals[r][2L * v + 1] = vec_splat(0);
    EACH_ACCUMULATOR (r, v) {
        KEEP_LOADS_HERE();
        totals[r][2L * v] += widen_to_floats(sums[r][v], false);
        totals[r][2L * v + 1] += widen_to_floats(sums[r][v], true);
        sums[r][v] = vdupq_n_f16(0);
    }
}

INLINE void half_tile(const Gemm *gemm, Prefetcher *prefetcher, int first_row, int rows, int vectors,
                      int ways) {
    enum { HALF = sizeof(float16_t), VECTOR = sizeof(VecHalf), RUN_BYTES = MOST_HALF_PRODUCTS * HALF };
    HalfSums sums;
    const char *a[MAX_MR];
    start_half_tile(gemm, sums, a, first_row, rows, vectors);

    const VecHalf *weights = gemm->weights;
    const int32_t *segment = gemm->a_segments, *last_segment = segment + gemm->segments;
    int64_t summed = 0; // bytes of A, since the sums last moved to the totals
    bool is_long = false;
    do {
        int64_t at = *segment;
        const int64_t end = at + (int64_t)gemm->length * HALF;
        do {
            const int64_t run = MIN(end - at, RUN_BYTES), stop = at + run;
            if ((summed += run) > RUN_BYTES) {
                move_to_totals(sums, ((HalfScratch *)gemm->scratch)->totals, !is_long, rows, vectors);
                is_long = true;
                summed = run;
            }
            clear_ways(sums, ways, vectors);
            for (; at <= stop - VECTOR; at += VECTOR, weights += HALF_LANES * vectors) {
                add_products(sums, a, at, weights, ways, rows, vectors);
                prefetch_share(prefetcher, HALF_LANES, (int64_t)HALF_LANES * vectors * VECTOR);
            }
            merge_ways(sums, ways, vectors);
            for (; at != stop; at += HALF, weights += vectors) add_one_k(sums, a, at, weights, rows, vectors);
        } while (at != end);
    } while (++segment != last_segment);

    run_half_epilogue(gemm, sums, is_long, first_row, rows, vectors);
}

// Tiles of five rows leave a multiple of four, so few products end in single rows. Those of a taller product
// sum in one way, so that a row's result does not depend on how the threads shared the rows.
INLINE void cover_with_tiles(const Gemm *gemm, int vectors) {
    const int64_t steps = divide_up(gemm->rows, MAX_MR) * gemm->segments * gemm->length;
    Prefetcher prefetcher = {gemm->weights, 0};
    if (gemm->prefetch.start)
        prefetcher = (Prefetcher){gemm->prefetch.start, divide_up(gemm->prefetch.bytes, steps)};
    if (gemm->rows == 1) {
        half_tile(gemm, &prefetcher, 0, 1, vectors, MOST_WAYS);
        return;
    }
    for (int row = 0, rows = 0; row < gemm->rows; row += rows) {
        const int left = gemm->rows - row;
        rows = left < 4 ? 1 : left % 4 ? 5 : MIN(left, MAX_MR);
        prefetch_results(gemm, row, rows);
        WITH_CONSTANT(size, MAX_MR, rows,
                      if (size == 1 || size == 5 || size % 4 == 0)
                          half_tile(gemm, &prefetcher, row, size, vectors, 1));
    }
}

void PER_ISA(gemm_f16)(const Gemm *gemm) {
    WITH_CONSTANT(vectors, HALF_VECTORS, prepare_halves(gemm), cover_with_tiles(gemm, vectors));
}

// Converting a vector, on the way in or out, takes as long as four multiplies.
double PER_ISA(gemm_f16_cost)(const Microkernel *kernel, const Problem *problem) {
    return (double)divide_up(problem->columns, kernel->lanes) *
               ((double)problem->segments * problem->length + 4) +
           4.0 * problem->channels / kernel->lanes;
}
#endif
