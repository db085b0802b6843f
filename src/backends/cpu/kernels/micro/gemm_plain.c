// The contract of kernels/microkernel.h in plain loops, for floats. Any other float GEMM is this one with its
// loops over rows and columns unrolled into registers. It is a row of every table, but too slow to be chosen.
#ifndef EXTENDS
#include "backends/cpu/kernels/kernels.h"

static float apply_epilogue(const Epilogue *epilogue, float x, int64_t row, int column) {
    if (epilogue->addend) x += epilogue->addend[row * epilogue->addend_pitch + column];
    if (epilogue->slope && x < 0) x *= epilogue->slope[column];
    if (epilogue->clamps) x = x < epilogue->low ? epilogue->low : x > epilogue->high ? epilogue->high : x;
    if (epilogue->hard_swish) x *= CLAMP(x / 6 + 0.5F, 0, 1);
    return x;
}

void PER_ISA(gemm_plain)(const Gemm *gemm) {
    // The panel is as many vectors wide as its columns need: see packing/floats.c.
    const int64_t width = round_up(gemm->columns, LANES);
    for (int row = 0; row < gemm->rows; row++) {
        // The register tile: MR is 1.
        float sums[MAX_NR];
        for (int j = 0; j < gemm->columns; j++) sums[j] = ((const float *)gemm->bias)[j];

        // Each value of A meets a row of the panel, so the panel is read once, from start to end.
        const float *b = gemm->weights;
        for (int segment = 0; segment < gemm->segments; segment++) {
            const float *a = (const float *)(gemm->a + gemm->a_rows[row] + gemm->a_segments[segment]);
            for (int k = 0; k < gemm->length; k++, b += width)
                for (int j = 0; j < gemm->columns; j++) sums[j] += a[k] * b[j];
        }

        float *c = (float *)(gemm->c + gemm->c_rows[row]);
        for (int j = 0; j < gemm->columns; j++) c[j] = apply_epilogue(&gemm->epilogue, sums[j], row, j);
    }
}
#endif
