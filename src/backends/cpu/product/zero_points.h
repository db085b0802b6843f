// Zero-point correction. A dot product of bytes cannot take the zero points off its operands, so they come
// off the whole sum. Let z be the zero point of the input x. Let w be a weight less its own zero point, which
// is packed as the byte b = w - f, where f is the filter's offset. Then
//
//     sum((x - z) w)  =  sum(x b)  +  f sum(x)  -  z sum(w)
//                        the GEMM     each row     each column
//
// The last term joins each column's bias. The one before is a bias for each row; int8 weights have none.
#pragma once

#include "backends/cpu/product/linear.h"

// Adds the last term to one panel's bias.
void correct_bias(const Linear *linear, const Panel *panel, const char *weights, const uint32_t *bias,
                  uint32_t *to);
// Does that once for all runs, if the packed weights and the bias are constant.
void correct_constant_bias(Linear *linear);

typedef struct {
    int64_t at; // in the thread's scratch
    const int32_t *rows;
} RowSums;

// These three do nothing unless the layer has an offset. The last sets the operand's row_bias.
bool pack_offsets(Planner *planner, Linear *linear);
bool reserve_row_sums(Planner *planner, const Linear *linear, int64_t rows, RowSums *sums, size_t *scratch);
void sum_rows(const Linear *linear, Operand *operand, const RowSums *sums, char *scratch);
