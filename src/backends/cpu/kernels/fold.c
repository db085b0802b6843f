// Sums, products, maxima and minima over grids of taps: the kernels of pooling and of reductions.
#include "backends/cpu/kernels/lanes.h"

#include <float.h>

enum { FOLD_VECTORS = 4 };

// Vectors hold floats, or the bits of integers, which stay exact.
typedef struct {
    Folding folding;
    Type type;
    bool packed; // bytes are not widened, and fill the vector
} Kind;

INLINE bool is_extreme(Kind kind) {
    return kind.folding == FOLD_MAX || kind.folding == FOLD_MIN;
}

INLINE Type lane_type(Kind kind) {
    return kind.packed ? kind.type : TYPE_I32;
}

INLINE Vec neutral(Kind kind) {
    const Type type = kind.type;
    const int32_t most = type == TYPE_U8 ? UINT8_MAX : INT32_MAX >> (32 - 8 * element_size(type));
    const int32_t least = type == TYPE_U8 ? 0 : -most - 1, one = kind.folding == FOLD_PRODUCT;
    if (!is_extreme(kind)) return type == TYPE_F32 ? vec_splat((float)one) : (Vec)((VecInt){0} + one);
    if (type == TYPE_F32) return vec_splat(kind.folding == FOLD_MAX ? -FLT_MAX : FLT_MAX);
    return (Vec)splat_stored(lane_type(kind), kind.folding == FOLD_MAX ? least : most);
}

// Packed bytes are summed as unsigned, so each int8 counts 128 more.
INLINE Vec load_tap(Kind kind, const char *from, int count) {
    const Vec tap = (Vec)load_lanes(kind.packed ? TYPE_I32 : kind.type, from, count);
    if (kind.packed && !is_extreme(kind))
        return (Vec)vec_sum_bytes((VecByte)tap ^ (uint8_t)(kind.type == TYPE_I8 ? 0x80 : 0));
    return tap;
}

INLINE Vec combine(Kind kind, Vec held, Vec tap) {
    const bool real = kind.type == TYPE_F32, largest = kind.folding == FOLD_MAX;
    // Not in load_tap, where a compiler may multiply the other taps by 1, and so flush integers to zero.
    if (kind.folding == FOLD_SQUARES) return held + tap * tap;
    if (kind.folding == FOLD_PRODUCT) return real ? held * tap : (Vec)((VecBits)held * (VecBits)tap);
    if (!is_extreme(kind)) return real ? held + tap : (Vec)((VecBits)held + (VecBits)tap);
    if (real) return largest ? vec_max(tap, held) : vec_min(tap, held);
    return (Vec)stored_extreme(lane_type(kind), largest, (VecInt)held, (VecInt)tap);
}

INLINE VecInt finish(Kind kind, Vec held, const Fold *fold, const Formula *formula) {
    const Rounding *rounding = &formula->rounding;
    if (kind.type == TYPE_I32) return (VecInt)held;
    if (kind.type != TYPE_F32 && is_extreme(kind))
        return clamp_stored(lane_type(kind), (VecInt)held, rounding);
    if (kind.type != TYPE_F32)
        held = vec_from_int((VecInt)held - (int32_t)(fold->height * fold->width) * formula->zero_point[0]);
    if (!is_extreme(kind)) held *= formula->multiplier;
    return round_lanes(kind.type, kind.folding == FOLD_SQUARES ? vec_sqrt(held) : held, rounding);
}

// Vectors that lie evenly along the channels or along the outputs, except that the last may overlap the one
// before. Steps and the last one's offsets are in bytes.
typedef struct {
    int64_t count, from_step, to_step, from_last, to_last;
} Line;

// Folds `vectors` at a time along `inner`, for each place along `outer`. Each has `count` lanes.
INLINE void fold_lines(Kind kind, const Fold *fold, const Formula *formula, Line inner, Line outer,
                       int vectors, int count) {
    int64_t from_offset[FOLD_VECTORS], to_offset[FOLD_VECTORS];
    UNROLL for (int v = 0; v < vectors; v++) {
        from_offset[v] = MIN(v * inner.from_step, inner.from_last);
        to_offset[v] = MIN(v * inner.to_step, inner.to_last);
    }
    const int64_t from_last = inner.from_last - from_offset[vectors - 1],
                  to_last = inner.to_last - to_offset[vectors - 1];
    const int64_t row_gap = fold->row_stride - fold->width * fold->tap_stride;
    for (int64_t place = 0; place < outer.count; place++) {
        const char *from = fold->from + MIN(place * outer.from_step, outer.from_last);
        char *to = fold->to + MIN(place * outer.to_step, outer.to_last);
        for (int64_t first = 0; first < inner.count; first += vectors) {
            Vec held[FOLD_VECTORS];
            UNROLL for (int v = 0; v < vectors; v++) held[v] = neutral(kind);
            const char *tap = from + MIN(first * inner.from_step, from_last);
            for (int64_t y = fold->height; y > 0; y--, tap += row_gap)
                for (int64_t x = fold->width; x > 0; x--, tap += fold->tap_stride) {
                    UNROLL for (int v = 0; v < vectors; v++) held[v] =
                        combine(kind, held[v], load_tap(kind, tap + from_offset[v], count));
                }
            char *results = to + MIN(first * inner.to_step, to_last);
            UNROLL for (int v = 0; v < vectors; v++)
                store_lanes(kind.packed ? TYPE_I32 : kind.type, results + to_offset[v],
                            finish(kind, held[v], fold, formula), count);
        }
    }
}

// Several vectors share the loops over the taps: those of one output if it has enough, or else the same one
// of several outputs.
INLINE void fold_vectors(Kind kind, const Fold *fold, const Formula *formula, int vectors, int count) {
    const int64_t size = element_size(kind.type), step = kind.packed ? (int64_t)sizeof(Vec) : count * size;
    const int64_t bytes = fold->channels * size, last = fold->outputs - 1;
    const Line channels = {count < LANES ? 1 : divide_up(bytes, step), step, step, bytes - step,
                           bytes - step};
    const Line outputs = {fold->outputs, fold->from_stride, fold->to_stride, last * fold->from_stride,
                          last * fold->to_stride};
    const bool within = count == LANES && round_up(channels.count, vectors) * outputs.count <=
                                              round_up(outputs.count, vectors) * channels.count;
    fold_lines(kind, fold, formula, within ? channels : outputs, within ? outputs : channels, vectors, count);
}

INLINE void fold_taps(Kind kind, const Fold *given, const Formula *numbers) {
    Fold fold = *given; // copies, which the stores cannot alias
    const Formula formula = *numbers;
    const int64_t size = element_size(kind.type);
    // Adjacent windows over adjacent pixels are like the channels of one wide pixel.
    if (fold.from_stride == fold.channels * size && fold.to_stride == fold.from_stride) {
        fold.channels *= fold.outputs;
        fold.outputs = 1;
    }
    const Kind packed = {kind.folding, kind.type, true};
    const int64_t results = fold.channels * fold.outputs;
    if (kind.folding == FOLD_MAX && size == 1 && fold.outputs == 1 && results == (int)sizeof(Vec))
        fold_vectors(packed, &fold, &formula, 1, LANES);
    else if (is_extreme(kind) && size == 1 && fold.channels >= (int)sizeof(Vec))
        fold_vectors(packed, &fold, &formula, FOLD_VECTORS, LANES);
    else if (kind.folding == FOLD_SUM && size == 1 && fold.channels >= LANES && results <= 2L * LANES)
        fold_vectors(kind, &fold, &formula, 2, LANES);
    else if (fold.channels >= LANES)
        fold_vectors(kind, &fold, &formula, FOLD_VECTORS, LANES);
    else if (fold.channels > 0)
        fold_vectors(kind, &fold, &formula, size == 4 ? 2 : 1, (int)fold.channels);
}

// Folds the whole vectors of a row, and steps past them.
INLINE Vec fold_run(Kind kind, Vec held, const char **from, const char *end) {
    const int64_t step = kind.packed ? (int64_t)sizeof(Vec) : (int64_t)LANES * element_size(kind.type);
    for (; end - *from >= FOLD_VECTORS * step; *from += FOLD_VECTORS * step) {
        Vec taps[FOLD_VECTORS];
        UNROLL for (int v = 0; v < FOLD_VECTORS; v++) taps[v] = load_tap(kind, *from + v * step, LANES);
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
INLINE Vec fold_packed_run(Kind kind, Vec held, const char **from, const char *end) {
    const Kind packed = {kind.folding, kind.type, true};
    const char *start = *from;
    const Vec found = fold_run(packed, neutral(packed), from, end);
    if (!is_extreme(kind)) {
        const int32_t excess = kind.type == TYPE_I8 ? (int32_t)(*from - start) * (128 / LANES) : 0;
        return combine(kind, held, (Vec)((VecInt)found - excess));
    }
    UNROLL for (int i = 0; i < (int)sizeof found; i += LANES) held =
        combine(kind, held, load_tap(kind, (const char *)&found + i, LANES));
    return held;
}

// This is long, and the same for every folding.
static __attribute__((noinline)) VecInt load_short_row(Type type, const char *from, int count) {
    return load_lanes(type, from, MIN(count, LANES - 1));
}

// Lane i of the result is the fold of vector i. Each round folds two vectors to half their lanes, and puts
// them in one.
INLINE Vec fold_in_rounds(Kind kind, const VecInt tile[LANES]) {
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

INLINE Vec fold_tile_of(Type type, Folding folding, const VecInt tile[LANES]) {
    switch (folding) {
    case FOLD_MAX: return fold_in_rounds((Kind){FOLD_MAX, type, false}, tile);
    case FOLD_MIN: return fold_in_rounds((Kind){FOLD_MIN, type, false}, tile);
    case FOLD_PRODUCT: return fold_in_rounds((Kind){FOLD_PRODUCT, type, false}, tile);
    default: return fold_in_rounds((Kind){FOLD_SUM, type, false}, tile);
    }
}

// All integers have been widened by now, so they share one copy.
static __attribute__((noinline)) Vec fold_tile(bool real, Folding folding, const VecInt tile[LANES]) {
    return real ? fold_tile_of(TYPE_F32, folding, tile) : fold_tile_of(TYPE_I32, folding, tile);
}

// Leaves the lanes still to be folded.
INLINE Vec fold_output(Kind kind, const Fold *fold, const char *row) {
    const int64_t size = element_size(kind.type), bytes = fold->width * size;
    const int rest = (int)(fold->width & (LANES - 1));
    Vec held = neutral(kind);
    for (int64_t y = fold->height; y > 0; y--, row += fold->row_stride) {
        const char *from = row, *end = row + bytes;
        if (size == 1 && bytes >= (is_extreme(kind) ? 2 : 1) * (int)sizeof(Vec))
            held = fold_packed_run(kind, held, &from, end);
        held = fold_run(kind, held, &from, end);
        if (!rest) continue;
        // The row's last vector overlaps the one before, if there is one.
        const bool overlaps = size < 4 && fold->width > LANES;
        const Vec tail = size == 4  ? load_tap(kind, from, rest)
                         : overlaps ? load_tap(kind, end - LANES * size, LANES)
                                    : (Vec)load_short_row(kind.type, from, rest);
        held = combine(kind, held,
                       vec_select(overlaps ? lane_numbers() >= LANES - rest : lane_numbers() < rest, tail,
                                  neutral(kind)));
    }
    return held;
}

// A vector's worth of outputs at a time. Their lanes are folded and finished together.
INLINE void fold_adjacent(Kind kind, const Fold *given, const Formula *formula) {
    const Fold fold = *given;
    VecInt tile[LANES];
    UNROLL for (int i = 0; i < LANES; i++) tile[i] = (VecInt){0};
    for (int64_t first = 0; first < fold.outputs; first += LANES) {
        const int group = (int)MIN(LANES, fold.outputs - first);
        for (int i = 0; i < group; i++)
            tile[i] = (VecInt)fold_output(kind, &fold, fold.from + (first + i) * fold.from_stride);
        const Vec held = fold_tile(kind.type == TYPE_F32, kind.folding, tile);
        const VecInt results = finish(kind, held, &fold, formula);
        char *to = fold.to + first * fold.to_stride;
        if (group == LANES && fold.to_stride == element_size(kind.type))
            store_lanes(kind.type, to, results, LANES);
        else
            for (int i = 0; i < group; i++) store_element(kind.type, to + i * fold.to_stride, results[i]);
    }
}

// clang-format off
#define EACH_NUMBER(X, folding) EACH_TYPE(X, folding) X(TYPE_I32, folding)
#define EACH_ROW_FOLD(X)                                                                                     \
    EACH_NUMBER(X, FOLD_SUM) EACH_NUMBER(X, FOLD_MAX) EACH_NUMBER(X, FOLD_MIN)                               \
    X(TYPE_F32, FOLD_PRODUCT) X(TYPE_I32, FOLD_PRODUCT)
#define EACH_FOLD(X) EACH_ROW_FOLD(X) X(TYPE_F32, FOLD_SQUARES)

#define DEFINE(name, loop, type, folding)                                                                    \
    static void name##_##folding##_##type(const Fold *fold, const Formula *formula) {                        \
        loop((Kind){folding, type, false}, fold, formula);                                                   \
    }
#define DEFINE_FOLD(type, folding) DEFINE(fold, fold_taps, type, folding)
#define DEFINE_ROW_FOLD(type, folding) DEFINE(fold_row, fold_adjacent, type, folding)
EACH_FOLD(DEFINE_FOLD)
EACH_ROW_FOLD(DEFINE_ROW_FOLD)

#define ADD_FOLD(type, folding) kernels->elements.fold[folding][type] = fold_##folding##_##type;
#define ADD_ROW_FOLD(type, folding) kernels->elements.fold_row[folding][type] = fold_row_##folding##_##type;

void PER_ISA(add_fold)(Kernels *kernels) {
    EACH_FOLD(ADD_FOLD)
    EACH_ROW_FOLD(ADD_ROW_FOLD)
}
// clang-format on
