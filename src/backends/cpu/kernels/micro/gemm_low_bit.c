// The GEMMs of bytes by int4 or int2 weights, which become bytes only in registers. A tile's integer sums
// cover a run of k, at most a block, and are then added to totals in the scratch.
//
// A set with no dot product sums in int16, whose multiplies take twice the values of those into int32. A
// step's sums just fit: 16 products to a lane, of at most 255 x 8 each.
#if !AMX
#include "backends/cpu/kernels/micro/gemv.h"
#include "backends/cpu/kernels/micro/low_bit.h"

enum { STEP_GROUPS = LOW_BIT_STEP / LOW_BIT_KR, GROUP_VECTORS = NR * LOW_BIT_KR / sizeof(Vec) };

// Vector `v` of a group of the step.
INLINE VecInt load_weights(const char *step, int group, int v, int bits) {
    const int fields = 8 / bits;
    const int64_t at = (group / fields * GROUP_VECTORS + v) * (int64_t)sizeof(Vec);
    return unpack_field(vec_load_i32((const int32_t *)(step + at)), group % fields, bits);
}

#if DOT_GROUP == 8
// As in gemm_i8mm.c, a register holds 2 x 2 sums. Those of rows r and r + 1 are in sums[r] and sums[r + 1].
INLINE void add_step(IntegerSums sums, const char *const *a, int64_t at, const char *step, int rows,
                     int bits) {
    UNROLL for (int group = 0; group < STEP_GROUPS; group++, at += LOW_BIT_KR) {
        KEEP_LOADS_HERE();
        VecInt x[MAX_MR];
        EACH_ROW (r)
            if (r % 2 == 0) x[r] = vec_load_two_parts(a[r] + at, a[MIN(r + 1, rows - 1)] + at);
        UNROLL for (int v = 0; v < GROUP_VECTORS; v++) {
            const VecInt w = load_weights(step, group, v, bits);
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
    sum = (VecInt)vec_dot_small(x, w, (VecShort)sum);
#if defined(__clang__) && defined(__AVX2__) && !defined(EMULATED_INTRINSICS)
    __asm__ volatile("" : "+v"(sum)); // or it regroups successive additions, and runs out of registers
#endif
    return sum;
#endif
}

INLINE void add_step(IntegerSums sums, const char *const *a, int64_t at, const char *step, int rows,
                     int bits) {
    const int vectors = NR_VECTORS;
    VecInt x[MAX_MR] = {{0}};
    UNROLL for (int group = 0; group < STEP_GROUPS; group++) {
        KEEP_LOADS_HERE();
        VecInt w[NR_VECTORS];
        EACH_VECTOR (v) w[v] = load_weights(step, group, v, bits);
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

INLINE int64_t step_bytes(int bits) {
    return NR * LOW_BIT_STEP * bits / 8;
}

// As in prefetch_share, a short tile prefetches all that it reads, scales included, and a whole one half.
INLINE void prefetch_step(Prefetcher *prefetcher, int rows, int bits) {
    const int64_t bytes = rows < LOW_BIT_MR ? step_bytes(bits) + CACHE_LINE : step_bytes(bits) / 2;
    UNROLL for (int i = 0; i < 9 * CACHE_LINE; i += CACHE_LINE) if (i < bytes)
        __builtin_prefetch(prefetcher->address + i, 0, 2);
    prefetcher->address += prefetcher->step;
}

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
        int64_t at = start;
        do {
            const int64_t end = single_steps ? at : MIN(start + block, at + LONGEST_RUN);
            IntegerSums sums = {{{0}}};
            do {
                prefetch_step(prefetcher, rows, bits);
                add_step(sums, a, at, weights, rows, bits);
                weights += step_bytes(bits);
                at += LOW_BIT_STEP;
            } while (at < end);
            end_run(sums, rows);
            add_to_totals(totals, sums, scales, rows, bits);
        } while (at < start + block);
    }
    finish_rows(gemm, totals, first_row, rows, bits);
}

// Every step is a run of its own here, so that one stream's sums are in the registers at a time.
INLINE void low_bit_gemv_tile(const Gemm *gemm, int64_t first, int64_t spacing, int rows, int bits) {
    const int vectors = NR_VECTORS;
    const int64_t block = gemm->block ? gemm->block : gemm->length,
                  scale_bytes = gemm->block ? NR * (int64_t)sizeof(uint16_t) : 0;
    const int64_t steps = divide_up(block, LOW_BIT_STEP), blocks = gemm->length / (steps * LOW_BIT_STEP);
    const int64_t panel_bytes =
                      blocks * (scale_bytes + steps * step_bytes(bits)) + NR * (int64_t)sizeof(int32_t),
                  apart = spacing * panel_bytes;
    const char *a = gemm->a, *weights = (const char *)gemm->weights + first * panel_bytes;
    Totals totals[GEMV_STREAMS];
    EACH_ACCUMULATOR (r, v) totals[r][v] = (VecInt){0};
    for (int64_t start = 0; start < blocks * block; start += block) {
        const char *scales = weights;
        weights += scale_bytes;
        for (int64_t at = start; at < start + block; at += LOW_BIT_STEP, weights += step_bytes(bits))
            EACH_ROW (r) {
                const char *step = weights + r * apart;
                IntegerSums sums = {{{0}}};
                prefetch_stream(step, step_bytes(bits) + CACHE_LINE);
                add_step(sums, &a, at, step, 1, bits);
                end_run(sums, 1);
                add_to_totals(totals + r, sums, scale_bytes ? (const uint16_t *)(scales + r * apart) : NULL,
                              1, bits);
            }
    }
    Totals spilled[GEMV_STREAMS];
    EACH_ACCUMULATOR (r, v) spilled[r][v] = totals[r][v];
    for (int r = 0; r < rows; r++) {
        const int64_t column = (first + r * spacing) * NR;
        const char *column_sums = weights + r * apart;
        if (!gemm->block) {
            store_panel(gemm, spilled[r], column, (const int32_t *)column_sums);
            continue;
        }
        Sums values;
        EACH_VECTOR (v)
            values[0][v] =
                dequantise_blocks(&gemm->epilogue, spilled[r][v], (const float *)column_sums + v * LANES, 0,
                                  column + v * LANES, bits);
        store_real_panel(gemm, values, column);
    }
}

void PER_ISA(gemv_i4)(const Gemm *gemm) {
    run_streams(gemm, low_bit_gemv_tile, 4);
}

void PER_ISA(gemv_i2)(const Gemm *gemm) {
    run_streams(gemm, low_bit_gemv_tile, 2);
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
