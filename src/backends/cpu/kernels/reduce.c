// Sums, products, maxima and minima over grids of taps: the kernels of pooling and of reductions.
#include "backends/cpu/kernels/lanes.h"

#include <float.h>

enum { REDUCE_VECTORS = 4 };

// Vectors hold floats, or the bits of integers, which stay exact.
typedef struct {
    Combiner combiner;
    Type type;
    bool packed; // bytes are not widened, and fill the vector
} Kind;

INLINE bool is_extreme(Kind kind) {
    return kind.combiner == COMBINE_MAX || kind.combiner == COMBINE_MIN;
}

INLINE Type lane_type(Kind kind) {
    return kind.packed ? kind.type : TYPE_I32;
}

INLINE Vec neutral(Kind kind) {
    const Type type = kind.type;
    const int32_t most = type == TYPE_U8 ? UINT8_MAX : INT32_MAX >> (32 - 8 * element_size(type));
    const int32_t least = type == TYPE_U8 ? 0 : -most - 1, one = kind.combiner == COMBINE_PRODUCT;
    if (!is_extreme(kind)) return type == TYPE_F32 ? vec_splat((float)one) : (Vec)((VecInt){0} + one);
    if (type == TYPE_F32) return vec_splat(kind.combiner == COMBINE_MAX ? -FLT_MAX : FLT_MAX);
    return (Vec)splat_stored(lane_type(kind), kind.combiner == COMBINE_MAX ? least : most);
}

// Packed bytes are summed as unsigned, so each int8 counts 128 more.
INLINE Vec load_tap(Kind kind, const char *from, int count) {
    const Vec tap = (Vec)load_lanes(kind.packed ? TYPE_I32 : kind.type, from, count);
    if (kind.packed && !is_extreme(kind))
        return (Vec)vec_sum_bytes((VecByte)tap ^ (uint8_t)(kind.type == TYPE_I8 ? 0x80 : 0));
    return tap;
}

INLINE Vec combine(Kind kind, Vec held, Vec tap) {
    const bool real = kind.type == TYPE_F32, largest = kind.combiner == COMBINE_MAX;
    // Not in load_tap, where a compiler may multiply the other taps by 1, and so flush integers to zero.
    if (kind.combiner == COMBINE_SQUARES) return held + tap * tap;
    if (kind.combiner == COMBINE_PRODUCT) return real ? held * tap : (Vec)((VecBits)held * (VecBits)tap);
    if (!is_extreme(kind)) return real ? held + tap : (Vec)((VecBits)held + (VecBits)tap);
    if (real) return largest ? vec_max(tap, held) : vec_min(tap, held);
    return (Vec)stored_extreme(lane_type(kind), largest, (VecInt)held, (VecInt)tap);
}

INLINE VecInt epilogue(Kind kind, Vec held, const TapGrid *grid, const Params *params) {
    const Rounding *rounding = &params->rounding;
    if (kind.type == TYPE_I32) return (VecInt)held;
    if (kind.type != TYPE_F32 && is_extreme(kind))
        return clamp_stored(lane_type(kind), (VecInt)held, rounding);
    if (kind.type != TYPE_F32)
        held = vec_from_int((VecInt)held - (int32_t)(grid->height * grid->width) * params->zero_point[0]);
    if (!is_extreme(kind)) held *= params->multiplier;
    return round_lanes(kind.type, kind.combiner == COMBINE_SQUARES ? vec_sqrt(held) : held, rounding);
}

// Vectors that lie evenly along the channels or along the outputs, except that the last may overlap the one
// before. Steps and the last one's offsets are in bytes.
typedef struct {
    int64_t count, from_step, to_step, from_last, to_last;
} Line;

// Reduces `vectors` at a time along `inner`, for each place along `outer`. Each has `count` lanes.
INLINE void reduce_lines(Kind kind, const TapGrid *grid, const Params *params, Line inner, Line outer,
                         int vectors, int count) {
    int64_t from_offset[REDUCE_VECTORS], to_offset[REDUCE_VECTORS];
    UNROLL for (int v = 0; v < vectors; v++) {
        from_offset[v] = MIN(v * inner.from_step, inner.from_last);
        to_offset[v] = MIN(v * inner.to_step, inner.to_last);
    }
    const int64_t from_last = inner.from_last - from_offset[vectors - 1],
                  to_last = inner.to_last - to_offset[vectors - 1];
    const int64_t row_gap = grid->row_stride - grid->width * grid->tap_stride;
    for (int64_t place = 0; place < outer.count; place++) {
        const char *from = grid->from + MIN(place * outer.from_step, outer.from_last);
        char *to = grid->to + MIN(place * outer.to_step, outer.to_last);
        for (int64_t first = 0; first < inner.count; first += vectors) {
            Vec held[REDUCE_VECTORS];
            UNROLL for (int v = 0; v < vectors; v++) held[v] = neutral(kind);
            const char *tap = from + MIN(first * inner.from_step, from_last);
            for (int64_t y = grid->height; y > 0; y--, tap += row_gap)
                for (int64_t x = grid->width; x > 0; x--, tap += grid->tap_stride) {
                    UNROLL for (int v = 0; v < vectors; v++) held[v] =
                        combine(kind, held[v], load_tap(kind, tap + from_offset[v], count));
                }
            char *results = to + MIN(first * inner.to_step, to_last);
            UNROLL for (int v = 0; v < vectors; v++)
                store_lanes(kind.packed ? TYPE_I32 : kind.type, results + to_offset[v],
                            epilogue(kind, held[v], grid, params), count);
        }
    }
}

// Several vectors share the loops over the taps: those of one output if it has enough, or else the same one
// of several outputs.
INLINE void reduce_vectors(Kind kind, const TapGrid *grid, const Params *params, int vectors, int count) {
    const int64_t size = element_size(kind.type), step = kind.packed ? (int64_t)sizeof(Vec) : count * size;
    const int64_t bytes = grid->channels * size, last = grid->outputs - 1;
    const Line channels = {count < LANES ? 1 : divide_up(bytes, step), step, step, bytes - step,
                           bytes - step};
    const Line outputs = {grid->outputs, grid->from_stride, grid->to_stride, last * grid->from_stride,
                          last * grid->to_stride};
    const bool within = count == LANES && round_up(channels.count, vectors) * outputs.count <=
                                              round_up(outputs.count, vectors) * channels.count;
    reduce_lines(kind, grid, params, within ? channels : outputs, within ? outputs : channels, vectors,
                 count);
}

INLINE void reduce_taps(Kind kind, const TapGrid *given, const Params *numbers) {
    TapGrid grid = *given; // copies, which the stores cannot alias
    const Params params = *numbers;
    const int64_t size = element_size(kind.type);
    // Adjacent windows over adjacent pixels are like the channels of one wide pixel.
    if (grid.from_stride == grid.channels * size && grid.to_stride == grid.from_stride) {
        grid.channels *= grid.outputs;
        grid.outputs = 1;
    }
    const Kind packed = {kind.combiner, kind.type, true};
    const int64_t results = grid.channels * grid.outputs;
    if (kind.combiner == COMBINE_MAX && size == 1 && grid.outputs == 1 && results == (int)sizeof(Vec))
        reduce_vectors(packed, &grid, &params, 1, LANES);
    else if (is_extreme(kind) && size == 1 && grid.channels >= (int)sizeof(Vec))
        reduce_vectors(packed, &grid, &params, REDUCE_VECTORS, LANES);
    else if (kind.combiner == COMBINE_SUM && size == 1 && grid.channels >= LANES && results <= 2L * LANES)
        reduce_vectors(kind, &grid, &params, 2, LANES);
    else if (grid.channels >= LANES)
        reduce_vectors(kind, &grid, &params, REDUCE_VECTORS, LANES);
    else if (grid.channels > 0)
        reduce_vectors(kind, &grid, &params, size == 4 ? 2 : 1, (int)grid.channels);
}

// Reduces the whole vectors of a row, and steps past them.
INLINE Vec reduce_run(Kind kind, Vec held, const char **from, const char *end) {
    const int64_t step = kind.packed ? (int64_t)sizeof(Vec) : (int64_t)LANES * element_size(kind.type);
    for (; end - *from >= REDUCE_VECTORS * step; *from += REDUCE_VECTORS * step) {
        Vec taps[REDUCE_VECTORS];
        UNROLL for (int v = 0; v < REDUCE_VECTORS; v++) taps[v] = load_tap(kind, *from + v * step, LANES);
        // A float maximum passes over NaN only in its second operand.
        const Vec start =
            kind.type == TYPE_F32 && is_extreme(kind) ? combine(kind, neutral(kind), taps[0]) : taps[0];
        held = combine(kind, held,
                       combine(kind, combine(kind, combine(kind, start, taps[1]), taps[2]), taps[3]));
    }
    for (; end - *from >= step; *from += step) held = combine(kind, held, load_tap(kind, *from, LANES));
    return held;
}

// The same for bytes, without widening them until the end.
INLINE Vec reduce_packed_run(Kind kind, Vec held, const char **from, const char *end) {
    const Kind packed = {kind.combiner, kind.type, true};
    const char *start = *from;
    const Vec found = reduce_run(packed, neutral(packed), from, end);
    if (!is_extreme(kind)) {
        const int32_t shift = kind.type == TYPE_I8 ? (int32_t)(*from - start) * (128 / LANES) : 0;
        return combine(kind, held, (Vec)((VecInt)found - shift));
    }
    UNROLL for (int i = 0; i < (int)sizeof found; i += LANES) held =
        combine(kind, held, load_tap(kind, (const char *)&found + i, LANES));
    return held;
}

// This is long, and the same for every combiner.
static __attribute__((noinline)) VecInt load_short_row(Type type, const char *from, int count) {
    return load_lanes(type, from, MIN(count, LANES - 1));
}

// Lane i of the result is the reduction of vector i. Each round reduces two vectors to half their lanes, and
// puts them in one.
INLINE Vec reduce_in_rounds(Kind kind, const VecInt tile[LANES]) {
    VecInt left[LANES];
    UNROLL for (int i = 0; i < LANES; i++) left[i] = tile[i];
    UNROLL for (int span = LANES / 2; span > 0; span /= 2) {
        const VecInt lower = lane_numbers() + (lane_numbers() & span) * (LANES / span - 1);
        UNROLL for (int i = 0; i < LANES / 2; i++) {
            if (i >= span) continue;
            left[i] = (VecInt)combine(kind, (Vec)pick_lanes(left[i], left[i + span], lower),
                                      (Vec)pick_lanes(left[i], left[i + span], lower + span));
        }
    }
    return (Vec)left[0];
}

INLINE Vec reduce_tile_of(Type type, Combiner combiner, const VecInt tile[LANES]) {
    switch (combiner) {
    case COMBINE_MAX: return reduce_in_rounds((Kind){COMBINE_MAX, type, false}, tile);
    case COMBINE_MIN: return reduce_in_rounds((Kind){COMBINE_MIN, type, false}, tile);
    case COMBINE_PRODUCT: return reduce_in_rounds((Kind){COMBINE_PRODUCT, type, false}, tile);
    default: return reduce_in_rounds((Kind){COMBINE_SUM, type, false}, tile);
    }
}

// All integers have been widened by now, so they share one copy.
static __attribute__((noinline)) Vec reduce_tile(bool real, Combiner combiner, const VecInt tile[LANES]) {
    return real ? reduce_tile_of(TYPE_F32, combiner, tile) : reduce_tile_of(TYPE_I32, combiner, tile);
}

// Leaves the lanes still to be reduced.
INLINE Vec reduce_output(Kind kind, const TapGrid *grid, const char *row) {
    const int64_t size = element_size(kind.type), bytes = grid->width * size;
    const int rest = (int)(grid->width & (LANES - 1));
    Vec held = neutral(kind);
    for (int64_t y = grid->height; y > 0; y--, row += grid->row_stride) {
        const char *from = row, *end = row + bytes;
        if (size == 1 && bytes >= (is_extreme(kind) ? 2 : 1) * (int)sizeof(Vec))
            held = reduce_packed_run(kind, held, &from, end);
        held = reduce_run(kind, held, &from, end);
        if (!rest) continue;
        // The row's last vector overlaps the one before, if there is one.
        const bool overlaps = size < 4 && grid->width > LANES;
        const Vec tail = size == 4  ? load_tap(kind, from, rest)
                         : overlaps ? load_tap(kind, end - LANES * size, LANES)
                                    : (Vec)load_short_row(kind.type, from, rest);
        held = combine(kind, held,
                       vec_select(overlaps ? lane_numbers() >= LANES - rest : lane_numbers() < rest, tail,
                                  neutral(kind)));
    }
    return held;
}

// A vector's worth of outputs at a time. Their lanes are reduced and scaled together.
INLINE void reduce_adjacent(Kind kind, const TapGrid *given, const Params *params) {
    const TapGrid grid = *given;
    VecInt tile[LANES];
    UNROLL for (int i = 0; i < LANES; i++) tile[i] = (VecInt){0};
    for (int64_t first = 0; first < grid.outputs; first += LANES) {
        const int group = (int)MIN(LANES, grid.outputs - first);
        for (int i = 0; i < group; i++)
            tile[i] = (VecInt)reduce_output(kind, &grid, grid.from + (first + i) * grid.from_stride);
        const Vec held = reduce_tile(kind.type == TYPE_F32, kind.combiner, tile);
        const VecInt results = epilogue(kind, held, &grid, params);
        char *to = grid.to + first * grid.to_stride;
        if (group == LANES && grid.to_stride == element_size(kind.type))
            store_lanes(kind.type, to, results, LANES);
        else
            for (int i = 0; i < group; i++) store_element(kind.type, to + i * grid.to_stride, results[i]);
    }
}

// clang-format off
#define EACH_NUMBER(X, combiner) EACH_TYPE(X, combiner) X(TYPE_I32, combiner)
#define EACH_ROW_REDUCER(X)                                                                                     \
    EACH_NUMBER(X, COMBINE_SUM) EACH_NUMBER(X, COMBINE_MAX) EACH_NUMBER(X, COMBINE_MIN)                               \
    X(TYPE_F32, COMBINE_PRODUCT) X(TYPE_I32, COMBINE_PRODUCT)
#define EACH_REDUCER(X) EACH_ROW_REDUCER(X) X(TYPE_F32, COMBINE_SQUARES)

#define DEFINE(name, loop, type, combiner)                                                                    \
    static void name##_##combiner##_##type(const TapGrid *grid, const Params *params) {                        \
        loop((Kind){combiner, type, false}, grid, params);                                                   \
    }
#define DEFINE_REDUCER(type, combiner) DEFINE(reduce, reduce_taps, type, combiner)
#define DEFINE_ROW_REDUCER(type, combiner) DEFINE(reduce_row, reduce_adjacent, type, combiner)
EACH_REDUCER(DEFINE_REDUCER)
EACH_ROW_REDUCER(DEFINE_ROW_REDUCER)

#define ADD_REDUCER(type, combiner) kernels->elements.reduce[combiner][type] = reduce_##combiner##_##type;
#define ADD_ROW_REDUCER(type, combiner) kernels->elements.reduce_row[combiner][type] = reduce_row_##combiner##_##type;

void PER_ISA(add_reduce)(Kernels *kernels) {
    EACH_REDUCER(ADD_REDUCER)
    EACH_ROW_REDUCER(ADD_ROW_REDUCER)
}
// clang-format on
