// Rounds either side of a product to halves. It goes forwards, so that it works in place.
#if HALVES
#include "backends/cpu/kernels/micro/halves.h"

INLINE void round_rows(Staging staging, int64_t columns) {
    for (int64_t row = 0; row < staging.rows; row++) {
        const float *from = (const float *)((const char *)staging.from + row * staging.from_pitch);
        char *to = staged_row(&staging, row);
        int64_t k = 0;
        for (; k + HALF_LANES <= columns; k += HALF_LANES, to += sizeof(VecHalf))
            vec_store_i32((int32_t *)to, (VecInt)load_as_halves(from + k));
        for (; k < columns; k++, to += sizeof(float16_t)) {
            const float16_t half = (float16_t)from[k];
            memcpy(to, &half, sizeof half);
        }
    }
}

void PER_ISA(stage_halves)(const Staging *given) {
    Staging staging = *given;
    if (!staging.to_rows && staging.from_pitch == staging.columns * (int64_t)sizeof(float) &&
        staging.to_pitch == staging.columns * (int64_t)sizeof(float16_t)) {
        staging.columns *= staging.rows;
        staging.rows = 1;
    }
    if (staging.columns == NR)
        round_rows(staging, NR);
    else
        round_rows(staging, staging.columns);
}
#endif
