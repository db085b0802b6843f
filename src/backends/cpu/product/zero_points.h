// A dot product of bytes cannot take the zero points off its operands, so they come off the whole sum. With c
// the centre of the input x, and each weight w packed as the byte b = w - e, where e is the filter's excess:
//
//     sum((x - c) w)  =  sum(x b)  +  e sum(x)  -  c sum(w)
//
// The last term joins each column's bias. The one before is a bias for each row; int8 weights have none.
#pragma once

#include "backends/cpu/product/linear.h"

// NULL unless the panel's packed weights end with them.
static inline const int32_t *column_sums(const Linear *linear, const Panel *panel, const char *weights) {
    if (linear->packing < PACK_DOT) return NULL;
    return (const int32_t *)(weights + panel->bytes) - round_up(panel->columns, linear->kernels->lanes);
}

// Adds the last term to one panel's bias.
void centre_bias(const Linear *linear, const Panel *panel, const char *weights, const uint32_t *bias,
                 uint32_t *to);
// Does that once for all runs, if the packed weights and the bias are constant.
void centre_constant_bias(Linear *linear);

typedef struct {
    int64_t at; // in the thread's scratch
    const int32_t *rows;
} RowSums;

// These three do nothing unless the layer has an excess. The last sets the operand's row_bias.
bool pack_excess(Planner *planner, Linear *linear);
bool reserve_row_sums(Planner *planner, const Linear *linear, int64_t rows, RowSums *sums, size_t *scratch);
void sum_rows(const Linear *linear, Operand *operand, const RowSums *sums, char *scratch);
