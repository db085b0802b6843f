// Weights as the right-hand side of a matrix product, and their packing into panels.
#pragma once

#include "backends/cpu/cpu.h"

// Element i of a segment, for one column, lies in the tensor at
//     origin + the column's start + segments_at[segment] + i * k_stride
// A column starts at columns_at[column] or, without that table, at column * column_stride.
typedef struct {
    Tensor *tensor;
    int groups, columns; // `columns` in each group; no panel straddles two groups
    int segments, length;
    int64_t origin, column_stride, k_stride;
    const int64_t *columns_at, *segments_at;
    int channels; // column c takes the bias and quantisation of channel c % channels
    bool blank;   // all zero, whatever the tensor holds
} Filter;

// Integers are packed less their zero point, with each segment filled up to whole groups, or steps.
typedef enum {
    PACK_FLOATS,       // real values
    PACK_COLUMNS,      // the same, one column after another
    PACK_WHOLE_FLOATS, // integers, held as floats
    PACK_SHORTS,
    PACK_BYTES,
    PACK_DOT,  // for gemm_i8; the panel ends with the int32 sum of each column
    PACK_TAPS, // for depthwise_bytes; likewise
} Packing;

// The weights of a convolution, depthwise or fully connected node, with a segment for each tap. A depthwise
// node is taken as a convolution with a group for each input channel.
bool node_filter(Planner *planner, Filter *filter, const Node *node);

// Whether the tensor's integers, less their zero points, are sure to fit PACK_BYTES.
bool filter_fits_bytes(const Filter *filter);
// Whether they fit PACK_DOT and PACK_TAPS, which hold them less an excess that is itself a byte.
bool filter_fits_dot(const Filter *filter);
int32_t filter_excess(const Filter *filter);
// The largest sum of magnitudes in a column, for constant 8-bit weights with a k_stride of 1.
int64_t filter_largest_sum(const Filter *filter);

int packed_length(const ProductKernels *kernels, const Filter *filter, Packing packing);
int64_t packed_bytes(const ProductKernels *kernels, const Filter *filter, Packing packing, int columns);
// Where the sums of a PACK_DOT panel start; the end of any other.
int64_t packed_weight_bytes(const ProductKernels *kernels, const Filter *filter, Packing packing,
                            int columns);
// Packs one panel. Weights that are not constant are read from the tensor's `data`.
void filter_pack(const ProductKernels *kernels, const Filter *filter, Packing packing, int first_column,
                 int columns, void *to);
// A layout number for planner_pack: it differs whenever the packed bytes could.
uint64_t filter_layout(const ProductKernels *kernels, const Filter *filter, int variant);
// Makes a layout number depend on one more fact.
uint64_t layout_mix(uint64_t hash, int64_t value);
