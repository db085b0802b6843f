// Rounds both sides of a product to bf16. packing/bf16.c draws the panels.
#if BF16_GROUP || AMX
#include "backends/cpu/kernels/micro/bf16.h"

void PER_ISA(stage_bf16)(const Staging *staging) {
    stage_rows(staging, store_rounded, sizeof(uint16_t));
}
#endif

#if BF16_GROUP
void PER_ISA(stage_bf16_panel)(const Staging *given) {
    const Staging staging = *given;
    for (int64_t k = 0; k < staging.rows; k += BF16_GROUP)
        for (int64_t column = 0; column < staging.columns; column += LANES) {
            int32_t *to = (int32_t *)((char *)staging.to + k * staging.to_pitch) + column * BF16_GROUP / 2;
            VecInt group[BF16_GROUP];
            UNROLL for (int i = 0; i < BF16_GROUP; i++) group[i] =
                (VecInt)load_to_stage(&staging, k + i, column);
#if BF16_GROUP == 2
            vec_store_i32(to, round_to_bf16_pairs((Vec)group[0], (Vec)group[1]));
#else
            vec_transpose(group);
            vec_store_i32(to, round_to_bf16((Vec)group[0], (Vec)group[1]));
            vec_store_i32(to + LANES, round_to_bf16((Vec)group[2], (Vec)group[3]));
#endif
        }
}

// Rounding A costs about as much as multiplying it by half a vector of columns, or by two where a pixel is
// only a part of a vector.
double PER_ISA(gemm_bf16_cost)(const Microkernel *kernel, const Problem *problem) {
    const double rounding = problem->channels < LANES ? 2 : 0.5;
    return ((double)divide_up(problem->columns, LANES) + rounding) * staged_depth(kernel, problem);
}
#endif
