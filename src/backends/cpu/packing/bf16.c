// Panels of bf16, which the micro-kernel's `stage_panel` makes of floats.
//
// For vdpbf16ps and bfmmla the panel has a row for each KR values of k, and those of one column are adjacent.
// With KR = 2, and b12 for row 1 of column 2:
//
//     k = 0, 1    b00 b10 | b01 b11 | b02 b12 | ...
//     k = 2, 3    b20 b30 | b21 b31 | b22 b32 | ...
//
// For AMX, 16 such rows of 16 columns are a tile of 1 KB, and tiles follow in the order of their use:
//
//     PACK_BF16          k < 32: left, right | k < 64: left, right | ...
//     PACK_SPLIT_BF16    k < 32: left low, right low, left high, right high | k < 64: ...
//
// The rows that compute in fp16 use PACK_BF16 too, with KR = 1, which gives the order of PACK_F32.
//
// Each tap of a segment is filled up to a multiple of KR with zeros, as each pixel of A is.
#include "backends/cpu/packing/packer.h"

#include <string.h>

enum { PATCH_LENGTH = 32, PATCH_COLUMNS = 16 }; // a multiple of every KR, and the widest vector

static int length_of_taps(const Microkernel *kernel, const Filter *filter) {
    const int channels = filter_tap_length(filter);
    return filter->length / channels * (int)round_up(channels, kernel->kr);
}

static int64_t bytes_of_taps(const Microkernel *kernel, const Filter *filter, int columns) {
    return round_up(columns, kernel->lanes) * filter->segments * length_of_taps(kernel, filter) *
           kernel->a_size;
}

// `length` values of k from `at` on, one vector of columns at a time. The panel has `pitch` bytes for each k.
static void pack_patches(const PanelSource *source, int64_t at, int length, char *to, int64_t pitch) {
    const Microkernel *kernel = source->kernel;
    Filter part = *source->filter;
    part.segments = 1;
    part.segments_at = &at;
    part.length = length;
    for (int column = 0; column < source->columns; column += kernel->lanes) {
        float patch[PATCH_LENGTH * PATCH_COLUMNS];
        // The float packer fills up only its own vectors, which may be narrower.
        if (source->columns - column < kernel->lanes) memset(patch, 0, sizeof patch);
        PACK_F32.pack(&(PanelSource){source->kernels, kernel, &part, source->first_column + column,
                                     MIN(kernel->lanes, source->columns - column)},
                      (char *)patch);
        kernel->stage_panel(&(Staging){length, kernel->lanes, patch, kernel->lanes * (int64_t)sizeof(float),
                                       to + sizeof(uint16_t) * column * kernel->kr, .to_pitch = pitch});
    }
}

static void pack_bf16(const PanelSource *source, char *to) {
    const Filter *filter = source->filter;
    const Microkernel *kernel = source->kernel;
    INVARIANT(PATCH_LENGTH % kernel->kr == 0 && kernel->lanes <= PATCH_COLUMNS);
    const int64_t pitch = round_up(source->columns, kernel->lanes) * kernel->a_size;
    const int channels = filter_tap_length(filter);
    for (int s = 0; s < filter->segments; s++)
        for (int k = 0, length = 0; k < filter->length; k += length) {
            length = MIN(PATCH_LENGTH, channels - k % channels);
            pack_patches(source, filter->segments_at[s] + k * filter->k_stride, length, to, pitch);
            to += round_up(length, kernel->kr) * pitch;
        }
}

const Packer PACK_BF16 = {
    .weight_bits = 16, .length = length_of_taps, .bytes = bytes_of_taps, .pack = pack_bf16};
const Packer PACK_SPLIT_BF16 = {
    .weight_bits = 32, .length = length_of_taps, .bytes = bytes_of_taps, .pack = pack_bf16};
