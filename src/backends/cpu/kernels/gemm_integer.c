// Integer GEMM on int16 pairs. Activations are widened once, before the loop, and no step saturates.
#include "backends/cpu/kernels/tiles.h"

INLINE void pairs_tile(const Gemm *gemm, Prefetch *prefetch, int first_row, int rows, int vectors,
                       int weight_size) {
    IntegerSums sums;
    const char *a[MAX_TILE_ROWS];
    EACH_ROW (r) a[r] = gemm->a + gemm->a_rows[first_row + r];
    EACH_ACCUMULATOR (r, v) sums[r][v] = vec_load_i32((const int32_t *)gemm->bias + v * LANES);

    const int8_t *weights = gemm->weights;
    const int32_t *segment = gemm->a_segments, *last_segment = segment + gemm->segments;
    do {
        int64_t at = *segment;
        const int64_t end = at + gemm->length * (int64_t)sizeof(int16_t);
        do {
            VecShort w[PANEL_VECTORS];
            EACH_VECTOR (v) {
                w[v] = weight_size == 1 ? vec_widen_i8(weights)
                                        : (VecShort)vec_load_i32((const int32_t *)weights);
                weights += 2 * LANES * weight_size;
            }
            EACH_ROW (r) {
                int32_t pair = 0;
                memcpy(&pair, a[r] + at, sizeof pair);
                const VecShort x = (VecShort)((VecInt){0} + pair);
                EACH_VECTOR (v) sums[r][v] = vec_dot_pairs(x, w[v], sums[r][v]);
            }
            prefetch_step(prefetch);
        } while ((at += 2 * sizeof(int16_t)) != end);
    } while (++segment != last_segment);

    finish_integer_tile(gemm, sums, first_row, rows, vectors, FORM_FLOATS);
}

static void gemm_i16_by_i16(const Gemm *gemm) {
    run_tiles(gemm, pairs_tile, sizeof(int16_t), sizeof(Vec));
}

static void gemm_i16_by_i8(const Gemm *gemm) {
    run_tiles(gemm, pairs_tile, sizeof(int8_t), sizeof(Vec) / 2);
}

void PER_ISA(add_gemm_integer)(Kernels *kernels) {
    kernels->products.gemm_i16[0] = gemm_i16_by_i16;
    kernels->products.gemm_i16[1] = gemm_i16_by_i8;
}
