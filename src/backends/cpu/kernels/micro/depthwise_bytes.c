// 8-bit depthwise convolution by a dot product of bytes. That instruction sums the four bytes of a lane, so
// four taps are first interleaved, channel by channel. Packing the results undoes the order that this leaves
// the channels in.
//
//     tap 0    a0 b0 c0 d0 ...
//     tap 1    a1 b1 c1 d1 ...    becomes    a0 a1 a2 a3 | b0 b1 b2 b3 | ...
//     tap 2    a2 b2 c2 d2 ...                 lane 0        lane 1
//     tap 3    a3 b3 c3 d3 ...
#if DOT_GROUP == 4 && !AMX
#include "backends/cpu/kernels/micro/depthwise_bytes.h"

enum { MAX_TAPS = 64 };

// A vector holds a panel of one pixel, or of two.
enum { PIXELS = 4 / NR_VECTORS, TILE = 4, TILE_VECTORS = TILE / PIXELS };

#define EACH_IN_TILE(t) UNROLL for (int t = 0; t < TILE_VECTORS; t++)

// The layer's numbers, in the order of the interleaved channels.
typedef struct {
    Quarters weights[2][MAX_TAPS / 4], bias;
    Vec multipliers[4];
    int64_t taps[MAX_TAPS];
} Prepared;

INLINE VecInt load_pixels(const char *first, const char *last) {
#if NR_VECTORS == 2
    return vec_load_two_parts(first, last);
#else
    (void)last;
    return vec_load_i32((const int32_t *)first);
#endif
}

// Of every 16 channels, quarter i has the i-th four.
INLINE void spread_channels(void *quarters, const void *values) {
    enum { CHUNK = 16, CHUNKS = sizeof(Vec) / CHUNK };
    UNROLL for (int64_t i = 0; i < 4L * CHUNKS; i++)
        memcpy((char *)quarters + i * CHUNK,
               (const char *)values + (i % CHUNKS * 4 + i / CHUNKS) * CHUNK % (4L * NR), CHUNK);
}

static void prepare(const Gemm *gemm, Prepared *layer) {
    const int groups = (gemm->segments + 3) / 4;
    const char *weights = gemm->weights;
    for (int term = 0; term < gemm->length; term++) {
        for (int group = 0; group < groups; group++, weights += 4L * NR) {
            Quarters w;
            EACH_QUARTER (i) w[i] = load_pixels(weights + i * NR, weights + i * NR);
            interleave(w);
            EACH_QUARTER (i) layer->weights[term][group][i] = w[i];
        }
    }
    for (int tap = 0; tap < 4 * groups; tap++)
        layer->taps[tap] = gemm->a_segments[MIN(tap, gemm->segments - 1)];
    spread_channels(layer->bias, gemm->bias);
    spread_channels(layer->multipliers, gemm->epilogue.multipliers);
}

// The constants that a tile's code is made for.
typedef struct {
    int terms;
    bool adjacent; // the pixels that share a vector, so that one load takes both
} Variant;

// With `alone`, the group has only its first tap.
INLINE void add_taps(Quarters *sums, const Prepared *layer, const char *const *a, int64_t group,
                     Variant variant, bool alone) {
    const int64_t *taps = layer->taps + 4 * group;
    EACH_IN_TILE (t) {
#ifdef __clang__
        KEEP_LOADS_HERE(); // or it keeps the weights in registers, and spills sums
#endif
        const char *first = a[t * PIXELS], *last = a[t * PIXELS + PIXELS - 1];
        Quarters x;
        EACH_QUARTER (i) {
            const int64_t at = taps[alone ? 0 : i];
            x[i] = variant.adjacent ? vec_load_i32((const int32_t *)(first + at))
                                    : load_pixels(first + at, last + at);
        }
        interleave(x);
        EACH_QUARTER (i) sums[t][i] = vec_dot_bytes(x[i], layer->weights[0][group][i], sums[t][i]);
        if (variant.terms == 2)
            EACH_QUARTER (i) sums[t][i] = vec_dot_bytes(x[i], layer->weights[1][group][i], sums[t][i]);
    }
}

INLINE void add_window(Quarters *sums, const Prepared *layer, const char *const *a, int taps,
                       Variant variant) {
    const int fours = (taps + 2) / 4;
    for (int group = 0; group < fours; group++) add_taps(sums, layer, a, group, variant, false);
    if (taps % 4 == 1) add_taps(sums, layer, a, fours, variant, true);
}

INLINE VecByte requantise(const Quarters sums, const Prepared *layer, const Epilogue *epilogue) {
#if USES_SMALL_SUMS
    const SmallRounding *small = &epilogue->small_rounding;
    if (epilogue->small_sums) return bound_small(pack_small(sums, layer->multipliers, small->rounder), small);
#endif
    return pack_sums(sums, layer->multipliers, &epilogue->rounding);
}

// The last tile overlaps the one before, or repeats the last row.
INLINE void run_pixels(const Gemm *gemm, const Prepared *layer, int terms) {
    const Epilogue epilogue = gemm->epilogue;
    const int count = MIN(gemm->rows, TILE);
    int32_t few[TILE];
    for (int r = 0; r < TILE; r++) few[r] = gemm->a_rows[MIN(r, count - 1)];
    for (int row = 0; row < gemm->rows; row += TILE) {
        const int first = MIN(row, gemm->rows - count);
        const int32_t *a_rows = first ? gemm->a_rows + first : few;
        const char *a[TILE];
        UNROLL for (int r = 0; r < TILE; r++) a[r] = gemm->a + a_rows[r];
        Quarters sums[TILE_VECTORS];
        EACH_IN_TILE (t) {
            LOAD_AGAIN();
            EACH_QUARTER (i) sums[t][i] = layer->bias[i];
        }
        if (PIXELS == 2 && a_rows[1] - a_rows[0] == NR && a_rows[3] - a_rows[2] == NR)
            add_window(sums, layer, a, gemm->segments, (Variant){terms, true});
        else
            add_window(sums, layer, a, gemm->segments, (Variant){terms, false});

        char spare[TILE * NR];
        const ByteRows to = byte_rows(gemm, first, count == TILE ? NR : 0, spare);
        EACH_IN_TILE (t) {
            const VecByte bytes = requantise(sums[t], layer, &epilogue);
            UNROLL for (int i = 0; i < PIXELS; i++)
                vec_store_piece(to.c + to.rows[t * PIXELS + i], bytes, i, NR);
        }
        if (to.c == spare) copy_ragged_rows(gemm, spare, first, count);
    }
}

void PER_ISA(depthwise_bytes)(const Gemm *gemm) {
    _Static_assert(sizeof(Prepared) <= GEMM_SCRATCH_BYTES, "the layer fits the scratch");
    INVARIANT(gemm->segments <= MAX_TAPS && gemm->epilogue.format == FORMAT_BYTES);
#if BY_LANE
    if (gemm->line >= 2 && gemm->segments == 3 * 3 && gemm->columns == NR && gemm->length == 1) {
        PER_ISA(depthwise_3x3)(gemm);
        return;
    }
#endif
    Prepared *layer = gemm->scratch;
    prepare(gemm, layer);
    const Gemm own = *gemm; // which no store of bytes can change
    if (gemm->length == 1)
        run_pixels(&own, layer, 1);
    else
        run_pixels(&own, layer, 2);
}

// It computes whole panels, however few of their columns count.
double PER_ISA(depthwise_bytes_cost)(const Microkernel *kernel, const Problem *problem) {
    if (problem->segments > MAX_TAPS) return INFINITY;
    return (double)round_up(problem->columns, kernel->nr) / LANES * problem->segments;
}
#endif
