// The GEMM of bytes by Arm's smmla.
#if DOT_GROUP == 8
#include "backends/cpu/kernels/epilogue_integer.h"
#include "backends/cpu/kernels/micro/squares.h"

INLINE void matrix_tile(const Gemm *gemm, Prefetcher *prefetcher, int first_row, int rows, int vectors,
                        int variant) {
    (void)variant;
    Squares squares;
    sum_squares(gemm, prefetcher, squares, first_row, rows, vectors, false);
    IntegerSums sums;
    EACH_ACCUMULATOR (r, v)
        sums[r][v] = vec_add_wrapping(row_of_squares(squares, r, v),
                                      vec_load_i32((const int32_t *)gemm->bias + v * LANES));
    run_integer_epilogue(gemm, sums, first_row, rows, vectors, true);
}

void PER_ISA(gemm_i8)(const Gemm *gemm) {
    const int needed = (gemm->columns + LANES - 1) / LANES;
    WITH_CONSTANT(vectors, NR_VECTORS, needed,
                  run_rows(gemm, matrix_tile, vectors, 0, 8, (MR_FOR(vectors) + 1) & -2));
}
#endif
