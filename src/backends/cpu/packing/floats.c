// Panels of floats.
//
// PACK_F32 has a row of the panel for each k, so that one load gives a vector of columns. The segments follow
// each other. With vectors of 4 lanes, 6 columns, and b12 for row 1 of column 2:
//
//     k = 0    b00 b01 b02 b03 | b04 b05  0   0
//     k = 1    b10 b11 b12 b13 | b14 b15  0   0
//
// PACK_WHOLE_F32 is the same, of integer levels less their zero point.
//
// PACK_F32_COLUMNS has one column after another, for vectors that run along k:
//
//     b00 b10 b20 ... | b01 b11 b21 ...
#include "backends/cpu/packing/packer.h"

// Weights that need converting go through a patch of this size, which must fit a frame.
enum { PATCH_COLUMNS = 16, PATCH_LENGTH = 48 };

static void pack_converted(const PanelSource *source, bool scaled, int64_t segment_at, float *to) {
    const Filter *filter = source->filter;
    const int64_t width = round_up(source->columns, source->kernel->lanes);
    for (int column = 0; column < source->columns; column += PATCH_COLUMNS) {
        const int columns = MIN(PATCH_COLUMNS, source->columns - column);
        for (int k = 0; k < filter->length; k += PATCH_LENGTH) {
            float patch[PATCH_COLUMNS][PATCH_LENGTH];
            const int length = MIN(PATCH_LENGTH, filter->length - k);
            for (int c = 0; c < columns; c++)
                filter_read_floats(filter, source->first_column + column + c,
                                   segment_at + k * filter->k_stride, length, scaled, patch[c]);
            source->kernels->pack(
                &(FloatPatch){patch[0], 1, PATCH_LENGTH, length, columns, to + k * width + column, width});
        }
    }
}

static void pack_rows(const PanelSource *source, bool scaled, float *to) {
    const Filter *filter = source->filter;
    const int64_t width = round_up(source->columns, source->kernel->lanes);
    const float *plain =
        filter->tensor->type == TYPE_F32 && !filter->columns_at ? filter_values(filter) : NULL;
    for (int s = 0; s < filter->segments; s++, to += width * filter->length) {
        if (plain)
            source->kernels->pack(&(FloatPatch){
                plain + filter_column(filter, source->first_column) + filter->segments_at[s],
                filter->k_stride, filter->column_stride, filter->length, source->columns, to, width});
        else
            pack_converted(source, scaled, filter->segments_at[s], to);
    }
}

static void pack_reals(const PanelSource *source, char *to) {
    pack_rows(source, true, (float *)to);
}

static void pack_levels(const PanelSource *source, char *to) {
    pack_rows(source, false, (float *)to);
}

static int64_t column_bytes(const Microkernel *kernel, const Filter *filter, int columns) {
    (void)kernel;
    return (int64_t)columns * filter->segments * filter->length * (int64_t)sizeof(float);
}

static void pack_columns(const PanelSource *source, char *to) {
    const Filter *filter = source->filter;
    float *run = (float *)to;
    for (int c = 0; c < source->columns; c++)
        for (int s = 0; s < filter->segments; s++, run += filter->length)
            for (int k = 0; k < filter->length; k += FILTER_RUN)
                filter_read_floats(filter, source->first_column + c,
                                   filter->segments_at[s] + k * filter->k_stride,
                                   MIN(FILTER_RUN, filter->length - k), true, run + k);
}

const Packer PACK_F32 = {
    .weight_bits = 32, .length = padded_length, .bytes = padded_bytes, .pack = pack_reals};
const Packer PACK_WHOLE_F32 = {
    .weight_bits = 32, .length = padded_length, .bytes = padded_bytes, .pack = pack_levels};
const Packer PACK_F32_COLUMNS = {
    .weight_bits = 32, .length = padded_length, .bytes = column_bytes, .pack = pack_columns};
