// Panels of integers, less their zero point.
//
// An integer multiply-add sums KR adjacent values into one 32-bit lane, so KR values of k stay together in
// each column. With KR = 2, vectors of 4 lanes, 3 columns, a depth of 3, and b21 for row 2 of column 1:
//
//                 lane 0     lane 1     lane 2     lane 3
//     k = 0, 1    b00 b10  | b01 b11  | b02 b12  |  0   0
//     k = 2       b20  0   | b21  0   | b22  0   |  0   0
//
// The segments follow each other, and each is filled up by itself. PACK_I16 holds int16, and PACK_I8 bytes.
// PACK_I8_WITH_SUMS holds bytes less the filter's offset, and then a row of int32 with each column's sum.
// PACK_I8_ROTATED is that with KR = 4, and each vector's bytes in the order that micro/gemm_smull.c draws.
#include "backends/cpu/packing/packer.h"

#include <string.h>

// Deals a column's groups out to its place in the panel. A constant size makes each copy one move.
static inline void deal(const void *run, int64_t groups, int64_t width, char *to, int size) {
    for (int64_t i = 0; i < groups; i++)
        memcpy(to + i * width * size, (const char *)run + i * size, (size_t)size);
}

// The way that suits any weights.
static void pack_by_columns(const PanelSource *source, int64_t segment_at, char *to) {
    const Filter *filter = source->filter;
    const Microkernel *kernel = source->kernel;
    const bool shorts = kernel->packer->weight_bits == 16;
    const int group_bytes = shorts ? 2 * kernel->kr : kernel->kr;
    const int64_t width = round_up(source->columns, kernel->lanes);
    const int32_t offset = kernel->packer->has_column_sums ? filter_offset(filter) : 0;
    INVARIANT(group_bytes == 2 || group_bytes == 4 || group_bytes == 8);
    for (int k = 0; k < filter->length; k += FILTER_RUN) {
        const int count = MIN(FILTER_RUN, filter->length - k);
        const int64_t groups = divide_up(count, kernel->kr), start = k / kernel->kr * width;
        for (int c = 0; c < source->columns; c++) {
            int16_t values[FILTER_RUN];
            int8_t bytes[FILTER_RUN];
            filter_read_integers(filter, source->first_column + c, segment_at + k * filter->k_stride, count,
                                 values);
            for (int i = 0; i < FILTER_RUN; i++) bytes[i] = (int8_t)(values[i] - offset);
            if (offset) memset(bytes + count, 0, (size_t)(FILTER_RUN - count));
            const void *run = shorts ? (const void *)values : bytes;
            char *place = to + (start + c) * group_bytes;
            if (group_bytes == 2)
                deal(run, groups, width, place, 2);
            else if (group_bytes == 4)
                deal(run, groups, width, place, 4);
            else
                deal(run, groups, width, place, 8);
        }
    }
}

// Groups of four bytes that need no converting move as floats do, through a transpose in registers.
static bool suits_words(const PanelSource *source, int64_t segment_at) {
    const Filter *filter = source->filter;
    const uintptr_t plain = (uintptr_t)filter_values(filter);
    return source->kernel->packer->has_column_sums && source->kernel->kr == 4 && plain &&
           !filter->columns_at && filter->k_stride == 1 &&
           (plain | (uintptr_t)(filter->origin | segment_at | filter->length | filter->column_stride)) % 4 ==
               0;
}

static void pack_words(const PanelSource *source, int64_t segment_at, void *to) {
    const Filter *filter = source->filter;
    const int64_t width = round_up(source->columns, source->kernel->lanes);
    const char *from =
        (const char *)filter_values(filter) + filter_column(filter, source->first_column) + segment_at;
    source->kernels->pack(&(FloatPatch){(const float *)from, 1, filter->column_stride / 4, filter->length / 4,
                                        source->columns, to, width});
    uint8_t *bytes = to;
    for (int64_t i = 0; filter->tensor->type == TYPE_U8 && i < width * filter->length; i += 16)
        for (int j = 0; j < 16; j++) bytes[i + j] ^= 0x80;
}

// A matrix that is packed on every run as pairs of int16 is first widened, a patch at a time, by the
// function that stages A. Its lines are its columns or its rows, whichever has adjacent values.
enum { PATCH_LINES = 16, PATCH_LENGTH = MAX_NR, PATCH_SLACK = 32 };
typedef struct {
    _Alignas(float) int16_t lines[PATCH_LINES][PATCH_LENGTH], slack[PATCH_SLACK];
} ShortPatch;

static bool suits_patches(const PanelSource *source) {
    const Filter *filter = source->filter;
    const Microkernel *kernel = source->kernel;
    return kernel->packer->weight_bits == 16 && kernel->kr == 2 && kernel->a_format == FORMAT_SHORTS &&
           !filter->tensor->constant && filter->tensor->type != TYPE_I4 &&
           filter->tensor->quant.channels <= 1 && !filter->columns_at &&
           (filter->k_stride == 1 || filter->column_stride == 1);
}

static void widen(const PanelSource *source, int64_t at, int64_t stride, int lines, int length,
                  ShortPatch *patch) {
    const Tensor *tensor = source->filter->tensor;
    const int64_t size = (int64_t)type_size(tensor->type);
    source->kernel->stage(&(Staging){lines, length, (const char *)tensor->data + at * size, stride * size,
                                     patch->lines, sizeof *patch->lines, NULL, tensor->type,
                                     tensor->quant.zero_point});
}

// A pair moves as a float does.
static void pack_column_patches(const PanelSource *source, int64_t at, float *to) {
    const Filter *filter = source->filter;
    const int64_t width = round_up(source->columns, source->kernel->lanes);
    ShortPatch patch;
    for (int first = 0; first < source->columns; first += PATCH_LINES)
        for (int k = 0; k < filter->length; k += PATCH_LENGTH) {
            const int columns = MIN(PATCH_LINES, source->columns - first),
                      length = MIN(PATCH_LENGTH, filter->length - k);
            widen(source, at + first * filter->column_stride + k, filter->column_stride, columns, length,
                  &patch);
            for (int c = 0; length % 2 && c < columns; c++) patch.lines[c][length] = 0;
            source->kernels->pack(&(FloatPatch){(const float *)patch.lines, 1, PATCH_LENGTH / 2,
                                                (length + 1) / 2, columns, to + k / 2 * width + first,
                                                width});
        }
}

// Each pair of rows is interleaved.
static void pack_row_patches(const PanelSource *source, int64_t at, int16_t *restrict to) {
    enum { RUN = 4 }; // columns: a count that the compiler makes vectors of
    const Filter *filter = source->filter;
    const int64_t width = round_up(source->columns, source->kernel->lanes);
    ShortPatch patch = {0};
    for (int k = 0; k < filter->length; k += PATCH_LINES) {
        const int rows = MIN(PATCH_LINES, filter->length - k);
        widen(source, at + k * filter->k_stride, filter->k_stride, rows, source->columns, &patch);
        if (rows % 2) memset(patch.lines[rows], 0, sizeof *patch.lines);
        for (int row = 0; row < rows; row += 2)
            for (int64_t c = 0; c < width; c += RUN, to += 2L * RUN)
                for (int64_t i = 0; i < RUN; i++) {
                    to[2 * i] = patch.lines[row][c + i];
                    to[2 * i + 1] = patch.lines[row + 1][c + i];
                }
    }
}

// A vector comes with two pairs of bytes for each column, and leaves with a half for each pair. In a block of
// four steps, the pairs also move between the steps.
static inline void rotate_steps(char *vector, int64_t step_bytes, int steps) {
    enum { COLUMNS = 4, STEPS = 4 };
    uint16_t given[STEPS][COLUMNS][2], rotated[2][COLUMNS];
    for (int step = 0; step < steps; step++) memcpy(given[step], vector + step * step_bytes, sizeof rotated);
    for (int step = 0; step < steps; step++) {
        for (int half = 0; half < 2; half++)
            for (int c = 0; c < COLUMNS; c++) {
                const int pair = steps == 1 ? half : (COLUMNS * half + c + step) % (2 * STEPS);
                rotated[half][c] = given[pair / 2][c][pair % 2];
            }
        memcpy(vector + step * step_bytes, rotated, sizeof rotated);
    }
}

static void rotate_segment(char *segment, int length, int64_t width) {
    enum { KR = 4, BLOCK = 16, VECTOR_BYTES = 16 };
    for (int k = 0, steps = 0; k < length; k += steps * KR) {
        steps = length - k >= BLOCK ? BLOCK / KR : 1;
        for (int64_t at = 0; at < width * KR; at += VECTOR_BYTES)
            rotate_steps(segment + k * width + at, width * KR, steps);
    }
}

// The lanes past the last column keep what they held: their sums are never used.
static void pack_segments(const PanelSource *source, char *to) {
    const Filter *filter = source->filter;
    const Microkernel *kernel = source->kernel;
    const int64_t k_bytes = round_up(source->columns, kernel->lanes) * kernel->packer->weight_bits / 8;
    const int64_t used = round_up(filter->length, kernel->kr) * k_bytes,
                  whole = padded_length(kernel, filter) * k_bytes;
    for (int s = 0; s < filter->segments; s++, to += whole) {
        memset(to + used, 0, (size_t)(whole - used));
        const int64_t at = filter_column(filter, source->first_column) + filter->segments_at[s];
        if (suits_patches(source) && filter->k_stride == 1)
            pack_column_patches(source, at, (float *)to);
        else if (suits_patches(source))
            pack_row_patches(source, at, (int16_t *)to);
        else if (suits_words(source, filter->segments_at[s]))
            pack_words(source, filter->segments_at[s], to);
        else
            pack_by_columns(source, filter->segments_at[s], to);
        if (kernel->packer->reorder) kernel->packer->reorder(to, padded_length(kernel, filter), k_bytes);
    }
}

// The micro-kernel itself sums the columns, as a row of ones times the panel.
static void pack_with_sums(const PanelSource *source, char *to) {
    const Filter *filter = source->filter;
    const int64_t width = round_up(source->columns, source->kernel->lanes),
                  bytes = padded_bytes(source->kernel, filter, source->columns);
    pack_segments(source, to);
    uint32_t *sums = (uint32_t *)(to + bytes);
    for (int c = 0; c < width; c++)
        sums[c] = (uint32_t)filter_offset(filter) * filter->segments * filter->length;
    const int32_t zero = 0;
    char ones[512];
    memset(ones, 1, sizeof ones);
    Gemm gemm = {.rows = 1,
                 .columns = (int)width,
                 .segments = 1,
                 .a = ones,
                 .a_rows = &zero,
                 .a_segments = &zero,
                 .bias = sums,
                 .c = (char *)sums,
                 .c_rows = &zero,
                 .epilogue.format = FORMAT_SUMS};
    for (int64_t at = 0; at < bytes; at += gemm.length * width) {
        gemm.length = (int)MIN((int64_t)sizeof ones, (bytes - at) / width);
        gemm.weights = to + at;
        source->kernel->run(&gemm);
    }
}

const Packer PACK_I16 = {
    .weight_bits = 16, .length = padded_length, .bytes = padded_bytes, .pack = pack_segments};
const Packer PACK_I8 = {
    .weight_bits = 8, .length = padded_length, .bytes = padded_bytes, .pack = pack_segments};
const Packer PACK_I8_WITH_SUMS = {.weight_bits = 8,
                                  .has_column_sums = true,
                                  .length = padded_length,
                                  .bytes = padded_bytes,
                                  .pack = pack_with_sums};
const Packer PACK_I8_ROTATED = {.weight_bits = 8,
                                .has_column_sums = true,
                                .length = padded_length,
                                .bytes = padded_bytes,
                                .pack = pack_with_sums,
                                .reorder = rotate_segment};
