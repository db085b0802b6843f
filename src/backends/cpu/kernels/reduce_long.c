// The reductions that need 64 bits. Vectors of those are too short to repay reduce.c's tiles, so these are
// plain loops, which the compiler vectorises for each set.
#include "backends/cpu/kernels/lanes.h"

INLINE int64_t load_tap(Type type, const char *from, int64_t index) {
    return type == TYPE_I64   ? ((const int64_t *)from)[index]
           : type == TYPE_I32 ? ((const int32_t *)from)[index]
                              : ((const int16_t *)from)[index];
}

INLINE int64_t neutral(Combiner combiner) {
    return combiner == COMBINE_MAX   ? INT64_MIN
           : combiner == COMBINE_MIN ? INT64_MAX
                                     : combiner == COMBINE_PRODUCT;
}

INLINE int64_t combine(Combiner combiner, int64_t held, int64_t tap) {
    switch (combiner) {
    case COMBINE_MAX: return MAX(held, tap);
    case COMBINE_MIN: return MIN(held, tap);
    case COMBINE_PRODUCT: return (int64_t)((uint64_t)held * (uint64_t)tap);
    default: return (int64_t)((uint64_t)held + (uint64_t)tap);
    }
}

INLINE void store_total(Combiner combiner, Type type, int64_t total, int64_t taps, const Params *params,
                        char *to) {
    if (type == TYPE_I16)
        total =
            round_to(&params->rounding, (float)(total - taps * params->zero_point[0]) * params->multiplier);
    else if (combiner == COMBINE_LONG_SUM)
        total /= taps;
    if (type == TYPE_I64)
        memcpy(to, &total, sizeof total);
    else
        store_element(type, to, (int32_t)total);
}

INLINE void reduce_channels(Combiner combiner, Type type, TapGrid grid, const Params *params) {
    enum { MOST = 256 };
    const int64_t size = element_size(type);
    for (int64_t i = 0; i < grid.outputs; i++)
        for (int64_t first = 0; first < grid.channels; first += MOST) {
            const int64_t count = MIN(MOST, grid.channels - first);
            int64_t totals[MOST];
            for (int64_t c = 0; c < count; c++) totals[c] = neutral(combiner);
            for (int64_t y = 0; y < grid.height; y++)
                for (int64_t x = 0; x < grid.width; x++) {
                    const char *tap =
                        grid.from + i * grid.from_stride + y * grid.row_stride + x * grid.tap_stride;
#pragma GCC unroll 2
                    for (int64_t c = 0; c < count; c++)
                        totals[c] = combine(combiner, totals[c], load_tap(type, tap, first + c));
                }
            for (int64_t c = 0; c < count; c++)
                store_total(combiner, type, totals[c], grid.height * grid.width, params,
                            grid.to + i * grid.to_stride + (first + c) * size);
        }
}

// The quarters of a row go side by side, so that no step waits for the one before.
INLINE int64_t reduce_row(Combiner combiner, Type type, const char *row, int64_t width) {
    const int64_t quarter = width / 4;
    int64_t parts[4] = {neutral(combiner), neutral(combiner), neutral(combiner), neutral(combiner)};
    for (int64_t x = 0; x < quarter; x++) {
        UNROLL for (int k = 0; k < 4; k++) parts[k] =
            combine(combiner, parts[k], load_tap(type, row, k * quarter + x));
    }
    for (int k = 0; k < width % 4; k++)
        parts[0] = combine(combiner, parts[0], load_tap(type, row, 4 * quarter + k));
    return combine(combiner, combine(combiner, parts[0], parts[1]), combine(combiner, parts[2], parts[3]));
}

// In runs whose sums fit 32 bits.
INLINE int64_t sum_shorts(const int16_t *row, int64_t width) {
    enum { RUN = 1 << 16 };
    int64_t total = 0;
    for (int64_t first = 0; first < width; first += RUN) {
        const int64_t end = MIN(first + RUN, width);
        int32_t sum = 0;
#pragma GCC unroll 2
        for (int64_t x = first; x < end; x++) sum += row[x];
        total += sum;
    }
    return total;
}

INLINE void reduce_rows(Combiner combiner, Type type, TapGrid grid, const Params *params) {
    for (int64_t i = 0; i < grid.outputs; i++) {
        int64_t total = neutral(combiner);
        for (int64_t y = 0; y < grid.height; y++) {
            const char *row = grid.from + i * grid.from_stride + y * grid.row_stride;
            total = combine(combiner, total,
                            type == TYPE_I16 ? sum_shorts((const int16_t *)row, grid.width)
                                             : reduce_row(combiner, type, row, grid.width));
        }
        store_total(combiner, type, total, grid.height * grid.width, params, grid.to + i * grid.to_stride);
    }
}

// clang-format off
#define EACH_REDUCER(X)                                                                                         \
    X(TYPE_I64, COMBINE_SUM) X(TYPE_I64, COMBINE_MAX) X(TYPE_I64, COMBINE_MIN) X(TYPE_I64, COMBINE_PRODUCT)              \
    X(TYPE_I16, COMBINE_LONG_SUM) X(TYPE_I32, COMBINE_LONG_SUM) X(TYPE_I64, COMBINE_LONG_SUM)

#define DEFINE(name, type, combiner)                                                                          \
    static void name##_##combiner##_##type(const TapGrid *grid, const Params *params) {                        \
        name(combiner, type, *grid, params);                                                                 \
    }
#define DEFINE_REDUCERS(type, combiner) DEFINE(reduce_channels, type, combiner) DEFINE(reduce_rows, type, combiner)
EACH_REDUCER(DEFINE_REDUCERS)

#define ADD_REDUCERS(type, combiner)                                                                             \
    kernels->elements.reduce[combiner][type] = reduce_channels_##combiner##_##type;                                \
    kernels->elements.reduce_row[combiner][type] = reduce_rows_##combiner##_##type;

void PER_ISA(add_reduce_long)(Kernels *kernels) {
    EACH_REDUCER(ADD_REDUCERS)
}
// clang-format on
