#include "backends/cpu/product/zero_points.h"

#include "backends/cpu/product/schedule.h"

#include <string.h>

void centre_bias(const Linear *linear, const Panel *panel, const char *weights, const uint32_t *bias,
                 uint32_t *to) {
    const int32_t *sums = column_sums(linear, panel, weights);
    for (int c = 0; c < panel->columns; c++)
        to[c] = bias[c] - (uint32_t)sums[c] * (uint32_t)linear->bias_centre;
}

void centre_constant_bias(Linear *linear) {
    const Tensor *given = node_input(linear->epilogue.node, 2);
    if (!linear->bias_centre || !linear->filter.tensor->constant || (given && !given->constant)) return;
    for (const Panel *panel = linear->panels; panel < linear->panels + linear->panel_count; panel++) {
        uint32_t *bias = (uint32_t *)linear->epilogue.bias + panel->column;
        centre_bias(linear, panel, linear->packed + panel->offset, bias, bias);
    }
    linear->bias_centre = 0;
}

bool pack_excess(Planner *planner, Linear *linear) {
    const Filter *filter = &linear->filter;
    const int32_t excess = filter_excess(filter);
    if (linear->packing != PACK_DOT || !excess) return true;
    const int64_t lanes = linear->kernels->lanes, group = linear->kernels->dot_group,
                  bytes = linear->length * lanes;
    int8_t *panel = planner_alloc(planner, filter->segments, (size_t)bytes);
    if (!panel) return false;
    memset(panel, excess, (size_t)(filter->segments * bytes));
    for (int64_t segment = 0; segment < filter->segments; segment++)
        for (int64_t k = filter->length; k < linear->length; k++)
            for (int64_t lane = 0; lane < lanes; lane++)
                panel[segment * bytes + (k / group * lanes + lane) * group + k % group] = 0;
    linear->excess = panel;
    return true;
}

bool reserve_row_sums(Planner *planner, const Linear *linear, int64_t rows, RowSums *sums, size_t *scratch) {
    if (!linear->excess) return true;
    *sums = (RowSums){reserve(scratch, rows * (int64_t)sizeof(int32_t)),
                      row_offsets(planner, rows, sizeof(int32_t))};
    return sums->rows != NULL;
}

// All lanes of a row's vector are the same, and the next row writes over all but the first.
void sum_rows(const Linear *linear, Operand *operand, const RowSums *sums, char *scratch) {
    if (!linear->excess) return;
    linear->kernel(&(Gemm){.rows = operand->count,
                           .columns = linear->kernels->lanes,
                           .segments = linear->filter.segments,
                           .length = linear->length,
                           .a = operand->data,
                           .a_rows = operand->rows,
                           .a_segments = operand->segments,
                           .weights = linear->excess,
                           .bias = PANEL_OF_ZEROS,
                           .c = scratch + sums->at,
                           .c_rows = sums->rows});
    operand->row_bias = (const int32_t *)(scratch + sums->at);
}
