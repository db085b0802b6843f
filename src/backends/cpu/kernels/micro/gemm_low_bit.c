// The GEMMs of bytes by int4 or int2 weights, which become bytes only in registers. A tile's integer sums
// cover a run of k, at most a block, and are then added to totals in the scratch.
//
// A set with no dot product sums in int16, whose multiplies take twice the values of those into int32. A
// step's sums just fit: 16 products to a lane, of at most 255 x 8 each.
#if !AMX
#include "backends/cpu/kernels/micro/low_bit.h"

enum { STEP_GROUPS = LOW_BIT_STEP / LOW_BIT_KR, GROUP_VECTORS = NR * LOW_BIT_KR / sizeof(Vec) };

// Vector `v` of a group of the step. With the first group that shares its bytes, as many are prefetched.
INLINE VecInt load_weights(const char *step, const char *prefetch, int group, int v, int bits) {
    const int fields = 8 / bits;
    const int64_t at = (group / fields * GROUP_VECTORS + v) * (int64_t)sizeof(Vec);
    if (group % fields == 0 && at % CACHE_LINE == 0) __builtin_prefetch(prefetch + at, 0, 2);
    return unpack_field(vec_load_i32((const int32_t *)(step + at)), group % fields, bits);
}

#if DOT_GROUP == 8
// As in gemm_i8mm.c, a register holds 2 x 2 sums. Those of rows r and r + 1 are in sums[r] and sums[r + 1].
INLINE void add_step(IntegerSums sums, const char *const *a, int64_t at, const char *step,
                     const char *prefetch, int rows, int bits) {
    UNROLL for (int group = 0; group < STEP_GROUPS; group++, at += LOW_BIT_KR) {
        KEEP_LOADS_HERE();
        VecInt x[MAX_MR];
        EACH_ROW (r)
            if (r % 2 == 0) x[r] = vec_load_halves(a[r] + at, a[MIN(r + 1, rows - 1)] + at);
        UNROLL for (int v = 0; v < GROUP_VECTORS; v++) {
            const VecInt w = load_weights(step, prefetch, group, v, bits);
            EACH_ROW (r)
                if (r % 2 == 0) sums[r + v % 2][v / 2] = vec_dot_matrices(x[r], w, sums[r + v % 2][v / 2]);
        }
    }
}

INLINE void end_run(IntegerSums sums, int rows) {
    const int vectors = NR_VECTORS;
    EACH_ACCUMULATOR (r, v) {
        if (r % 2) continue;
        const VecInt left = sums[r][v], right = sums[r + 1][v];
        sums[r][v] = vec_join_halves(left, right, false);
        sums[r + 1][v] = vec_join_halves(left, right, true);
    }
}
#else
// The group's four bytes of a row, for multiply_add. A multiply by lane takes them from among 16.
INLINE VecInt load_row(const char *step, int group, VecInt before) {
    if (BY_LANE && DOT_GROUP > 0) return group % 4 ? before : vec_load_i32((const int32_t *)step + group);
    return broadcast_word(step + group * sizeof(int32_t));
}

INLINE VecInt multiply_add(VecInt x, int group, VecInt w, VecInt sum) {
    (void)group;
#if BY_LANE && DOT_GROUP
    return vec_dot_lane(x, group % 4, w, sum);
#elif DOT_GROUP
    return vec_dot_bytes(x, w, sum);
#else
    return (VecInt)vec_dot_small(x, w, (VecShort)sum);
#endif
}

INLINE void add_step(IntegerSums sums, const char *const *a, int64_t at, const char *step,
                     const char *prefetch, int rows, int bits) {
    const int vectors = NR_VECTORS;
    VecInt x[MAX_MR] = {{0}};
    UNROLL for (int group = 0; group < STEP_GROUPS; group++) {
        KEEP_LOADS_HERE();
        VecInt w[NR_VECTORS];
        EACH_VECTOR (v) w[v] = load_weights(step, prefetch, group, v, bits);
        EACH_ROW (r) {
            x[r] = load_row(a[r] + at, group, x[r]);
            EACH_VECTOR (v) sums[r][v] = multiply_add(x[r], group, w[v], sums[r][v]);
            EACH_VECTOR (v) STILL_NEEDED(sums[r][v]);
        }
    }
}

INLINE void end_run(IntegerSums sums, int rows) {
    const int vectors = NR_VECTORS;
    if (!DOT_GROUP)
        EACH_ACCUMULATOR (r, v) sums[r][v] = vec_add_pairs((VecShort)sums[r][v]);
}
#endif

INLINE void low_bit_tile(const Gemm *gemm, Prefetcher *prefetcher, int first_row, int rows, int vectors,
                         int bits) {
    // Runs do not wait for each other, so short ones also make up for too few accumulators.
    const bool single_steps = !DOT_GROUP || rows <= 2;
    const int64_t block = gemm->block ? gemm->block : gemm->length;
    const char *a[MAX_MR];
    find_rows(gemm, a, first_row, rows);
    Totals *totals = gemm->scratch;
    EACH_ACCUMULATOR (r, v) totals[r][v] = (VecInt){0};

    const char *weights = gemm->weights;
    int64_t start = gemm->a_segments[0];
    for (int64_t left = gemm->length; left > 0; left -= round_up(block, LOW_BIT_STEP), start += block) {
        const uint16_t *scales = gemm->block ? (const uint16_t *)weights : NULL;
        if (scales) weights += NR * sizeof *scales;
        __builtin_prefetch(prefetcher->address + NR * LOW_BIT_STEP * bits / 8, 0, 2);
        int64_t at = start;
        do {
            const int64_t end = single_steps ? at : MIN(start + block, at + LONGEST_RUN);
            IntegerSums sums = {{{0}}};
            do {
                add_step(sums, a, at, weights, prefetcher->address, rows, bits);
                weights += NR * LOW_BIT_STEP * bits / 8;
                prefetcher->address += prefetcher->step;
                at += LOW_BIT_STEP;
            } while (at < end);
            end_run(sums, rows);
            add_to_totals(totals, sums, scales, rows, bits);
        } while (at < start + block);
    }
    finish_rows(gemm, totals, first_row, rows, bits);
}

void PER_ISA(gemm_i4)(const Gemm *gemm) {
    run_rows(gemm, low_bit_tile, NR_VECTORS, 4, LOW_BIT_STEP, LOW_BIT_MR);
}

void PER_ISA(gemm_i2)(const Gemm *gemm) {
    run_rows(gemm, low_bit_tile, NR_VECTORS, 2, LOW_BIT_STEP, LOW_BIT_MR);
}

double PER_ISA(low_bit_cost)(const Microkernel *kernel, const Problem *problem) {
    if (problem->segments > 1) return INFINITY;
    return (double)divide_up(problem->columns, kernel->nr) * NR_VECTORS *
           (double)round_up(problem->length, LOW_BIT_STEP);
}
#endif
