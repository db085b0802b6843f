// The operands of gemm_amx_bf16.c: rounded to bf16, or split into a high and a low one.
//
// A block is 32 values of k. In a split row of A it has their high parts and then their low parts, and so
// takes the place of its floats. packing/bf16.c draws the panels.
#if AMX
#include "backends/cpu/kernels/micro/bf16.h"

enum { INFINITY_BITS = 0x7f800000, LARGEST_BF16_BITS = 0x7f7f0000, BLOCK = BF16_LANES };

// The nearest finite bf16, as a float. x less this is exact, and rounds to the low part.
//
// An infinity times both parts of the other side would be NaN, as those may differ in sign or be zero. So it
// goes into the low part, which meets only high parts. It leaves a 1 of its sign, to meet another infinity.
INLINE Vec high_part(Vec x) {
    const VecInt magnitude = (VecInt)x & INT32_MAX;
    const Vec raised = vec_select(magnitude < LARGEST_BF16_BITS, (Vec)((VecBits)x + 0x8000), x),
              one = (Vec)(((VecInt)x & INT32_MIN) | (VecInt)vec_splat(1));
    return vec_select(magnitude < INFINITY_BITS, (Vec)((VecBits)raised & 0xffff0000U), one);
}

INLINE void store_split(char *to, Vec first, Vec second) {
    const Vec high[2] = {high_part(first), high_part(second)};
    store_rounded(to, high[0], high[1]);
    store_rounded(to + sizeof(Vec), first - high[0], second - high[1]);
}

void PER_ISA(stage_split)(const Staging *staging) {
    stage_rows(staging, store_split, 2 * sizeof(uint16_t));
}

// One block of one vector of columns. Split, its high parts go half a block of the panel after its low ones.
INLINE void stage_tile(const Staging *staging, int64_t block, int64_t column, bool whole, bool splits) {
    char *to = (char *)staging->to + block * staging->to_pitch + column * BLOCK * sizeof(uint16_t);
    const char *from = (const char *)staging->from + block * staging->from_pitch + column * sizeof(float);
    for (int64_t k = 0; k < BLOCK; k += 2, to += sizeof(Vec)) {
        Vec x[2], high[2];
        UNROLL for (int i = 0; i < 2; i++) {
            x[i] = whole ? vec_load((const float *)(from + (k + i) * staging->from_pitch))
                         : load_to_stage(staging, block + k + i, column);
            if (splits) x[i] -= high[i] = high_part(x[i]);
        }
        vec_store_i32((int32_t *)to, round_to_bf16_pairs(x[0], x[1]));
        if (splits)
            vec_store_i32((int32_t *)(to + BLOCK / 2 * staging->to_pitch),
                          (VecInt)((VecBits)high[0] >> 16 | (VecBits)high[1]));
    }
}

INLINE void stage_tiles(const Staging *given, bool splits) {
    const Staging staging = *given;
    for (int64_t block = 0; block < staging.rows; block += BLOCK)
        for (int64_t column = 0; column < staging.columns; column += LANES)
            if (block + BLOCK <= staging.rows && column + LANES <= staging.columns)
                stage_tile(&staging, block, column, true, splits);
            else
                stage_tile(&staging, block, column, false, splits);
}

void PER_ISA(stage_bf16_panel)(const Staging *staging) {
    stage_tiles(staging, false);
}

void PER_ISA(stage_split_panel)(const Staging *staging) {
    stage_tiles(staging, true);
}
#endif
