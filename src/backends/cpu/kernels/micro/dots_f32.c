// A float GEMM for so few columns that most lanes would idle. The vectors run along k instead, and each
// result is a dot product whose lanes are summed at the end.
#ifndef EXTENDS
#include "backends/cpu/kernels/epilogue.h"
#include "backends/cpu/kernels/lanes.h"

INLINE void dots_tile(const Gemm *gemm, Prefetcher *prefetcher, int first_row, int rows, int vectors,
                      int variant) {
    (void)prefetcher, (void)variant;
    Sums sums;
    const char *a[MAX_MR];
    start_tile(gemm, sums, a, first_row, rows, vectors);
    const float *weights = gemm->weights;
    for (int column = 0; column < gemm->columns; column++) {
        Vec dots[MAX_MR];
        EACH_ROW (r) dots[r] = vec_splat(0);
        for (int segment = 0; segment < gemm->segments; segment++) {
            const int64_t at = gemm->a_segments[segment];
            EACH_PART(gemm->length, {
                const Vec w = vec_load_some(weights + i, count);
                EACH_ROW (r)
                    dots[r] = vec_fma(vec_load_some((const float *)(a[r] + at) + i, count), w, dots[r]);
            });
            weights += gemm->length;
        }
        EACH_ROW (r) sums[r][0] += (Vec)((VecInt)vec_splat(vec_total(dots[r])) & (lane_numbers() == column));
    }
    run_epilogue(gemm, sums, first_row, rows, vectors);
}

void PER_ISA(dots_f32)(const Gemm *gemm) {
    cover_rows(gemm, dots_tile, 1, 0);
}

// Each multiply-add needs a load of its own, which makes it a third slower than the GEMM's.
double PER_ISA(dots_f32_cost)(const Microkernel *kernel, const Problem *problem) {
    const double summing = 8; // across the lanes, as a number of multiply-adds
    if (problem->columns > kernel->nr) return INFINITY;
    return problem->columns * (problem->segments * (double)divide_up(problem->length, LANES) + summing) * 4 /
           3;
}
#endif
