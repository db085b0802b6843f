// The loop nest that every GEMM kernel shares. A tile is a few rows by a few vectors of accumulators; its
// code is written once, and the compiler makes a copy for each size.
#pragma once

#include "backends/cpu/kernels/kernels.h"

enum { CACHE_LINE = 64, PANEL = PANEL_VECTORS * LANES, MAX_TILE_ROWS = TILE_ROWS(1) };

#define EACH_ROW(r) UNROLL for (int r = 0; r < MAX_TILE_ROWS; r++) if (r < rows)
#define EACH_VECTOR(v) UNROLL for (int v = 0; v < PANEL_VECTORS; v++) if (v < vectors)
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

// A turn of an inner loop takes four bytes of each row. Doing several at once leaves the core's front end
// more room, which counts where it is narrow or shared with another thread.
enum { TURNS = 4, TURNS_BYTES = 4 * TURNS };

// Keeps the compiler from loading a turn's operands early, for which there are no registers.

#define START_TURN() __asm__ volatile("" ::: "memory")

INLINE bool is_unrolled(int rows, int vectors) {
    (void)vectors;
    return BY_LANE || (INTERLEAVE > 1 && rows == TILE_ROWS(vectors)) || rows == 1;
}

// Fetches what Gemm has `ahead` a little on each turn of the inner loop, so that memory never waits for
// arithmetic.
typedef struct {
    const char *address;
    int64_t step;
} Prefetch;

INLINE void prefetch_turns(Prefetch *prefetch, int turns) {
    __builtin_prefetch(prefetch->address, 0, 2);
    prefetch->address += turns * prefetch->step;
}

// A store that misses the cache holds up those behind it, and longest if another core has the line.
INLINE void fetch_for_writing(const char *base, int64_t offset, int bytes) {
    UNROLL for (int i = 0; i < PANEL * (int)sizeof(float); i += CACHE_LINE) if (i < bytes)
        __builtin_prefetch((const void *)((uintptr_t)base + (uintptr_t)(offset + i)), 1);
}

INLINE void fetch_results(const Gemm *gemm, int first_row, int rows) {
    const int bytes = gemm->cold_bytes;
    if (bytes)
        EACH_ROW (r) fetch_for_writing(gemm->c, gemm->c_rows[first_row + r], bytes);
}

// `rows`, `vectors` and `variant` are constants.
typedef void (*Tile)(const Gemm *gemm, Prefetch *prefetch, int first_row, int rows, int vectors, int variant);

// `turn_length` is how many elements of a row one turn of the inner loop takes.
INLINE void run_rows(const Gemm *gemm, Tile tile, int vectors, int variant, int turn_length, int height) {
    Prefetch prefetch = {gemm->weights, 0};
    if (gemm->ahead.start)
        prefetch = (Prefetch){gemm->ahead.start, (int64_t)((float)(gemm->ahead.bytes * height * turn_length) /
                                                           ((float)MAX(gemm->rows, height) *
                                                            (float)gemm->segments * (float)gemm->length)) +
                                                     1};
    int row = 0;
    // Too few accumulators cannot hide their latency, so a short last tile takes rows from the one before.
    const int spare = gemm->rows % height;
    const int whole = gemm->rows - spare - (spare && spare < height - 2 && gemm->rows > height ? height : 0);
    for (; row < whole; row += height) {
        fetch_results(gemm, row, height);
        tile(gemm, &prefetch, row, height, vectors, variant);
    }
    while (row < gemm->rows) {
        const int left = gemm->rows - row, rows = left > height ? (left + 1) / 2 : left;
        fetch_results(gemm, row, rows);
        WITH_CONSTANT(size, height - 1, rows, tile(gemm, &prefetch, row, size, vectors, variant));
        row += rows;
    }
}

// Covers the rows with whole tiles and single rows alone: less code, for cheap tiles. The last tile overlaps
// the one before, unless there is an addend, which may be the result itself.
INLINE void cover_rows(const Gemm *gemm, Tile tile, int vectors, int variant) {
    const int height = TILE_ROWS(vectors), last = gemm->rows - height;
    const int end = last >= 0 && !gemm->finish.addend ? gemm->rows : last + 1;
    int row = 0;
    for (; row < end; row += height) {
        fetch_results(gemm, MIN(row + height, last), height);
        tile(gemm, NULL, MIN(row, last), height, vectors, variant);
    }
    for (; row < gemm->rows; row++) tile(gemm, NULL, row, 1, vectors, variant);
}

INLINE void run_whole_tiles(const Gemm *gemm, Tile tile, int variant) {
    const int needed = (gemm->columns + LANES - 1) / LANES;
    WITH_CONSTANT(vectors, PANEL_VECTORS, needed, cover_rows(gemm, tile, vectors, variant));
}

INLINE void run_tiles(const Gemm *gemm, Tile tile, int variant, int turn_length) {
    const int needed = (gemm->columns + LANES - 1) / LANES;
    WITH_CONSTANT(vectors, PANEL_VECTORS, needed,
                  run_rows(gemm, tile, vectors, variant, turn_length, TILE_ROWS(vectors)));
}

typedef uint32_t VecWrapping __attribute__((vector_size(sizeof(Vec))));

INLINE VecInt vec_add_wrapping(VecInt a, VecInt b) {
    return (VecInt)((VecWrapping)a + (VecWrapping)b);
}

// The rule of graph/quantise.h, up to its rounding.
INLINE Vec scale_into(Vec x, Vec multiplier, Rounding rounding) {
    return vec_min(vec_max(x * multiplier, vec_splat(rounding.low)), vec_splat(rounding.high));
}

// The first min(count, LANES) lanes of scale_into's result, in FORM_BYTES.
INLINE void store_some_bytes(char *to, Vec scaled, int32_t zero_point, int count) {
#ifdef MASKS_BYTES
    if (count < LANES) {
        vec_store_bytes_part((uint8_t *)to, vec_round_to_int(scaled) + zero_point, count);
        return;
    }
#endif
    uint8_t spare[LANES] = {0};
    vec_store_bytes(count >= LANES ? (uint8_t *)to : spare, vec_round_to_int(scaled) + zero_point);
    for (int i = 0; count < LANES && i < count; i++) to[i] = (char)spare[i];
}

typedef VecInt IntegerSums[MAX_TILE_ROWS][PANEL_VECTORS];

INLINE void store_integer_tile(const Gemm *gemm, IntegerSums sums, int first_row, int rows, int vectors,
                               Form form) {
    char *c = gemm->c;
    const int32_t *c_rows = gemm->c_rows + first_row;
    const Rounding rounding = gemm->finish.rounding;
    Vec multipliers[PANEL_VECTORS];
    if (form != FORM_SUMS)
        EACH_VECTOR (v) multipliers[v] = vec_load(gemm->finish.multipliers + v * LANES);
    EACH_ROW (r) {
        void *to = c + c_rows[r];
        EACH_VECTOR (v) {
            if (form == FORM_SUMS) {
                vec_store_i32((int32_t *)to + v * LANES, sums[r][v]);
                continue;
            }
            const Vec x = scale_into(vec_from_int(sums[r][v]), multipliers[v], rounding);
            if (form == FORM_FLOATS) vec_store((float *)to + v * LANES, vec_round(x));
            if (form == FORM_SHORTS) vec_store_i16((int16_t *)to + v * LANES, vec_round_to_int(x));
            if (form == FORM_BYTES) store_some_bytes((char *)to + v * LANES, x, rounding.zero_point, LANES);
        }
    }
}

// Requantises a tile whose columns end inside a vector.
static __attribute__((noinline, unused)) void store_ragged_tile(const Gemm *gemm, const VecInt *sums,
                                                                int first_row, int rows) {
    const Finish *finish = &gemm->finish;
    for (int row = first_row; row < first_row + rows; row++) {
        for (int column = 0; column < gemm->columns; column += LANES) {
            const Vec x =
                scale_into(vec_from_int(*sums++), vec_load(finish->multipliers + column), finish->rounding);
            store_some_bytes(gemm->c + gemm->c_rows[row] + column, x, finish->rounding.zero_point,
                             gemm->columns - column);
        }
    }
}

// `inner` is the one form, beside sums and bytes, that this kernel may be asked for.
INLINE void finish_integer_tile(const Gemm *gemm, IntegerSums sums, int first_row, int rows, int vectors,
                                Form inner) {
    const Form form = gemm->finish.form;
    if (form == inner) {
        store_integer_tile(gemm, sums, first_row, rows, vectors, inner);
    } else if (form == FORM_SUMS) {
        store_integer_tile(gemm, sums, first_row, rows, vectors, FORM_SUMS);
    } else if (gemm->columns == vectors * LANES) {
        store_integer_tile(gemm, sums, first_row, rows, vectors, FORM_BYTES);
    } else {
        VecInt spilled[MAX_TILE_ROWS * PANEL_VECTORS];
        EACH_ACCUMULATOR (r, v) spilled[r * vectors + v] = sums[r][v];
        store_ragged_tile(gemm, spilled, first_row, rows);
    }
}
