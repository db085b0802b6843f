#include "backends/cpu/packing/filter.h"

#include <stdlib.h>
#include <string.h>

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

Filter matrix_filter(Tensor *tensor, int columns, int length, int64_t column_stride, int64_t k_stride) {
    static const int64_t ONE_SEGMENT = 0;
    return (Filter){.tensor = tensor,
                    .groups = 1,
                    .columns = columns,
                    .segments = 1,
                    .length = length,
                    .column_stride = column_stride,
                    .k_stride = k_stride,
                    .segments_at = &ONE_SEGMENT,
                    .channels = columns};
}

const void *filter_values(const Filter *filter) {
    const Tensor *tensor = filter->tensor;
    if (!tensor->constant) return tensor->data;
    return tensor->constant->stored_type == tensor->type && tensor->type != TYPE_I4 ? tensor->constant->stored
                                                                                    : NULL;
}

static bool fits_bytes(const Filter *filter) {
    const Tensor *tensor = filter->tensor;
    for (int c = 0; c < MAX(tensor->quant.channels, 1); c++)
        if (channel_zero_point(&tensor->quant, c) != (tensor->type == TYPE_U8 ? 128 : 0)) return false;
    return true;
}

int32_t filter_offset(const Filter *filter) {
    return (filter->tensor->type == TYPE_U8 ? 128 : 0) - channel_zero_point(&filter->tensor->quant, 0);
}

// The correction for an offset needs the sum of each row of A, which a product has only with one group.
Values filter_levels(const Filter *filter) {
    const Tensor *tensor = filter->tensor;
    if (tensor->type == TYPE_I16) return VALUES_16_BIT;
    if (fits_bytes(filter)) return VALUES_8_BIT;
    const bool has_offset = tensor->constant && tensor->quant.channels <= 1 && filter->groups == 1 &&
                            !filter->blank && filter_offset(filter) <= INT8_MAX;
    return has_offset ? VALUES_OFFSET_8_BIT : VALUES_16_BIT;
}

// Weights of int16, which have no zero point.
static void read_shorts(const Filter *filter, int64_t at, int count, int16_t out[FILTER_RUN]) {
    const char *plain = filter_values(filter);
    memset(out, 0, FILTER_RUN * sizeof *out);
    for (int i = 0; i < count; i++, at += filter->k_stride) {
        int32_t value = 0;
        if (plain) {
            memcpy(out + i, plain + at * sizeof *out, sizeof *out);
        } else {
            constant_read_integers(filter->tensor, at, 1, &value);
            out[i] = (int16_t)value;
        }
    }
}

void filter_read_integers(const Filter *filter, int column, int64_t at, int count, int16_t out[FILTER_RUN]) {
    INVARIANT(count <= FILTER_RUN);
    at += filter_column(filter, column);
    const Tensor *tensor = filter->tensor;
    if (tensor->type == TYPE_I16) {
        read_shorts(filter, at, count, out);
        return;
    }
    const void *plain = filter_values(filter);
    const int64_t stride = filter->k_stride;
    int8_t bytes[FILTER_RUN] = {0};
    if (plain && stride == 1) {
        memcpy(bytes, (const int8_t *)plain + at, (size_t)count);
    } else if (plain) {
        for (int i = 0; i < count; i++) bytes[i] = ((const int8_t *)plain)[at + i * stride];
    } else {
        int32_t values[FILTER_RUN];
        const int run = stride == 1 ? count : 1;
        for (int i = 0; i < count; i += run) constant_read_integers(tensor, at + i * stride, run, values + i);
        for (int i = 0; i < count; i++) bytes[i] = (int8_t)values[i];
    }
    const int16_t mask = tensor->type == TYPE_U8 ? 0xff : -1;
    const int16_t zero_point = (int16_t)channel_zero_point(&tensor->quant, column % filter->channels);
    for (int i = 0; i < FILTER_RUN; i++) out[i] = (int16_t)((bytes[i] & mask) - zero_point);
    if (count < FILTER_RUN) memset(out + count, 0, (size_t)(FILTER_RUN - count) * sizeof *out);
}

void filter_read_floats(const Filter *filter, int column, int64_t at, int count, bool scaled, float *out) {
    const Tensor *tensor = filter->tensor;
    const float *plain = filter_values(filter);
    if (tensor->type != TYPE_F32) {
        int16_t values[FILTER_RUN];
        filter_read_integers(filter, column, at, count, values);
        const float scale = scaled ? channel_scale(&tensor->quant, column % filter->channels) : 1;
        for (int i = 0; i < count; i++) out[i] = (float)values[i] * scale;
        return;
    }
    at += filter_column(filter, column);
    if (plain) {
        for (int i = 0; i < count; i++) out[i] = plain[at + i * filter->k_stride];
    } else {
        const int run = filter->k_stride == 1 ? count : 1;
        for (int i = 0; i < count; i += run)
            constant_read_floats(tensor, at + i * filter->k_stride, run, out + i);
    }
}

ColumnTotals filter_column_totals(const Filter *filter, int column) {
    ColumnTotals totals = {0};
    for (int segment = 0; segment < filter->segments; segment++)
        for (int k = 0; k < filter->length; k += FILTER_RUN) {
            int16_t values[FILTER_RUN], magnitudes = 0, sum = 0;
            filter_read_integers(filter, column, filter->segments_at[segment] + k * filter->k_stride,
                                 MIN(filter->length - k, FILTER_RUN), values);
            for (int i = 0; i < FILTER_RUN; i++) {
                magnitudes = (int16_t)(magnitudes + abs(values[i]));
                sum = (int16_t)(sum + values[i]);
            }
            totals.magnitudes += magnitudes;
            totals.sum += sum;
        }
    return totals;
}

int64_t filter_largest_sum(const Filter *filter) {
    int64_t largest = 0;
    for (int column = 0; column < filter->columns; column++) {
        const ColumnTotals totals = filter_column_totals(filter, column);
        largest = MAX(largest, (totals.magnitudes + llabs(totals.sum)) / 2);
    }
    return largest;
}
