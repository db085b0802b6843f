// What becomes of a tile's integer sums on their way to memory: see Epilogue.
#pragma once

#include "backends/cpu/kernels/epilogue.h"

INLINE VecInt vec_add_wrapping(VecInt a, VecInt b) {
    return (VecInt)((VecBits)a + (VecBits)b);
}

// The rule of graph/quantise.h, up to its rounding.
INLINE Vec scale_into(Vec x, Vec multiplier, Rounding rounding) {
    return vec_min(vec_max(x * multiplier, vec_splat(rounding.low)), vec_splat(rounding.high));
}

// The whole rule in two halves, for four vectors at a time. The lower bound is left to the saturation of
// packing.
INLINE Vec scale_below(VecInt sum, Vec multiplier, const Rounding *rounding) {
    return vec_min(vec_from_int(sum) * multiplier, vec_splat(rounding->high));
}

INLINE VecByte pack_scaled(const Vec scaled[4], const Rounding *rounding) {
    const int32_t low = (int32_t)rounding->low;
    return vec_pack_bytes(scaled, (int16_t)-low) + (uint8_t)(low + rounding->zero_point);
}

// The first min(count, LANES) lanes of scale_into's result, in FORMAT_BYTES.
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

typedef VecInt IntegerSums[MAX_MR][NR_VECTORS];

// As start_tile.
INLINE void start_integer_tile(const Gemm *gemm, IntegerSums sums, const char **a, int first_row, int rows,
                               int vectors) {
    find_rows(gemm, a, first_row, rows);
    const int32_t *bias = gemm->bias;
    EACH_ROW (r) {
        LOAD_AGAIN();
        EACH_VECTOR (v) sums[r][v] = vec_load_i32(bias + v * LANES);
    }
}

// Where a tile's rows of bytes go: to `spare` if they are wider than the result.
typedef struct {
    char *c;
    const int32_t *rows;
} ByteRows;

INLINE ByteRows byte_rows(const Gemm *gemm, int first_row, int width, char *spare) {
    static const int32_t SPARE_ROWS[] = {0, NR, 2 * NR, 3 * NR, 4 * NR, 5 * NR, 6 * NR, 7 * NR};
    return gemm->columns == width ? (ByteRows){gemm->c, rows_from(gemm->c_rows, first_row)}
                                  : (ByteRows){spare, SPARE_ROWS};
}

// Takes each row from `spare` in two pieces that overlap.
static __attribute__((noinline, unused)) void copy_ragged_rows(const Gemm *gemm, const char *spare,
                                                               int first_row, int rows) {
    char *c = gemm->c;
    const int32_t *c_rows = gemm->c_rows + first_row;
    const int columns = gemm->columns;
    UNROLL for (int size = 1; size <= NR; size *= 2) {
        for (int64_t r = 0; columns / size == 1 && r < rows; r++) {
            memcpy(c + c_rows[r], spare + r * NR, size);
            memcpy(c + c_rows[r] + columns - size, spare + r * NR + columns - size, size);
        }
    }
}

// Four vectors of sums make one of bytes, so narrow rows are packed together.
INLINE void store_byte_tile(const Gemm *gemm, IntegerSums sums, int first_row, int rows, int vectors) {
    const int together = 4 / vectors, width = vectors * LANES;
    const Rounding rounding = gemm->epilogue.rounding;
    Sums scaled;
    EACH_VECTOR (v)
        EACH_ROW (r)
            scaled[r][v] =
                scale_below(sums[r][v], vec_load(gemm->epilogue.multipliers + v * LANES), &rounding);
    char spare[MAX_MR * NR];
    const ByteRows to = byte_rows(gemm, first_row, width, spare);
    EACH_ROW (r) {
        if (r % together) continue;
        Vec four[4];
        UNROLL for (int i = 0; i < 4; i++) four[i] =
            scaled[MIN(r + i / vectors, MIN(r + together, rows) - 1)][i % vectors];
        const VecByte bytes = vec_order_packed(pack_scaled(four, &rounding));
        UNROLL for (int i = 0; i < 4; i++) if (i < together && r + i < rows)
            vec_store_piece(to.c + to.rows[r + i], bytes, i, width);
    }
    if (to.c == spare) copy_ragged_rows(gemm, spare, first_row, rows);
}

#if USES_SMALL_SUMS
// The rule for small sums, up to the bounds that int8 has anyway: see small_sums.h. Each operation is done
// for every vector before the next starts, so that a core that runs in order does not wait.
INLINE void round_small(VecInt (*sums)[NR_VECTORS], const Vec multipliers[4], float rounder, int rows,
                        int vectors) {
    UNROLL for (int stage = 0; stage < 3; stage++) EACH_ACCUMULATOR (r, v) {
        const Vec x = (Vec)sums[r][v];
        sums[r][v] = (VecInt)(stage == 0 ? x - MAGIC : stage == 1 ? x * multipliers[v] : x + rounder);
        COMPUTE_HERE(sums[r][v]);
    }
}

INLINE VecByte pack_small(const VecInt sums[4], const Vec multipliers[4], float rounder) {
    VecInt levels[1][4] = {{sums[0], sums[1], sums[2], sums[3]}};
    round_small(levels, multipliers, rounder, 1, 4);
    return vec_pack_low_shorts(levels[0]);
}

// The rest of it, unless the rounding `fills_int8`.
INLINE VecByte bound_small(VecByte packed, const SmallRounding *rounding) {
    const VecByte most = (VecByte){0} + rounding->most;
    return (VecByte)vec_extreme((VecInt)(packed ^ rounding->flip), (VecInt)most, false, 1, true) +
           rounding->offset;
}

INLINE void store_small_tile(const Gemm *gemm, IntegerSums sums, int first_row, int rows, int vectors) {
    const SmallRounding *rounding = &gemm->epilogue.small_rounding;
    Vec multipliers[4];
    EACH_VECTOR (v) multipliers[v] = vec_load(gemm->epilogue.multipliers + v * LANES);
    round_small(sums, multipliers, rounding->rounder, rows, vectors);
    VecByte bytes[MAX_MR];
    EACH_ROW (r) {
        VecInt four[4];
        UNROLL for (int i = 0; i < 4; i++) four[i] = sums[r][MIN(i, vectors - 1)];
        bytes[r] = vec_pack_low_shorts(four);
    }
    if (!rounding->fills_int8)
        EACH_ROW (r) bytes[r] = bound_small(bytes[r], rounding);
    char spare[MAX_MR * NR];
    const ByteRows to = byte_rows(gemm, first_row, vectors * LANES, spare);
    EACH_ROW (r) vec_store_piece(to.c + to.rows[r], bytes[r], 0, vectors * LANES);
    if (to.c == spare) copy_ragged_rows(gemm, spare, first_row, rows);
}
#endif

// For the micro-kernels that take bytes, which are those with CAN_USE_SMALL_SUMS.
INLINE void store_any_byte_tile(const Gemm *gemm, IntegerSums sums, int first_row, int rows, int vectors) {
#if USES_SMALL_SUMS
    if (gemm->epilogue.small_sums) {
        store_small_tile(gemm, sums, first_row, rows, vectors);
        return;
    }
#endif
    store_byte_tile(gemm, sums, first_row, rows, vectors);
}

// For the formats that write whole vectors.
INLINE void store_integer_tile(const Gemm *gemm, IntegerSums sums, int first_row, int rows, int vectors,
                               Format format) {
    char *c = gemm->c;
    const int32_t *c_rows = rows_from(gemm->c_rows, first_row);
    const Rounding rounding = gemm->epilogue.rounding;
    Vec multipliers[NR_VECTORS];
    if (format != FORMAT_SUMS)
        EACH_VECTOR (v) multipliers[v] = vec_load(gemm->epilogue.multipliers + v * LANES);
    EACH_ROW (r) {
        void *to = c + c_rows[r];
        EACH_VECTOR (v) {
            if (format == FORMAT_SUMS) {
                vec_store_i32((int32_t *)to + v * LANES, sums[r][v]);
                continue;
            }
            const Vec x = scale_into(vec_from_int(sums[r][v]), multipliers[v], rounding);
            if (format == FORMAT_WHOLE_FLOATS) vec_store((float *)to + v * LANES, vec_round(x));
            if (format == FORMAT_SHORTS) vec_store_i16((int16_t *)to + v * LANES, vec_round_to_int(x));
        }
    }
}

INLINE Vec dequantise(const Epilogue *epilogue, VecInt sum, int64_t row, int64_t column) {
    return vec_fma(vec_from_int(sum), vec_load(epilogue->multipliers + column) * epilogue->row_scales[row],
                   vec_load(epilogue->real_bias + column));
}

INLINE void store_real_rows(const Gemm *gemm, IntegerSums whole, int first_row, int rows, int vectors) {
    const Epilogue *epilogue = &gemm->epilogue;
    Sums sums;
    if (epilogue->column_sums)
        EACH_ACCUMULATOR (r, v)
            whole[r][v] =
                (VecInt)((VecBits)whole[r][v] - (VecBits)vec_load_i32(epilogue->column_sums + v * LANES) *
                                                    (uint32_t)epilogue->row_zero_points[first_row + r]);
    EACH_ACCUMULATOR (r, v) sums[r][v] = dequantise(epilogue, whole[r][v], first_row + r, v * LANES);
    run_epilogue(gemm, sums, first_row, rows, vectors);
}

INLINE void store_in_format(const Gemm *gemm, IntegerSums sums, int first_row, int rows, int vectors,
                            Format format) {
    if (format == FORMAT_BYTES)
        store_byte_tile(gemm, sums, first_row, rows, vectors);
    else if (format == FORMAT_WHOLE_FLOATS)
        store_integer_tile(gemm, sums, first_row, rows, vectors, FORMAT_WHOLE_FLOATS);
    else
        store_real_rows(gemm, sums, first_row, rows, vectors);
}

// For the formats that are too long, or too rare, to copy into each size of tile.
static __attribute__((noinline, unused)) void store_spilled_tile(const Gemm *gemm, IntegerSums sums,
                                                                 int first_row, int rows) {
    const Format format = DOT_GROUP ? gemm->epilogue.format : FORMAT_REAL;
    const int needed = (gemm->columns + LANES - 1) / LANES;
    if (format == FORMAT_REAL && rows == MR_FOR(NR_VECTORS) && needed == NR_VECTORS) {
        store_real_rows(gemm, sums, first_row, MR_FOR(NR_VECTORS), NR_VECTORS);
    } else if (format == FORMAT_REAL && rows == MR_FOR(1) && needed == 1) {
        store_real_rows(gemm, sums, first_row, MR_FOR(1), 1);
    } else {
        for (int r = 0; r < rows; r++)
            WITH_CONSTANT(vectors, NR_VECTORS, needed,
                          store_in_format(gemm, sums + r, first_row + r, 1, vectors, format));
    }
}

INLINE void add_row_bias(const Gemm *gemm, IntegerSums sums, int first_row, int rows, int vectors) {
    if (gemm->row_bias)
        EACH_ACCUMULATOR (r, v)
            sums[r][v] = vec_add_wrapping(sums[r][v], (VecInt){0} + gemm->row_bias[first_row + r]);
}

// Beside a dot product of `bytes`, the int16 kernels seldom give anything but sums, and only the narrowest
// depthwise layers want floats. That product is so quick that a call to dequantise each tile would show.
INLINE void run_integer_epilogue(const Gemm *gemm, IntegerSums sums, int first_row, int rows, int vectors,
                                 bool bytes) {
    const Format format = gemm->epilogue.format;
    const bool whole = bytes && rows >= MR_FOR(vectors);
    if (bytes) add_row_bias(gemm, sums, first_row, rows, vectors);
    if (format == FORMAT_BYTES && bytes) {
        store_any_byte_tile(gemm, sums, first_row, rows, vectors);
    } else if (format == FORMAT_BYTES && !DOT_GROUP) {
        store_byte_tile(gemm, sums, first_row, rows, vectors);
    } else if (format == FORMAT_WHOLE_FLOATS && (!DOT_GROUP || (whole && vectors == 1))) {
        store_integer_tile(gemm, sums, first_row, rows, vectors, FORMAT_WHOLE_FLOATS);
    } else if (format == FORMAT_SUMS) {
        store_integer_tile(gemm, sums, first_row, rows, vectors, FORMAT_SUMS);
    } else if (format == FORMAT_REAL && whole && vectors == NR_VECTORS) {
        store_real_rows(gemm, sums, first_row, rows, vectors);
    } else {
        IntegerSums spilled;
        EACH_ACCUMULATOR (r, v) spilled[r][v] = sums[r][v];
        store_spilled_tile(gemm, spilled, first_row, rows);
    }
}
