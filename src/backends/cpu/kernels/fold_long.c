// The folds that need 64 bits. Vectors of those are too short to repay fold.c's tiles, so these are plain
// loops, which the compiler vectorises for each set.
#include "backends/cpu/kernels/lanes.h"

INLINE int64_t load_tap(Type type, const char *from, int64_t index) {
    return type == TYPE_I64   ? ((const int64_t *)from)[index]
           : type == TYPE_I32 ? ((const int32_t *)from)[index]
                              : ((const int16_t *)from)[index];
}

INLINE int64_t neutral(Folding folding) {
    return folding == FOLD_MAX ? INT64_MIN : folding == FOLD_MIN ? INT64_MAX : folding == FOLD_PRODUCT;
}

INLINE int64_t combine(Folding folding, int64_t held, int64_t tap) {
    switch (folding) {
    case FOLD_MAX: return MAX(held, tap);
    case FOLD_MIN: return MIN(held, tap);
    case FOLD_PRODUCT: return (int64_t)((uint64_t)held * (uint64_t)tap);
    default: return (int64_t)((uint64_t)held + (uint64_t)tap);
    }
}

INLINE void store_total(Folding folding, Type type, int64_t total, int64_t taps, const Formula *formula,
                        char *to) {
    if (type == TYPE_I16)
        total = round_to(&formula->rounding,
                         (float)(total - taps * formula->zero_point[0]) * formula->multiplier);
    else if (folding == FOLD_LONG_SUM)
        total /= taps;
    if (type == TYPE_I64)
        memcpy(to, &total, sizeof total);
    else
        store_element(type, to, (int32_t)total);
}

INLINE void fold_channels(Folding folding, Type type, Fold fold, const Formula *formula) {
    enum { MOST = 512 };
    const int64_t size = element_size(type);
    for (int64_t i = 0; i < fold.outputs; i++)
        for (int64_t first = 0; first < fold.channels; first += MOST) {
            const int64_t count = MIN(MOST, fold.channels - first);
            int64_t totals[MOST];
            for (int64_t c = 0; c < count; c++) totals[c] = neutral(folding);
            for (int64_t y = 0; y < fold.height; y++)
                for (int64_t x = 0; x < fold.width; x++) {
                    const char *tap =
                        fold.from + i * fold.from_stride + y * fold.row_stride + x * fold.tap_stride;
#pragma GCC unroll 2
                    for (int64_t c = 0; c < count; c++)
                        totals[c] = combine(folding, totals[c], load_tap(type, tap, first + c));
                }
            for (int64_t c = 0; c < count; c++)
                store_total(folding, type, totals[c], fold.height * fold.width, formula,
                            fold.to + i * fold.to_stride + (first + c) * size);
        }
}

// The quarters of a row go side by side, so that no step waits for the one before.
INLINE int64_t fold_row(Folding folding, Type type, const char *row, int64_t width) {
    const int64_t quarter = width / 4;
    int64_t parts[4] = {neutral(folding), neutral(folding), neutral(folding), neutral(folding)};
    for (int64_t x = 0; x < quarter; x++) {
        UNROLL for (int k = 0; k < 4; k++) parts[k] =
            combine(folding, parts[k], load_tap(type, row, k * quarter + x));
    }
    for (int k = 0; k < width % 4; k++)
        parts[0] = combine(folding, parts[0], load_tap(type, row, 4 * quarter + k));
    return combine(folding, combine(folding, parts[0], parts[1]), combine(folding, parts[2], parts[3]));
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

INLINE void fold_rows(Folding folding, Type type, Fold fold, const Formula *formula) {
    for (int64_t i = 0; i < fold.outputs; i++) {
        int64_t total = neutral(folding);
        for (int64_t y = 0; y < fold.height; y++) {
            const char *row = fold.from + i * fold.from_stride + y * fold.row_stride;
            total = combine(folding, total,
                            type == TYPE_I16 ? sum_shorts((const int16_t *)row, fold.width)
                                             : fold_row(folding, type, row, fold.width));
        }
        store_total(folding, type, total, fold.height * fold.width, formula, fold.to + i * fold.to_stride);
    }
}

// clang-format off
#define EACH_FOLD(X)                                                                                         \
    X(TYPE_I64, FOLD_SUM) X(TYPE_I64, FOLD_MAX) X(TYPE_I64, FOLD_MIN) X(TYPE_I64, FOLD_PRODUCT)              \
    X(TYPE_I16, FOLD_LONG_SUM) X(TYPE_I32, FOLD_LONG_SUM) X(TYPE_I64, FOLD_LONG_SUM)

#define DEFINE(name, type, folding)                                                                          \
    static void name##_##folding##_##type(const Fold *fold, const Formula *formula) {                        \
        name(folding, type, *fold, formula);                                                                 \
    }
#define DEFINE_FOLDS(type, folding) DEFINE(fold_channels, type, folding) DEFINE(fold_rows, type, folding)
EACH_FOLD(DEFINE_FOLDS)

#define ADD_FOLDS(type, folding)                                                                             \
    kernels->elements.fold[folding][type] = fold_channels_##folding##_##type;                                \
    kernels->elements.fold_row[folding][type] = fold_rows_##folding##_##type;

void PER_ISA(add_fold_long)(Kernels *kernels) {
    EACH_FOLD(ADD_FOLDS)
}
// clang-format on
