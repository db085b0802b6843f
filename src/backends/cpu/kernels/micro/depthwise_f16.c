// Depthwise convolution in halves: depthwise_f32.c's loop, with twice the lanes.
#if HALVES
#include "backends/cpu/kernels/micro/depthwise_lines.h"
#include "backends/cpu/kernels/micro/halves.h"

INLINE void half_tile(const Gemm *gemm, Prefetcher *prefetcher, int first_row, int rows, int vectors,
                      int variant) {
    (void)prefetcher, (void)variant;
    HalfSums sums;
    const char *a[MAX_MR];
    start_half_tile(gemm, sums, a, first_row, rows, vectors);
    const VecHalf *weights = gemm->weights;
    const int32_t *tap = gemm->a_segments, *last_tap = tap + gemm->segments;
    do {
        const int64_t at = *tap;
        EACH_VECTOR (v) {
            const VecHalf w = load_halves(weights + v);
            EACH_ROW (r) sums[r][v] = vfmaq_f16(sums[r][v], load_halves(a[r] + at + v * sizeof w), w);
        }
        weights += vectors;
    } while (++tap != last_tap);
    run_half_epilogue(gemm, sums, false, first_row, rows, vectors);
}

INLINE Vec multiply_add_halves(Vec a, Vec b, Vec sum) {
    __asm__ volatile("fmla %0.8h, %1.8h, %2.8h" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
}

INLINE void line_tile(const Gemm *gemm, Prefetcher *prefetcher, int first_row, int rows, int vectors,
                      int side) {
    (void)prefetcher;
    HalfSums sums;
    Sums bits;
    const char *a[MAX_MR];
    start_half_tile(gemm, sums, a, first_row, rows, vectors);
    EACH_ACCUMULATOR (r, v) bits[r][v] = (Vec)sums[r][v];
    add_overlapping_windows(gemm, bits, a[0], rows, vectors, side, multiply_add_halves);
    EACH_ACCUMULATOR (r, v) sums[r][v] = (VecHalf)bits[r][v];
    run_half_epilogue(gemm, sums, false, first_row, rows, vectors);
}

void PER_ISA(depthwise_f16)(const Gemm *gemm) {
    const int needed = prepare_halves(gemm);
    if (has_overlapping_windows(gemm))
        run_lines(gemm, line_tile, HALF_VECTORS);
    else
        WITH_CONSTANT(vectors, HALF_VECTORS, needed, cover_rows(gemm, half_tile, vectors, 0));
}

double PER_ISA(depthwise_f16_cost)(const Microkernel *kernel, const Problem *problem) {
    if (problem->segments > MOST_HALF_PRODUCTS) return INFINITY;
    return (double)divide_up(problem->columns, kernel->lanes) * problem->segments;
}
#endif
