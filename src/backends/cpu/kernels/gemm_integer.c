// Integer GEMM. Each turn of the inner loop takes four bytes of every row: a pair of int16, widened once
// before the loop, or four bytes for a dot-product instruction. No step saturates.
#include "backends/cpu/kernels/finish_integer.h"

typedef enum { PAIRS_BY_I16, PAIRS_BY_I8, BYTES_BY_I8 } Variant;

INLINE int weight_vector_bytes(Variant variant) {
    return variant == PAIRS_BY_I8 ? sizeof(Vec) / 2 : sizeof(Vec);
}

INLINE VecInt load_weights(const int8_t *from, Variant variant) {
    return variant == PAIRS_BY_I8 ? (VecInt)vec_widen_i8(from) : vec_load_i32((const int32_t *)from);
}

INLINE VecInt broadcast_word(const char *from) {
    int32_t word = 0;
    memcpy(&word, from, sizeof word);
    return (VecInt){0} + word;
}

#if BY_LANE
// Each stage is done for every vector before the next starts, so that a core that runs in order seldom waits.
INLINE void add_lane(IntegerSums sums, const VecInt *x, int lane, const int8_t *weights, int rows,
                     int vectors, Variant variant) {
    START_TURN();
    VecInt w[PANEL_VECTORS];
    EACH_VECTOR (v)
        w[v] = load_weights(weights + (lane * vectors + v) * weight_vector_bytes(variant), variant);
    EACH_VECTOR (v) KEEP_WHOLE(w[v]);
#if DOT_GROUP == 4
    EACH_VECTOR (v)
        EACH_ROW (r) sums[r][v] = vec_dot_lane(x[r], lane, w[v], sums[r][v]);
#else
    VecShort halves[PANEL_VECTORS];
    EACH_VECTOR (v) halves[v] = vec_order_pairs((VecShort)w[v]);
    EACH_VECTOR (v) KEEP_WHOLE(halves[v]);
    EACH_VECTOR (v)
        EACH_ROW (r) sums[r][v] = vec_dot_half((VecShort)x[r], lane, false, halves[v], sums[r][v]);
    EACH_VECTOR (v)
        EACH_ROW (r) sums[r][v] = vec_dot_half((VecShort)x[r], lane, true, halves[v], sums[r][v]);
#endif
}

INLINE void add_turn(IntegerSums sums, const char *const *a, int64_t at, const int8_t *weights, int rows,
                     int vectors, Variant variant) {
    VecInt x[MAX_TILE_ROWS];
    EACH_ROW (r) x[r] = broadcast_word(a[r] + at);
    add_lane(sums, x, 0, weights, rows, vectors, variant);
}

// Written out, as Clang finds a loop over the lanes too large to unroll.
INLINE void add_turns(IntegerSums sums, const char *const *a, int64_t at, const int8_t *weights, int rows,
                      int vectors, Variant variant) {
    VecInt x[MAX_TILE_ROWS];
    EACH_ROW (r) x[r] = vec_load_i32((const int32_t *)(a[r] + at));
    EACH_ROW (r) KEEP_WHOLE(x[r]);
    add_lane(sums, x, 0, weights, rows, vectors, variant);
    add_lane(sums, x, 1, weights, rows, vectors, variant);
    add_lane(sums, x, 2, weights, rows, vectors, variant);
    add_lane(sums, x, 3, weights, rows, vectors, variant);
}
#else
INLINE VecInt multiply_add(VecInt x, VecInt w, VecInt sum, Variant variant) {
#if DOT_GROUP
    if (variant == BYTES_BY_I8) return vec_dot_bytes(x, w, sum);
#endif
    (void)variant;
    return vec_dot_pairs((VecShort)x, (VecShort)w, sum);
}

INLINE void add_turn(IntegerSums sums, const char *const *a, int64_t at, const int8_t *weights, int rows,
                     int vectors, Variant variant) {
    START_TURN();
    VecInt w[PANEL_VECTORS];
    EACH_VECTOR (v) w[v] = load_weights(weights + v * weight_vector_bytes(variant), variant);
    EACH_ROW (r) {
        const VecInt x = broadcast_word(a[r] + at);
        EACH_VECTOR (v) sums[r][v] = multiply_add(x, w[v], sums[r][v], variant);
        EACH_VECTOR (v) STILL_NEEDED(sums[r][v]);
    }
}

INLINE void add_turns(IntegerSums sums, const char *const *a, int64_t at, const int8_t *weights, int rows,
                      int vectors, Variant variant) {
    const int64_t turn_bytes = vectors * weight_vector_bytes(variant);
    UNROLL for (int64_t turn = 0; turn < TURNS; turn++) add_turn(
        sums, a, at + turn * (int64_t)sizeof(int32_t), weights + turn * turn_bytes, rows, vectors, variant);
}
#endif

// The matrix extension has a tile of its own.
INLINE __attribute__((unused)) void integer_tile(const Gemm *gemm, Prefetch *prefetch, int first_row,
                                                 int rows, int vectors, int variant) {
    IntegerSums sums;
    const char *a[MAX_TILE_ROWS];
    find_rows(gemm, a, first_row, rows);
    EACH_ACCUMULATOR (r, v) sums[r][v] = vec_load_i32((const int32_t *)gemm->bias + v * LANES);

    const int8_t *weights = gemm->weights;
    const int32_t *segment = gemm->a_segments, *last_segment = segment + gemm->segments;
    const int64_t turn_bytes = vectors * weight_vector_bytes(variant);
    do {
        int64_t at = *segment;
        const int64_t end = at + gemm->length * (variant == BYTES_BY_I8 ? 1L : 2L);
        const bool unrolled = is_unrolled(rows, vectors);
        for (; unrolled && at <= end - TURNS_BYTES; at += TURNS_BYTES) {
            prefetch_turns(prefetch, TURNS, TURNS * turn_bytes);
            add_turns(sums, a, at, weights, rows, vectors, variant);
            weights += TURNS * turn_bytes;
        }
        if (unrolled && at == end) continue;
        do {
            add_turn(sums, a, at, weights, rows, vectors, variant);
            if (!unrolled) prefetch_turns(prefetch, 1, turn_bytes);
            weights += turn_bytes;
        } while ((at += sizeof(int32_t)) != end);
    } while (++segment != last_segment);

    finish_integer_tile(gemm, sums, first_row, rows, vectors, variant == BYTES_BY_I8);
}

#if DOT_GROUP != 8
enum { ONE_ROW_PANELS = PANEL_VECTORS < 8 ? 8 / PANEL_VECTORS : 1 };

// The sums of one row in the panel at `column`, whose weights end at `end`.
INLINE void finish_one_row(const Gemm *gemm, const VecInt *row, int64_t column, const int8_t *end,
                           Variant variant) {
    const Finish *finish = &gemm->finish;
    const int vectors = PANEL_VECTORS;
    Sums values;
    EACH_VECTOR (v) {
        const int64_t at = column + v * LANES;
        VecBits whole = (VecBits)row[v];
        if (finish->form != FORM_REAL) whole += (VecBits)vec_load_i32((const int32_t *)gemm->bias + at);
        if (variant == BYTES_BY_I8) {
            whole -= (VecBits)vec_load_i32((const int32_t *)end + v * LANES) * (uint32_t)*finish->row_centres;
            whole += gemm->row_bias ? (uint32_t)*gemm->row_bias : 0;
        }
        values[0][v] = finish->form == FORM_REAL
                           ? dequantise(finish, (VecInt)whole, 0, at)
                           : scale_into(vec_from_int((VecInt)whole), vec_load(finish->multipliers + at),
                                        finish->rounding);
    }
    if (finish->form != FORM_REAL) {
        EACH_VECTOR (v)
            store_some_bytes(gemm->c + column + v * LANES, values[0][v], finish->rounding.zero_point, LANES);
        return;
    }
    apply_finish(finish, values, 0, column, 1, vectors, LANES);
    EACH_VECTOR (v) vec_store((float *)gemm->c + column + v * LANES, values[0][v]);
}

// A single row has too few sums in one panel, so the `rows` of this tile are panels. Takes as many such
// tiles as are left, and gives the column after them.
INLINE int64_t one_row_tiles(const Gemm *gemm, int64_t column, int rows, Variant variant) {
    const int vectors = PANEL_VECTORS;
    const int64_t turns = gemm->length / (variant == BYTES_BY_I8 ? 4 : 2),
                  turn_bytes = vectors * weight_vector_bytes(variant);
    const int64_t panel_bytes =
        turns * turn_bytes + (variant == BYTES_BY_I8 ? PANEL * (int64_t)sizeof(int32_t) : 0);
    const bool fetches = gemm->ahead.start;
    const char *a = gemm->a;
    for (; column + rows * PANEL <= gemm->columns; column += rows * PANEL) {
        const int8_t *weights = (const int8_t *)gemm->weights + column / PANEL * panel_bytes;
        const int8_t *next = weights + rows * panel_bytes;
        IntegerSums sums;
        EACH_ACCUMULATOR (r, v) sums[r][v] = (VecInt){0};
        for (int64_t turn = 0; turn < turns; turn++, weights += turn_bytes) {
            const VecInt x = broadcast_word(a + turn * sizeof(int32_t));
            const char *word = (const char *)&x;
            EACH_ROW (r) add_turn(sums + r, &word, 0, weights + r * panel_bytes, 1, vectors, variant);
            UNROLL for (int i = 0; i < 2 * CACHE_LINE; i += CACHE_LINE) if (i < rows * turn_bytes && fetches)
                __builtin_prefetch(next + turn * rows * turn_bytes + i, 0, 2);
        }
        VecInt spilled[ONE_ROW_PANELS][PANEL_VECTORS];
        EACH_ACCUMULATOR (r, v) spilled[r][v] = sums[r][v];
        for (int r = 0; r < rows; r++)
            finish_one_row(gemm, spilled[r], column + r * PANEL, weights + r * panel_bytes, variant);
    }
    return column;
}

static void one_row(const Gemm *gemm) {
    const Variant variant = DOT_GROUP ? BYTES_BY_I8 : PAIRS_BY_I8;
    one_row_tiles(gemm, one_row_tiles(gemm, 0, ONE_ROW_PANELS, variant), 1, variant);
}
#endif

#if DOT_GROUP == 4
void PER_ISA(gemm_i8)(const Gemm *gemm) {
    run_tiles(gemm, integer_tile, BYTES_BY_I8, 4);
}
#elif DOT_GROUP == 8
#define EACH_ROW_PAIR(p) UNROLL for (int p = 0; p < MAX_TILE_ROWS / 2; p++) if (2 * p < rows)
#define EACH_COLUMN_PAIR(c) UNROLL for (int c = 0; c < 2 * PANEL_VECTORS; c++) if (c < 2 * vectors)

typedef VecInt Squares[MAX_TILE_ROWS / 2][2 * PANEL_VECTORS];

// A matrix instruction multiplies two rows by two columns, eight bytes deep.
INLINE void add_squares(Squares squares, const VecInt *pairs, const int32_t *weights, int rows, int vectors) {
    START_TURN();
    VecInt next = vec_load_i32(weights); // a turn early, for the cores that run in order
    EACH_COLUMN_PAIR(c) {
        const VecInt w = next;
        if (c + 1 < 2 * vectors) next = vec_load_i32(weights + (c + 1) * LANES);
        START_TURN();
        EACH_ROW_PAIR(p) squares[p][c] = vec_dot_matrices(pairs[p], w, squares[p][c]);
    }
}

// An odd row is taken twice.
INLINE void matrix_tile(const Gemm *gemm, Prefetch *prefetch, int first_row, int rows, int vectors,
                        int variant) {
    (void)variant;
    Squares squares;
    const char *a[MAX_TILE_ROWS];
    find_rows(gemm, a, first_row, rows);
    EACH_ROW_PAIR(p) EACH_COLUMN_PAIR(c) squares[p][c] = (VecInt){0};

    const int32_t *weights = gemm->weights, *segment = gemm->a_segments,
                  *last_segment = segment + gemm->segments;
    do {
        int64_t at = *segment;
        const int64_t end = at + gemm->length;
        for (; at <= end - TURNS_BYTES; at += TURNS_BYTES, weights += 4 * vectors * LANES) {
            VecInt low[MAX_TILE_ROWS / 2], high[MAX_TILE_ROWS / 2];
            EACH_ROW_PAIR(p) {
                START_TURN();
                const VecInt first = vec_load_i32((const int32_t *)(a[2 * p] + at)),
                             second = vec_load_i32((const int32_t *)(a[MIN(2 * p + 1, rows - 1)] + at));
                low[p] = vec_join_halves(first, second, false);
                high[p] = vec_join_halves(first, second, true);
                KEEP_WHOLE(low[p]);
                KEEP_WHOLE(high[p]);
            }
            add_squares(squares, low, weights, rows, vectors);
            add_squares(squares, high, weights + 2 * vectors * LANES, rows, vectors);
            prefetch_turns(prefetch, 2, 4 * vectors * sizeof(Vec));
        }
        if (at == end) continue;
        VecInt last[MAX_TILE_ROWS / 2];
        EACH_ROW_PAIR(p) last[p] = vec_load_halves(a[2 * p] + at, a[MIN(2 * p + 1, rows - 1)] + at);
        add_squares(squares, last, weights, rows, vectors);
        weights += 2 * vectors * LANES;
    } while (++segment != last_segment);

    IntegerSums sums;
    EACH_ACCUMULATOR (r, v)
        sums[r][v] =
            vec_add_wrapping(vec_join_halves(squares[r / 2][2 * v], squares[r / 2][2 * v + 1], r % 2),
                             vec_load_i32((const int32_t *)gemm->bias + v * LANES));
    finish_integer_tile(gemm, sums, first_row, rows, vectors, true);
}

void PER_ISA(gemm_i8)(const Gemm *gemm) {
    const int needed = (gemm->columns + LANES - 1) / LANES;
    WITH_CONSTANT(vectors, PANEL_VECTORS, needed,
                  run_rows(gemm, matrix_tile, vectors, 0, 8, (TILE_ROWS(vectors) + 1) & -2));
}
#endif

// Arm's extensions add nothing for int16, so they keep their base's kernels.
#if !(DOT_GROUP && BY_LANE)
static void gemm_i16_by_i16(const Gemm *gemm) {
    run_tiles(gemm, integer_tile, PAIRS_BY_I16, 2);
}

static void gemm_i16_by_i8(const Gemm *gemm) {
    run_tiles(gemm, integer_tile, PAIRS_BY_I8, 2);
}
#endif

void PER_ISA(add_gemm_integer)(Kernels *kernels) {
    ProductKernels *products = &kernels->products;
#if !(DOT_GROUP && BY_LANE)
    products->gemm_i16[0] = gemm_i16_by_i16;
    products->gemm_i16[1] = gemm_i16_by_i8;
    products->i16_cycles = PAIR_CYCLES / 2;
#endif
#if DOT_GROUP != 8
    products->one_row = one_row;
#else
    products->one_row = NULL;
#endif
#if DOT_GROUP
    PER_ISA(add_depthwise_bytes)(kernels);
    products->gemm_i8 = PER_ISA(gemm_i8);
    products->dot_group = DOT_GROUP;
    products->dot_is_unsigned = DOT_IS_UNSIGNED;
    products->i8_cycles = DOT_CYCLES / DOT_GROUP;
#endif
}
