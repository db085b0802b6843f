// The GEMM of bytes for Arm cores that have no dot product. smull and smlal2 each multiply eight pairs of
// bytes, twice as many as int16 allows, and sadalp adds their adjacent lanes into four columns' sums. Two
// products fit int16 unless all four factors are -128, so the weights must be of narrow range.
//
// Bytes have no multiply by lane. In place of a broadcast, a row's 16 values rotate through their register,
// and PACK_I8_ROTATED has turned the weights to match. These are the pairs of k that each column meets:
//
//                  smull's half    smlal2's half
//     column       0  1  2  3      0  1  2  3
//     step 0       0  1  2  3      4  5  6  7
//     step 1       1  2  3  4      5  6  7  0
//     step 2       2  3  4  5      6  7  0  1
//     step 3       3  4  5  6      7  0  1  2
#if WIDENS_BYTES
#include "backends/cpu/kernels/epilogue_integer.h"

enum {
    STEPS = 4,
    MOST_PRODUCTS = STEPS * NR_VECTORS * WIDENING_MR,
    // Product i is started, product i - LAG finished and product i - 2 LAG added up, in turn. So a core that
    // runs in order never waits, and one with a multiplier and an adder keeps both busy.
    LAG = 2,
};

_Static_assert(2 * LAG < SLOTS, "each unfinished product has a slot");

// Products are numbered by step, then vector, then row. Clang sees that these are constants only while they
// are apart from the arrays.
typedef struct {
    int steps, rows, vectors;
} Counts;

typedef struct {
    const int8_t *weights;
    VecByte x[STEPS][WIDENING_MR], w[STEPS * NR_VECTORS];
    VecShort products[MOST_PRODUCTS];
} Pipeline;

INLINE VecByte load_bytes(const void *from) {
    return (VecByte)vec_load_i32(from);
}

// Loads the weights, and rotates the row, that later products need.
INLINE void start_product(Pipeline *line, Counts n, int i) {
    const int r = i % n.rows, w = i / n.rows, step = w / n.vectors;
    if (r == 0 && w + 1 < n.steps * n.vectors)
        line->w[w + 1] = load_bytes(line->weights + (w + 1) * sizeof(Vec));
    line->products[i] = vec_multiply_bytes_in(i % SLOTS, line->x[step][r], line->w[w], false);
    if (w % n.vectors == n.vectors - 1 && step + 1 < n.steps)
        line->x[step + 1][r] = vec_rotate_pairs(line->x[step][r]);
}

INLINE void finish_product(Pipeline *line, Counts n, int i) {
    const int r = i % n.rows, w = i / n.rows;
    line->products[i] =
        vec_multiply_add_bytes_in(i % SLOTS, line->x[w / n.vectors][r], line->w[w], true, line->products[i]);
}

INLINE void advance(Pipeline *line, Counts n, IntegerSums sums, int i) {
    const int count = n.steps * n.vectors * n.rows, done = i - 2 * LAG;
    KEEP_LOADS_HERE();
    if (i < count) start_product(line, n, i);
    if (i >= LAG && i - LAG < count) finish_product(line, n, i - LAG);
    if (done < 0 || done >= count) return;
    VecInt *sum = &sums[done % n.rows][done / n.rows % n.vectors];
    *sum = vec_accumulate_pairs(line->products[done], *sum);
}

// Four values of k for each step. The single steps at the end of a segment do broadcast their pairs.
INLINE void add_steps(IntegerSums sums, const char *const *a, int64_t at, const int8_t *weights, int steps,
                      int rows, int vectors) {
    const Counts n = {steps, rows, vectors};
    Pipeline line;
    line.weights = weights;
    line.w[0] = load_bytes(weights);
    EACH_ROW (r) line.x[0][r] = steps == 1 ? (VecByte)vec_load_first_lane(a[r] + at) : load_bytes(a[r] + at);
    if (steps == 1)
        EACH_ROW (r) line.x[0][r] = vec_spread_two_pairs(line.x[0][r]);
    const int count = steps * vectors * rows;
    UNROLL for (int i = 0; i < MOST_PRODUCTS; i++) if (i < count) advance(&line, n, sums, i);
    UNROLL for (int i = 0; i < 2 * LAG; i++) advance(&line, n, sums, count + i);
}

INLINE void widening_tile(const Gemm *gemm, Prefetcher *prefetcher, int first_row, int rows, int vectors,
                          int variant) {
    (void)variant;
    IntegerSums sums;
    const char *a[MAX_MR];
    start_integer_tile(gemm, sums, a, first_row, rows, vectors);

    const int8_t *weights = gemm->weights;
    const int32_t *segment = gemm->a_segments, *last_segment = segment + gemm->segments;
    const int64_t step_bytes = vectors * (int64_t)sizeof(Vec);
    do {
        int64_t at = *segment;
        const int64_t end = at + gemm->length;
        for (; at <= end - K_UNROLL_BYTES; at += K_UNROLL_BYTES, weights += STEPS * step_bytes) {
            prefetch_share(prefetcher, STEPS, STEPS * step_bytes);
            add_steps(sums, a, at, weights, STEPS, rows, vectors);
        }
        for (; at != end; at += K_UNROLL_BYTES / STEPS, weights += step_bytes)
            add_steps(sums, a, at, weights, 1, rows, vectors);
    } while (++segment != last_segment);

    run_integer_epilogue(gemm, sums, first_row, rows, vectors, true);
}

void PER_ISA(gemm_smull)(const Gemm *gemm) {
    const int needed = (gemm->columns + LANES - 1) / LANES;
    WITH_CONSTANT(vectors, NR_VECTORS, needed, run_rows(gemm, widening_tile, vectors, 0, 4, WIDENING_MR));
}
#endif
