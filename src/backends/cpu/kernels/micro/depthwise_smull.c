// 8-bit depthwise convolution for Arm cores that have no dot product. The products of two taps are summed in
// int16, eight channels to an instruction, and then widened. As in gemm_smull.c, that is exact for weights of
// narrow range.
#if WIDENS_BYTES
#include "backends/cpu/kernels/epilogue_integer.h"

// Of `count` taps, 1 or 2. Product i is of one half of pixel i / 2. As in the GEMM, it is started while
// earlier ones are finished and widened, and the next pixel is loaded.
INLINE void add_taps(IntegerSums sums, const char *const *a, const int32_t *taps, const int32_t *weights,
                     int count, int rows) {
    enum { LAG = 2, MOST_PRODUCTS = 2 * WIDENING_MR };
    VecByte w[2], x[2][WIDENING_MR];
    VecShort products[MOST_PRODUCTS];
    const int64_t at[2] = {taps[0], taps[count - 1]};
    UNROLL for (int t = 0; t < 2; t++) if (t < count) w[t] = (VecByte)vec_load_i32(weights + t * LANES);
    UNROLL for (int i = -2; i < MOST_PRODUCTS + 2 * LAG; i++) {
        const int next = (i + 2) / 2, finished = i - LAG, done = i - 2 * LAG;
        KEEP_LOADS_HERE();
        UNROLL for (int t = 0; t < 2; t++) if (t < count && (i + 2) % 2 == t && next < rows) x[t][next] =
            (VecByte)vec_load_i32((const int32_t *)(a[next] + at[t]));
        if (i >= 0 && i < 2 * rows) products[i] = vec_multiply_bytes_in(i % SLOTS, x[0][i / 2], w[0], i % 2);
        if (count == 2 && finished >= 0 && finished < 2 * rows)
            products[finished] = vec_multiply_add_bytes_in(finished % SLOTS, x[1][finished / 2], w[1],
                                                           finished % 2, products[finished]);
        UNROLL for (int half = 0; half < 2; half++) if (done >= 0 && done < 2 * rows) {
            VecInt *sum = &sums[done / 2][done % 2 * 2 + half];
            *sum = vec_add_widened(products[done], half, *sum);
        }
    }
}

INLINE void widening_tile(const Gemm *gemm, int first_row, int rows) {
    IntegerSums sums;
    const char *a[MAX_MR];
    start_integer_tile(gemm, sums, a, first_row, rows, NR_VECTORS);
    const int32_t *weights = gemm->weights, *tap = gemm->a_segments, *end = tap + gemm->segments;
    for (; end - tap >= 2; tap += 2, weights += 2 * LANES) add_taps(sums, a, tap, weights, 2, rows);
    if (tap != end) add_taps(sums, a, tap, weights, 1, rows);
    store_any_byte_tile(gemm, sums, first_row, rows, NR_VECTORS);
}

void PER_ISA(depthwise_smull)(const Gemm *gemm) {
    INVARIANT(gemm->length == 1 && gemm->epilogue.format == FORMAT_BYTES);
    int row = 0;
    for (; row + WIDENING_MR <= gemm->rows; row += WIDENING_MR) widening_tile(gemm, row, WIDENING_MR);
    for (; row < gemm->rows; row++) widening_tile(gemm, row, 1);
}

// It computes whole panels, however few of their columns count.
double PER_ISA(depthwise_smull_cost)(const Microkernel *kernel, const Problem *problem) {
    return (double)round_up(problem->columns, kernel->nr) / LANES * problem->segments;
}
#endif
