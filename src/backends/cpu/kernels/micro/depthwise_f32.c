// Depthwise convolution in floats. It is the GEMM's loop with a vector load in place of the broadcast, since
// each column has its own input. Floats also hold 8-bit levels, whose sums are exact up to 258 taps.
#ifndef EXTENDS
#include "backends/cpu/kernels/epilogue_integer.h"
#include "backends/cpu/kernels/micro/depthwise_lines.h"

// A load for each FMA is nearly what a core can issue, so one loop serves every size, stride and dilation.
INLINE void depthwise_tile(const Gemm *gemm, Prefetcher *prefetcher, int first_row, int rows, int vectors,
                           int exact) {
    (void)prefetcher;
    Sums sums;
    const char *a[MAX_MR];
    start_tile(gemm, sums, a, first_row, rows, vectors);
    if (exact)
        EACH_ACCUMULATOR (r, v) sums[r][v] = vec_splat(0);
    const float *weights = gemm->weights;
    const int32_t *tap = gemm->a_segments, *last_tap = tap + gemm->segments;
    do {
        const int64_t at = *tap;
        EACH_VECTOR (v) {
            const Vec w = vec_load(weights + v * LANES);
            EACH_ROW (r)
                sums[r][v] = vec_fma(vec_load((const float *)(a[r] + at) + v * LANES), w, sums[r][v]);
        }
        weights += vectors * LANES;
    } while (++tap != last_tap);

    if (!exact) {
        run_epilogue(gemm, sums, first_row, rows, vectors);
        return;
    }
    IntegerSums whole; // the bias comes last, as a float might round it
    EACH_ACCUMULATOR (r, v)
        whole[r][v] =
            vec_add_wrapping(vec_to_int(sums[r][v]), vec_load_i32((const int32_t *)gemm->bias + v * LANES));
    if (gemm->epilogue.format == FORMAT_SHORTS)
        store_integer_tile(gemm, whole, first_row, rows, vectors, FORMAT_SHORTS);
    else
        store_byte_tile(gemm, whole, first_row, rows, vectors);
}

#if BY_LANE
INLINE void line_tile(const Gemm *gemm, Prefetcher *prefetcher, int first_row, int rows, int vectors,
                      int side) {
    (void)prefetcher;
    Sums sums;
    const char *a[MAX_MR];
    start_tile(gemm, sums, a, first_row, rows, vectors);
    add_overlapping_windows(gemm, sums, a[0], rows, vectors, side, vec_fma_in_place);
    run_epilogue(gemm, sums, first_row, rows, vectors);
}

static __attribute__((noinline)) void depthwise_lines(const Gemm *gemm) {
    run_lines(gemm, line_tile, NR_VECTORS);
}
#endif

void PER_ISA(depthwise_f32)(const Gemm *gemm) {
#if BY_LANE
    if (has_overlapping_windows(gemm)) {
        depthwise_lines(gemm);
        return;
    }
#endif
    run_whole_tiles(gemm, depthwise_tile, false);
}

void PER_ISA(depthwise_exact)(const Gemm *gemm) {
    run_whole_tiles(gemm, depthwise_tile, true);
}
#endif
