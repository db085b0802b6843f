// Sums, maxima and minima over grids of taps: the kernels of pooling and of reductions.
#include "backends/cpu/kernels/lanes.h"

#include <float.h>

// Sums of integers stay integers, to be exact. Everything else is held as float.
INLINE bool holds_integers(Folding folding, Type type) {
    return folding == FOLD_SUM && type != TYPE_F32;
}

INLINE Vec neutral(Folding folding) {
    return vec_splat(folding == FOLD_SUM ? 0 : folding == FOLD_MAX ? -FLT_MAX : FLT_MAX);
}

INLINE Vec load_tap(Folding folding, Type type, const char *from, int count) {
    const VecInt stored = load_lanes(type, from, count);
    return holds_integers(folding, type) ? (Vec)stored : lanes_as_floats(type, stored);
}

INLINE Vec combine(Folding folding, Type type, Vec held, Vec tap) {
    if (holds_integers(folding, type)) return (Vec)((VecInt)held + (VecInt)tap);
    return folding == FOLD_SUM ? held + tap : folding == FOLD_MAX ? vec_max(tap, held) : vec_min(tap, held);
}

INLINE VecInt finish(Folding folding, Type type, Vec held, const Fold *fold, const Formula *formula) {
    if (holds_integers(folding, type))
        held = vec_from_int((VecInt)held - (int32_t)(fold->height * fold->width) * formula->zero_point[0]);
    else if (type != TYPE_F32)
        held -= (float)formula->zero_point[0];
    return round_lanes(type, held * formula->multiplier, &formula->rounding);
}

enum { FOLD_VECTORS = 4 };

// Some vectors of channels from `first` on, each of `count` lanes, for all the outputs.
INLINE void fold_channels(Folding folding, Type type, const Fold *fold, const Formula *formula, int64_t first,
                          int vectors, int count) {
    int64_t offset[FOLD_VECTORS];
    UNROLL for (int64_t v = 0; v < vectors; v++) offset[v] =
        MIN(first + v * LANES, fold->channels - count) * element_size(type);
    for (int64_t output = 0; output < fold->outputs; output++) {
        Vec held[FOLD_VECTORS];
        UNROLL for (int v = 0; v < vectors; v++) held[v] = neutral(folding);
        for (int64_t y = 0; y < fold->height; y++) {
            const char *row = fold->from + output * fold->from_stride + y * fold->row_stride;
            for (int64_t x = 0; x < fold->width; x++) {
                const char *tap = row + x * fold->tap_stride;
                UNROLL for (int v = 0; v < vectors; v++) held[v] =
                    combine(folding, type, held[v], load_tap(folding, type, tap + offset[v], count));
            }
        }
        char *to = fold->to + output * fold->to_stride;
        UNROLL for (int v = 0; v < vectors; v++)
            store_lanes(type, to + offset[v], finish(folding, type, held[v], fold, formula), count);
    }
}

// Extremes of bytes that keep their quantisation need no widening. `flip` makes the best the largest uint8.
static void fold_bytes(Fold fold, uint8_t flip, uint8_t worst, uint8_t best) {
    const VecByte floor = ((VecByte){0} + worst) ^ flip, ceiling = ((VecByte){0} + best) ^ flip;
    for (int64_t first = 0; first < fold.channels; first += sizeof(VecByte)) {
        const int64_t offset = MIN(first, fold.channels - (int)sizeof(VecByte));
        for (int64_t output = 0; output < fold.outputs; output++) {
            VecByte held = floor, tap;
            for (int64_t y = 0; y < fold.height; y++) {
                const char *row = fold.from + output * fold.from_stride + y * fold.row_stride + offset;
                for (int64_t x = 0; x < fold.width; x++) {
                    memcpy(&tap, row + x * fold.tap_stride, sizeof tap);
                    held = vec_max_bytes(held, tap ^ flip);
                }
            }
            held = ~vec_max_bytes(~held, ~ceiling) ^ flip;
            memcpy(fold.to + output * fold.to_stride + offset, &held, sizeof held);
        }
    }
}

INLINE void fold_taps(Folding folding, Type type, const Fold *given, const Formula *numbers) {
    Fold fold = *given; // copies, which the stores cannot alias
    const Formula formula = *numbers;
    // Adjacent windows over adjacent pixels are like the channels of one wide pixel.
    if (fold.from_stride == fold.channels * element_size(type) && fold.to_stride == fold.from_stride) {
        fold.channels *= fold.outputs;
        fold.outputs = 1;
    }
    const Rounding *rounding = &formula.rounding;
    if (folding != FOLD_SUM && element_size(type) == 1 && fold.channels >= (int)sizeof(VecByte) &&
        formula.multiplier == 1 && formula.zero_point[0] == rounding->zero_point) {
        const uint8_t low = (uint8_t)round_to(rounding, -INFINITY),
                      high = (uint8_t)round_to(rounding, INFINITY);
        const uint8_t sign = type == TYPE_I8 ? 0x80 : 0;
        if (folding == FOLD_MAX) fold_bytes(fold, sign, low, high);
        if (folding == FOLD_MIN) fold_bytes(fold, (uint8_t)~sign, high, low);
    } else if (fold.channels <= LANES) {
        fold_channels(folding, type, &fold, &formula, 0, 1, (int)fold.channels);
    } else {
        int64_t first = 0;
        for (; fold.channels - first > 2L * LANES; first += (int64_t)FOLD_VECTORS * LANES)
            fold_channels(folding, type, &fold, &formula, first, FOLD_VECTORS, LANES);
        if (first < fold.channels) fold_channels(folding, type, &fold, &formula, first, 2, LANES);
    }
}

// The fold of all the lanes, in the first.
INLINE Vec across_lanes(Folding folding, Type type, Vec held) {
    if (holds_integers(folding, type)) {
        int32_t sum = 0;
        UNROLL for (int i = 0; i < LANES; i++) sum += ((VecInt)held)[i];
        return (Vec)(VecInt){sum};
    }
    return vec_splat(folding == FOLD_SUM   ? vec_total(held)
                     : folding == FOLD_MAX ? vec_highest(held)
                                           : -vec_highest(-held));
}

INLINE void fold_adjacent(Folding folding, Type type, const Fold *fold, const Formula *formula) {
    const int64_t size = element_size(type), width = fold->width, block = (int64_t)FOLD_VECTORS * LANES;
    const int rest = (int)(width % LANES);
    for (int64_t output = 0; output < fold->outputs; output++) {
        Vec held[FOLD_VECTORS];
        UNROLL for (int v = 0; v < FOLD_VECTORS; v++) held[v] = neutral(folding);
        for (int64_t y = 0; y < fold->height; y++) {
            const char *row = fold->from + output * fold->from_stride + y * fold->row_stride;
            int64_t x = 0;
            for (; x + block <= width; x += block) {
                UNROLL for (int64_t v = 0; v < FOLD_VECTORS; v++) held[v] = combine(
                    folding, type, held[v], load_tap(folding, type, row + (x + v * LANES) * size, LANES));
            }
            for (; x + LANES <= width; x += LANES)
                held[0] = combine(folding, type, held[0], load_tap(folding, type, row + x * size, LANES));
            if (!rest) continue;
            const Vec tail = load_tap(folding, type, row + x * size, rest);
            held[1] =
                combine(folding, type, held[1], vec_select(lane_numbers() < rest, tail, neutral(folding)));
        }
        UNROLL for (int v = 1; v < FOLD_VECTORS; v++) held[0] = combine(folding, type, held[0], held[v]);
        const VecInt result = finish(folding, type, across_lanes(folding, type, held[0]), fold, formula);
        store_element(type, fold->to + output * fold->to_stride, result[0]);
    }
}

#define EACH_FOLD(X) EACH_TYPE(X, FOLD_SUM) EACH_TYPE(X, FOLD_MAX) EACH_TYPE(X, FOLD_MIN)

#define DEFINE_FOLD(type, folding)                                                                           \
    static void fold_##folding##_##type(const Fold *fold, const Formula *formula) {                          \
        fold_taps(folding, type, fold, formula);                                                             \
    }                                                                                                        \
    static void fold_row_##folding##_##type(const Fold *fold, const Formula *formula) {                      \
        fold_adjacent(folding, type, fold, formula);                                                         \
    }
EACH_FOLD(DEFINE_FOLD)

#define ADD_FOLD(type, folding)                                                                              \
    kernels->elements.fold[folding][type] = fold_##folding##_##type;                                         \
    kernels->elements.fold_row[folding][type] = fold_row_##folding##_##type;

void PER_ISA(add_fold)(Kernels *kernels) {
    EACH_FOLD(ADD_FOLD)
}
