// Weights as B, the right-hand side of a matrix product, wherever and however their tensor holds them.
#pragma once

#include "backends/cpu/cpu.h"

// Element i of a segment, for one column, lies in the tensor at
//     origin + the column's start + segments_at[segment] + i * k_stride
// A column starts at columns_at[column] or, without that table, at column * column_stride.
typedef struct {
    Tensor *tensor;
    int groups, columns; // `columns` in each group; no panel straddles two groups
    int segments, length;
    int merged_taps; // 0, or how many taps of a window follow each other in a segment
    int64_t origin, column_stride, k_stride;
    const int64_t *columns_at, *segments_at;
    int channels; // column c takes the bias and quantisation of channel c % channels
    bool blank;   // all zero, whatever the tensor holds
} Filter;

// The weights of a convolution, depthwise or fully connected node, with a segment for each tap. A depthwise
// node is taken as a convolution with a group for each input channel.
bool node_filter(Planner *planner, Filter *filter, const Node *node);

// A matrix of one segment.
Filter matrix_filter(Tensor *tensor, int columns, int length, int64_t column_stride, int64_t k_stride);

static inline int filter_tap_length(const Filter *filter) {
    return filter->length / MAX(filter->merged_taps, 1);
}

// The narrowest kind that the tensor's levels are sure to be.
Values filter_levels(const Filter *filter);
// A level less its zero point is a byte plus this, which is 0 for the usual weights: int8 around 0, and uint8
// around 128.
int32_t filter_offset(const Filter *filter);

typedef struct {
    int64_t magnitudes, sum;
} ColumnTotals;

// Both are for constant 8-bit weights, less their zero point.
ColumnTotals filter_column_totals(const Filter *filter, int column);
// The largest magnitude that a column's positive weights add up to, or its negative ones.
int64_t filter_largest_sum(const Filter *filter);

// ---- For packers

enum { FILTER_RUN = 64 }; // the most elements that one call reads

// Where a column starts in the tensor.
static inline int64_t filter_column(const Filter *filter, int column) {
    return filter->origin +
           (filter->columns_at ? filter->columns_at[column] : column * filter->column_stride);
}

// The tensor's values in its own type, or NULL if they need converting.
const void *filter_values(const Filter *filter);
// `count` levels of a column, k_stride apart from `at` on, less their zero point; then zeros.
void filter_read_integers(const Filter *filter, int column, int64_t at, int count, int16_t out[FILTER_RUN]);
// The same as floats, with no zeros after them. Levels become real values if they are to be `scaled`.
void filter_read_floats(const Filter *filter, int column, int64_t at, int count, bool scaled, float *out);
