// The panel of a depthwise layer on bytes. It has a row of NR bytes for each tap, filled up to a multiple of
// KR taps, and ends with each column's sum. With w2c for tap 2 of channel c, three taps and KR = 4:
//
//     w0a w0b w0c ...        If the filter has an offset, each weight is the sum of two bytes. The
//     w1a w1b w1c ...        first rows then hold the weights less the offset, and as many rows
//     w2a w2b w2c ...        again hold the offset. The Gemm's `length` is the number of those terms.
//      0   0   0  ...
//     int32 sums
#include "backends/cpu/packing/packer.h"

#include <string.h>

static int terms(const Microkernel *kernel, const Filter *filter) {
    (void)kernel;
    return filter_offset(filter) ? 2 : 1;
}

static int64_t term_bytes(const Microkernel *kernel, const Filter *filter) {
    return kernel->nr * round_up(filter->segments, kernel->kr);
}

static int64_t tap_bytes(const Microkernel *kernel, const Filter *filter, int columns) {
    (void)columns;
    return terms(kernel, filter) * term_bytes(kernel, filter);
}

static void pack_taps(const PanelSource *source, char *to) {
    _Static_assert((int)MAX_NR <= FILTER_RUN, "one read takes a tap");
    const Microkernel *kernel = source->kernel;
    const int32_t offset = filter_offset(source->filter);
    Filter across = *source->filter; // reads along the channels
    across.k_stride = 1;
    memset(to, 0, (size_t)panel_bytes(kernel, &across, source->columns));
    int32_t *sums = (int32_t *)(to + tap_bytes(kernel, &across, source->columns));
    for (int tap = 0; tap < across.segments; tap++, to += kernel->nr) {
        int16_t values[FILTER_RUN];
        filter_read_integers(&across, source->first_column, across.segments_at[tap], source->columns, values);
        for (int c = 0; c < source->columns; c++) {
            to[c] = (char)(values[c] - offset);
            sums[c] += values[c];
        }
        if (offset) memset(to + term_bytes(kernel, &across), offset, (size_t)source->columns);
    }
}

const Packer PACK_I8_TAPS = {
    .weight_bits = 8, .has_column_sums = true, .length = terms, .bytes = tap_bytes, .pack = pack_taps};
