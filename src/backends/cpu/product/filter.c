#include "backends/cpu/product/filter.h"

#include <stdlib.h>
#include <string.h>

enum { RUN = 64 }; // elements of a column converted at a time

bool node_filter(Planner *planner, Filter *filter, const Node *node) {
    Tensor *weights = node->inputs[1];
    const bool depthwise = node->op == OP_DEPTHWISE;
    const int last = tensor_columns(weights),
              taps = (int)shape_span(&weights->shape, 1, weights->shape.rank - 1);
    const int outputs = depthwise ? last : weights->shape.dim[0], length = depthwise ? 1 : last;
    const int groups = node->op == OP_FULLY_CONNECTED ? 1 : tensor_columns(node->inputs[0]) / length;
    int64_t *segments_at = PLANNER_NEW(planner, int64_t, taps);
    if (!segments_at) return false;
    for (int tap = 0; tap < taps; tap++) segments_at[tap] = (int64_t)tap * last;
    *filter = (Filter){.tensor = weights,
                       .groups = groups,
                       .columns = outputs / groups,
                       .segments = taps,
                       .length = length,
                       .column_stride = depthwise ? 1 : (int64_t)taps * last,
                       .k_stride = depthwise ? last : 1,
                       .segments_at = segments_at,
                       .channels = outputs};
    return true;
}

static int64_t column_start(const Filter *filter, int column) {
    return filter->origin +
           (filter->columns_at ? filter->columns_at[column] : column * filter->column_stride);
}

// The values in the tensor's own type, or NULL if they need converting.
static const void *plain_values(const Tensor *tensor) {
    if (!tensor->constant) return tensor->data;
    return tensor->constant->stored_type == tensor->type && tensor->type != TYPE_I4 ? tensor->constant->stored
                                                                                    : NULL;
}

bool filter_fits_bytes(const Filter *filter) {
    const Tensor *tensor = filter->tensor;
    for (int c = 0; c < MAX(tensor->quant.channels, 1); c++)
        if (channel_zero_point(&tensor->quant, c) != (tensor->type == TYPE_U8 ? 128 : 0)) return false;
    return true;
}

int32_t filter_excess(const Filter *filter) {
    return (filter->tensor->type == TYPE_U8 ? 128 : 0) - channel_zero_point(&filter->tensor->quant, 0);
}

bool filter_fits_dot(const Filter *filter) {
    const Tensor *tensor = filter->tensor;
    return filter_fits_bytes(filter) ||
           (tensor->constant && tensor->quant.channels <= 1 && filter->groups == 1 && !filter->blank &&
            filter_excess(filter) <= INT8_MAX);
}

// `count` integers, k_stride apart, less the column's zero point; then zeros.
static void read_integers(const Filter *filter, int column, int64_t at, int count, int16_t out[RUN]) {
    const Tensor *tensor = filter->tensor;
    const void *plain = plain_values(tensor);
    const int64_t stride = filter->k_stride;
    int8_t bytes[RUN] = {0};
    if (plain && stride == 1) {
        memcpy(bytes, (const int8_t *)plain + at, (size_t)count);
    } else if (plain) {
        for (int i = 0; i < count; i++) bytes[i] = ((const int8_t *)plain)[at + i * stride];
    } else {
        int32_t values[RUN];
        const int run = stride == 1 ? count : 1;
        for (int i = 0; i < count; i += run) constant_read_integers(tensor, at + i * stride, run, values + i);
        for (int i = 0; i < count; i++) bytes[i] = (int8_t)values[i];
    }
    const int16_t mask = tensor->type == TYPE_U8 ? 0xff : -1;
    const int16_t zero_point = (int16_t)channel_zero_point(&tensor->quant, column % filter->channels);
    for (int i = 0; i < RUN; i++) out[i] = (int16_t)((bytes[i] & mask) - zero_point);
    if (count < RUN) memset(out + count, 0, (size_t)(RUN - count) * sizeof *out);
}

static void read_floats(const Filter *filter, Packing packing, int column, int64_t at, int count,
                        float *out) {
    const Tensor *tensor = filter->tensor;
    const float *plain = plain_values(tensor);
    if (tensor->type != TYPE_F32) {
        int16_t values[RUN];
        read_integers(filter, column, at, count, values);
        const float scale =
            packing == PACK_WHOLE_FLOATS ? 1 : channel_scale(&tensor->quant, column % filter->channels);
        for (int i = 0; i < count; i++) out[i] = (float)values[i] * scale;
    } else if (plain) {
        for (int i = 0; i < count; i++) out[i] = plain[at + i * filter->k_stride];
    } else {
        const int run = filter->k_stride == 1 ? count : 1;
        for (int i = 0; i < count; i += run)
            constant_read_floats(tensor, at + i * filter->k_stride, run, out + i);
    }
}

int64_t filter_largest_sum(const Filter *filter) {
    int64_t largest = 0;
    const int64_t total = (int64_t)filter->segments * filter->length;
    for (int column = 0; column < filter->columns; column++) {
        int64_t sum = 0;
        for (int64_t first = 0; first < total; first += RUN) {
            int16_t values[RUN], part = 0;
            const int count = (int)MIN(RUN, total - first);
            read_integers(filter, column, column_start(filter, column) + first, count, values);
            for (int i = 0; i < RUN; i++) part = (int16_t)(part + abs(values[i]));
            sum += part;
        }
        largest = MAX(largest, sum);
    }
    return largest;
}

static int group_size(const ProductKernels *kernels, Packing packing) {
    return packing == PACK_DOT ? kernels->dot_group : packing == PACK_SHORTS || packing == PACK_BYTES ? 2 : 1;
}

int packed_length(const ProductKernels *kernels, const Filter *filter, Packing packing) {
    if (packing == PACK_TAPS) return filter_excess(filter) ? 2 : 1;
    const int group = group_size(kernels, packing);
    if (packing != PACK_DOT || !kernels->dot_step) return (filter->length + group - 1) & -group;
    const int64_t steps = MAX(divide_up(filter->length, kernels->dot_step), 1);
    return (int)round_up(filter->length, steps * group);
}

int64_t packed_weight_bytes(const ProductKernels *kernels, const Filter *filter, Packing packing,
                            int columns) {
    if (packing == PACK_TAPS)
        return kernels->panel * round_up(filter->segments, 4) * packed_length(kernels, filter, packing);
    const int size = packing == PACK_BYTES || packing == PACK_DOT ? 1 : packing == PACK_SHORTS ? 2 : 4;
    return round_up(columns, kernels->lanes) * filter->segments * packed_length(kernels, filter, packing) *
           size;
}

int64_t packed_bytes(const ProductKernels *kernels, const Filter *filter, Packing packing, int columns) {
    const int64_t sums =
        packing >= PACK_DOT ? round_up(columns, kernels->lanes) * (int64_t)sizeof(int32_t) : 0;
    return packed_weight_bytes(kernels, filter, packing, columns) + sums;
}

static void pack_floats(const ProductKernels *kernels, const Filter *filter, Packing packing,
                        int first_column, int columns, int64_t segment_at, float *to) {
    const float *plain = filter->tensor->type == TYPE_F32 ? plain_values(filter->tensor) : NULL;
    if (plain && !filter->columns_at) {
        kernels->pack(plain + column_start(filter, first_column) + segment_at, filter->k_stride,
                      filter->column_stride, filter->length, columns, to);
        return;
    }
    for (int first = 0; first < filter->length; first += RUN) {
        float runs[MAX_PANEL][RUN];
        const int count = MIN(RUN, filter->length - first);
        for (int c = 0; c < columns; c++) {
            const int64_t at = column_start(filter, first_column + c) + segment_at + first * filter->k_stride;
            read_floats(filter, packing, first_column + c, at, count, runs[c]);
        }
        kernels->pack(runs[0], 1, RUN, count, columns, to + first * round_up(columns, kernels->lanes));
    }
}

static void pack_columns(const Filter *filter, int first_column, int columns, int segment, float *to) {
    for (int c = 0; c < columns; c++) {
        const int64_t start = column_start(filter, first_column + c) + filter->segments_at[segment];
        float *run = to + ((int64_t)c * filter->segments + segment) * filter->length;
        for (int first = 0; first < filter->length; first += RUN)
            read_floats(filter, PACK_COLUMNS, first_column + c, start + first * filter->k_stride,
                        MIN(RUN, filter->length - first), run + first);
    }
}

// Deals a column's groups out to its place in the panel. A constant size makes each copy one move.
static inline void deal(const void *run, int64_t groups, int64_t width, char *to, int size) {
    for (int64_t i = 0; i < groups; i++)
        memcpy(to + i * width * size, (const char *)run + i * size, (size_t)size);
}

static void pack_integers(const ProductKernels *kernels, const Filter *filter, Packing packing,
                          int first_column, int columns, int64_t segment_at, char *to) {
    const int group = group_size(kernels, packing), size = packing == PACK_SHORTS ? 2 * group : group;
    const int64_t width = round_up(columns, kernels->lanes);
    const int32_t excess = packing == PACK_DOT ? filter_excess(filter) : 0;
    for (int first = 0; first < filter->length; first += RUN) {
        const int count = MIN(RUN, filter->length - first);
        const int64_t groups = divide_up(count, group), start = first / group * width;
        for (int c = 0; c < columns; c++) {
            int16_t values[RUN];
            int8_t bytes[RUN];
            const int64_t at = column_start(filter, first_column + c) + segment_at + first * filter->k_stride;
            read_integers(filter, first_column + c, at, count, values);
            for (int i = 0; i < RUN; i++) bytes[i] = (int8_t)(values[i] - excess);
            if (excess) memset(bytes + count, 0, (size_t)(RUN - count));
            const void *run = packing == PACK_SHORTS ? (const void *)values : bytes;
            char *place = to + (start + c) * size;
            if (size == 2)
                deal(run, groups, width, place, 2);
            else if (size == 4)
                deal(run, groups, width, place, 4);
            else
                deal(run, groups, width, place, 8);
        }
    }
}

// Groups of four bytes that need no converting move as floats do.
static bool suits_words(const ProductKernels *kernels, const Filter *filter, Packing packing,
                        int64_t segment_at) {
    const uintptr_t plain = (uintptr_t)plain_values(filter->tensor);
    return packing == PACK_DOT && kernels->dot_group == 4 && plain && !filter->columns_at &&
           filter->k_stride == 1 &&
           (plain | (uintptr_t)(filter->origin | segment_at | filter->length | filter->column_stride)) % 4 ==
               0;
}

static void pack_words(const ProductKernels *kernels, const Filter *filter, int first_column, int columns,
                       int64_t segment_at, void *to) {
    const char *from =
        (const char *)plain_values(filter->tensor) + column_start(filter, first_column) + segment_at;
    kernels->pack((const float *)from, 1, filter->column_stride / 4, filter->length / 4, columns, to);
    uint8_t *bytes = to;
    for (int64_t i = 0;
         filter->tensor->type == TYPE_U8 && i < round_up(columns, kernels->lanes) * filter->length; i += 16)
        for (int j = 0; j < 16; j++) bytes[i + j] ^= 0x80;
}

// A row of ones times the panel.
static void sum_columns(const ProductKernels *kernels, const Filter *filter, int64_t width, const char *panel,
                        int64_t bytes, uint32_t *sums) {
    const int32_t zero = 0;
    char ones[8 * RUN];
    memset(ones, 1, sizeof ones);
    for (int c = 0; c < width; c++)
        sums[c] = (uint32_t)filter_excess(filter) * filter->segments * filter->length;
    Gemm gemm = {.rows = 1,
                 .columns = (int)width,
                 .segments = 1,
                 .a = ones,
                 .a_rows = &zero,
                 .a_segments = &zero,
                 .bias = sums,
                 .c = (char *)sums,
                 .c_rows = &zero};
    for (int64_t at = 0; at < bytes; at += gemm.length * width) {
        gemm.length = (int)MIN((int64_t)sizeof ones, (bytes - at) / width);
        gemm.weights = panel + at;
        kernels->gemm_i8(&gemm);
    }
}

static void pack_taps(const ProductKernels *kernels, const Filter *filter, int first_column, int columns,
                      int8_t *to, int32_t *sums) {
    const int32_t excess = filter_excess(filter);
    Filter across = *filter;
    across.k_stride = 1;
    for (int tap = 0; tap < filter->segments; tap++, to += kernels->panel) {
        int16_t values[RUN];
        read_integers(&across, first_column, column_start(filter, first_column) + filter->segments_at[tap],
                      columns, values);
        for (int c = 0; c < columns; c++) {
            to[c] = (int8_t)(values[c] - excess);
            sums[c] += values[c];
        }
        if (excess) memset(to + round_up(filter->segments, 4) * kernels->panel, excess, (size_t)columns);
    }
}

// For a matrix that is packed on every run, and whose columns are adjacent. Each pair of rows is interleaved.
static void pack_row_pairs(const Filter *filter, int first_column, int columns, int64_t width,
                           int64_t segment_at, int16_t *to) {
    const Tensor *tensor = filter->tensor;
    const int8_t *from = (const int8_t *)tensor->data + column_start(filter, first_column) + segment_at;
    const int16_t mask = tensor->type == TYPE_U8 ? 0xff : -1, zero_point = (int16_t)tensor->quant.zero_point;
    enum { STEP = 8 }; // a count that the compiler makes vectors of
    for (int64_t k = 0; k < filter->length; k += 2) {
        for (int64_t c = 0; c < columns; c += STEP) {
            int8_t first[STEP], second[STEP];
            int16_t pairs[STEP][2];
            memcpy(first, from + k * filter->k_stride + c, STEP);
            memcpy(second, from + (k + 1) * filter->k_stride + c, STEP);
            for (int i = 0; i < STEP; i++) {
                pairs[i][0] = (int16_t)((first[i] & mask) - zero_point);
                pairs[i][1] = (int16_t)((second[i] & mask) - zero_point);
            }
            memcpy(to + k * width + 2 * c, pairs, sizeof pairs);
        }
    }
}

static bool suits_row_pairs(const Filter *filter, Packing packing, int columns) {
    return packing == PACK_SHORTS && !filter->tensor->constant && filter->tensor->quant.channels <= 1 &&
           !filter->columns_at && filter->column_stride == 1 && columns % 8 == 0 && filter->length % 2 == 0;
}

void filter_pack(const ProductKernels *kernels, const Filter *filter, Packing packing, int first_column,
                 int columns, void *to) {
    const int64_t bytes = packed_weight_bytes(kernels, filter, packing, columns),
                  segment_bytes = bytes / filter->segments;
    const int64_t cleared = filter->blank || packing == PACK_TAPS ? 0 : bytes;
    memset((char *)to + cleared, 0, (size_t)(packed_bytes(kernels, filter, packing, columns) - cleared));
    void *sums = (char *)to + bytes;
    if (packing == PACK_TAPS) pack_taps(kernels, filter, first_column, columns, to, sums);
    for (int s = 0; s < filter->segments && cleared; s++) {
        void *segment = (char *)to + s * segment_bytes;
        if (packing == PACK_DOT) {
            const int64_t used =
                round_up(filter->length, kernels->dot_group) * round_up(columns, kernels->lanes);
            memset((char *)segment + used, 0, (size_t)(segment_bytes - used));
        }
        if (packing == PACK_COLUMNS)
            pack_columns(filter, first_column, columns, s, to);
        else if (packing == PACK_FLOATS || packing == PACK_WHOLE_FLOATS)
            pack_floats(kernels, filter, packing, first_column, columns, filter->segments_at[s], segment);
        else if (suits_row_pairs(filter, packing, columns))
            pack_row_pairs(filter, first_column, columns, round_up(columns, kernels->lanes),
                           filter->segments_at[s], segment);
        else if (suits_words(kernels, filter, packing, filter->segments_at[s]))
            pack_words(kernels, filter, first_column, columns, filter->segments_at[s], segment);
        else
            pack_integers(kernels, filter, packing, first_column, columns, filter->segments_at[s], segment);
    }
    if (packing == PACK_DOT) sum_columns(kernels, filter, round_up(columns, kernels->lanes), to, bytes, sums);
}

uint64_t layout_mix(uint64_t hash, int64_t value) {
    hash = (hash ^ (uint64_t)value) * 0x9e3779b97f4a7c15U;
    return hash ^ (hash >> 32);
}

uint64_t filter_layout(const ProductKernels *kernels, const Filter *filter, int variant) {
    const int64_t facts[] = {variant,
                             kernels->panel,
                             kernels->dot_group,
                             kernels->dot_step,
                             filter->groups,
                             filter->columns,
                             filter->segments,
                             filter->length,
                             filter->k_stride,
                             filter->channels,
                             filter->blank,
                             filter->tensor->type,
                             filter->tensor->quant.zero_point};
    uint64_t hash = 0;
    for (int i = 0; i < COUNT_OF(facts); i++) hash = layout_mix(hash + 1, facts[i]);
    for (int s = 0; s < filter->segments; s++) hash = layout_mix(hash, filter->segments_at[s]);
    for (int c = 0; c < filter->groups * filter->columns; c++)
        hash = layout_mix(hash, column_start(filter, c));
    return hash;
}
