// The loop over rows that the micro-kernels share. A register tile is `rows` x `vectors` accumulators: MR x
// NR, or less at an edge. Its code is written once, with those sizes as constants, and the compiler makes a
// copy for each.
#pragma once

#include "backends/cpu/kernels/kernels.h"

enum { CACHE_LINE = 64, NR = NR_VECTORS * LANES, MAX_MR = MR_FOR(1) };

#define EACH_ROW(r) UNROLL for (int r = 0; r < MAX_MR; r++) if (r < rows)
#define EACH_VECTOR(v) UNROLL for (int v = 0; v < WIDE_VECTORS; v++) if (v < vectors)
#define EACH_ACCUMULATOR(r, v)                                                                               \
    EACH_ROW (r)                                                                                             \
        EACH_VECTOR (v)
// Runs the statement with `name` a constant equal to `value`, which is from 1 to `most`, at most 8.
#define WITH_CONSTANT(name, most, value, statement)                                                          \
    switch (value) {                                                                                         \
        CASE(name, most, 1, statement)                                                                       \
        CASE(name, most, 2, statement)                                                                       \
        CASE(name, most, 3, statement)                                                                       \
        CASE(name, most, 4, statement)                                                                       \
        CASE(name, most, 5, statement)                                                                       \
        CASE(name, most, 6, statement)                                                                       \
        CASE(name, most, 7, statement) CASE(name, most, 8, statement) default : break;                       \
    }
#define CASE(name, most, number, statement)                                                                  \
    case number:                                                                                             \
        if ((number) <= (most)) {                                                                            \
            enum { name = (number) };                                                                        \
            statement;                                                                                       \
        }                                                                                                    \
        break;

// A k-group is what one multiply takes of each row of A: four bytes, which are KR values. Doing several in
// one iteration leaves the core's front end more room, which counts where it is narrow or shared with another
// thread.
enum { K_UNROLL = 4, K_UNROLL_BYTES = 4 * K_UNROLL };

INLINE VecInt broadcast_word(const char *from) {
    int32_t word = 0;
    memcpy(&word, from, sizeof word);
    return (VecInt){0} + word;
}

// Keeps the compiler from loading the next k-group's operands early, for which there are no registers.
#define KEEP_LOADS_HERE() __asm__ volatile("" ::: "memory")

// On Arm a copy between vector registers takes a multiply's turn, and a load does not.
#if BY_LANE
#define LOAD_AGAIN() KEEP_LOADS_HERE()
#else
#define LOAD_AGAIN() (void)0
#endif

INLINE bool is_unrolled(int rows, int vectors) {
    (void)vectors;
    return BY_LANE || (INTERLEAVE > 1 && rows == MR_FOR(vectors)) || rows == 1;
}

// Walks through the Gemm's `prefetch`, a little with each k-group, so that memory works while the core
// multiplies.
typedef struct {
    const char *address;
    int64_t step;
} Prefetcher;

// For an iteration of so many `groups`, which reads `bytes` of weights. A short tile may be the only one on
// its panel, so it prefetches as much as it reads. Unrolled tiles come several to a panel, and prefetch half
// of that.
INLINE void prefetch_share(Prefetcher *prefetcher, int groups, int64_t bytes) {
    UNROLL for (int i = 0; i < 4 * CACHE_LINE; i += CACHE_LINE) if (i < (groups > 1 ? bytes / 2 : bytes))
        __builtin_prefetch(prefetcher->address + i, 0, 2);
    prefetcher->address += groups * prefetcher->step;
}

// A tile's part of a table of rows. If GCC can see through this, it keeps each row's index on the stack.
INLINE const int32_t *rows_from(const int32_t *table, int first_row) {
    table += first_row;
    __asm__("" : "+r"(table));
    return table;
}

// `base + offset`, for a few vectors that lie at constant distances from there. Arm's loads and stores can
// add a constant for nothing, but if GCC sees the sum it adds each constant to the offset instead.
INLINE float *run_at(const char *base, int64_t offset) {
    char *start = (char *)base + offset;
    if (BY_LANE) __asm__("" : "+r"(start));
    return (float *)start;
}

INLINE void find_rows(const Gemm *gemm, const char **a, int first_row, int rows) {
    const int32_t *a_rows = rows_from(gemm->a_rows, first_row);
    EACH_ROW (r) a[r] = gemm->a + a_rows[r];
}

// A store that misses the cache holds up those behind it, and longest if another core has the line.
INLINE void prefetch_for_writing(const char *base, int64_t offset, int bytes) {
    UNROLL for (int i = 0; i < WIDE_VECTORS * (int)sizeof(Vec); i += CACHE_LINE) if (i < bytes)
        __builtin_prefetch(base + (offset + i), 1);
}

INLINE void prefetch_results(const Gemm *gemm, int first_row, int rows) {
    const int bytes = gemm->prefetch_c_bytes;
    if (!bytes) return;
    const int32_t *c_rows = rows_from(gemm->c_rows, first_row);
    EACH_ROW (r) prefetch_for_writing(gemm->c, c_rows[r], bytes);
}

// `rows`, `vectors` and `variant` are constants.
typedef void (*Tile)(const Gemm *gemm, Prefetcher *prefetcher, int first_row, int rows, int vectors,
                     int variant);

// GCC takes the short tiles for cold code, and on x86 would leave their pointers on the stack.
#if defined(__x86_64__) && !defined(__clang__) && __GNUC__ >= 9
#define AS_IF_HOT(condition) __builtin_expect_with_probability(condition, 1, 0.98)
#else
#define AS_IF_HOT(condition) (condition)
#endif

// Covers the rows with tiles of `height`, which is MR, and then with shorter ones.
INLINE void run_rows(const Gemm *gemm, Tile tile, int vectors, int variant, int kr, int height) {
    INVARIANT(gemm->rows >= 1 && gemm->segments >= 1 && gemm->length >= 1 && gemm->length % kr == 0);
    Prefetcher prefetcher = {gemm->weights, 0};
    const float tiles = (float)divide_up(gemm->rows, height);
    if (gemm->prefetch.start)
        prefetcher = (Prefetcher){gemm->prefetch.start,
                                  (int64_t)((float)(gemm->prefetch.bytes * kr) /
                                                (tiles * (float)gemm->segments * (float)gemm->length) +
                                            0.99F)};
    int row = 0;
    // Too few accumulators cannot hide their latency, so a short last tile takes rows from the one before. A
    // narrow panel, of which a layer has at most one, makes do with half tiles and single rows: less code.
    const bool narrow = vectors < NR_VECTORS;
    const int spare = gemm->rows % height;
    const int whole =
        gemm->rows - spare - (!narrow && spare && spare < height - 2 && gemm->rows > height ? height : 0);
    for (; row < whole; row += height) {
        prefetch_results(gemm, row, height);
        tile(gemm, &prefetcher, row, height, vectors, variant);
    }
    while (AS_IF_HOT(row < gemm->rows)) {
        const int left = gemm->rows - row;
        int rows = left > height ? (left + 1) / 2 : left;
        if (narrow) rows = left >= height / 2 ? height / 2 : 1;
        prefetch_results(gemm, row, rows);
        WITH_CONSTANT(size, height - 1, rows,
                      if (!narrow || size == 1 || size == height / 2)
                          tile(gemm, &prefetcher, row, size, vectors, variant));
        row += rows;
    }
}

// Covers the rows with whole tiles and single rows alone: less code, for cheap tiles. The last tile overlaps
// the one before, unless there is an addend, which may be the result itself.
INLINE void cover_rows(const Gemm *gemm, Tile tile, int vectors, int variant) {
    const int height = MR_FOR(vectors), last = gemm->rows - height;
    const int end = last >= 0 && !gemm->epilogue.addend ? gemm->rows : last + 1;
    int row = 0;
    for (; row < end; row += height) {
        prefetch_results(gemm, MIN(row + height, last), height);
        tile(gemm, NULL, MIN(row, last), height, vectors, variant);
    }
    for (; row < gemm->rows; row++) tile(gemm, NULL, row, 1, vectors, variant);
}

INLINE void run_whole_tiles(const Gemm *gemm, Tile tile, int variant) {
    const int needed = (gemm->columns + LANES - 1) / LANES;
    WITH_CONSTANT(vectors, NR_VECTORS, needed, cover_rows(gemm, tile, vectors, variant));
}

INLINE void run_tiles(const Gemm *gemm, Tile tile, int variant, int kr) {
    INVARIANT(gemm->columns >= 1 && gemm->columns <= NR);
    const int needed = (gemm->columns + LANES - 1) / LANES;
    WITH_CONSTANT(vectors, NR_VECTORS, needed, run_rows(gemm, tile, vectors, variant, kr, MR_FOR(vectors)));
}
