// The GEMM of bf16 by Arm's bfmmla, which is four values deep and sums in float32.
#if BF16_GROUP == 4
#include "backends/cpu/kernels/epilogue.h"
#include "backends/cpu/kernels/micro/squares.h"

INLINE void matrix_tile(const Gemm *gemm, Prefetcher *prefetcher, int first_row, int rows, int vectors,
                        int variant) {
    (void)variant;
    Squares squares;
    sum_squares(gemm, prefetcher, squares, first_row, rows, vectors, true);
    Sums sums;
    EACH_ACCUMULATOR (r, v)
        sums[r][v] = (Vec)row_of_squares(squares, r, v) + vec_load((const float *)gemm->bias + v * LANES);
    run_epilogue(gemm, sums, first_row, rows, vectors);
}

void PER_ISA(gemm_bf16)(const Gemm *gemm) {
    const int needed = (gemm->columns + LANES - 1) / LANES;
    WITH_CONSTANT(vectors, NR_VECTORS, needed,
                  run_rows(gemm, matrix_tile, vectors, 0, 4, (MR_FOR(vectors) + 1) & -2));
}
#endif
