// Dynamic range: floats become A for an integer micro-kernel, on a grid that just covers their range.
#pragma once

#include "backends/cpu/product/linear.h"
#include "backends/scalar.h"

// The grid for values in `range`. For bytes, its rounding's zero point is the byte that stands for real zero.
DynamicGrid operand_grid(const OperandFormat *format, bool asymmetric, const float range[2]);
// `to` has room for a whole last vector.
void quantise_operand(const ProductKernels *kernels, const OperandFormat *format, const DynamicGrid *grid,
                      const float *values, int64_t count, void *to);

// The rows of a matrix, each to be quantised on a grid of its own.
typedef struct {
    int64_t rows, length;
    const float *from;
    int64_t from_pitch; // in floats
    char *to;
    int64_t to_pitch; // in bytes
    bool asymmetric;
    float *scales; // these two get each row's grid
    int32_t *zero_points;
} DynamicRows;

void quantise_rows(const ProductKernels *kernels, const OperandFormat *format, const DynamicRows *matrix);
