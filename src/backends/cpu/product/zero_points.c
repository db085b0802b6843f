#include "backends/cpu/product/zero_points.h"

#include "backends/cpu/product/schedule.h"

#include <string.h>

void correct_bias(const Linear *linear, const Panel *panel, const char *weights, const uint32_t *bias,
                  uint32_t *to) {
    const int32_t *sums = column_sums(linear->kernel, weights, panel->bytes, panel->columns);
    for (int c = 0; c < panel->columns; c++)
        to[c] = bias[c] - (uint32_t)sums[c] * (uint32_t)linear->zero_point_to_correct;
}

void correct_constant_bias(Linear *linear) {
    const Tensor *given = node_input(linear->post.node, 2);
    if (!linear->zero_point_to_correct || !linear->filter.tensor->constant || (given && !given->constant))
        return;
    for (const Panel *panel = linear->panels; panel < linear->panels + linear->panel_count; panel++) {
        uint32_t *bias = (uint32_t *)linear->post.bias + panel->column;
        correct_bias(linear, panel, linear->packed + panel->offset, bias, bias);
    }
    linear->zero_point_to_correct = 0;
}

bool pack_offsets(Planner *planner, Linear *linear) {
    const Filter *filter = &linear->filter;
    const int32_t offset = filter_offset(filter);
    if (linear->kernel->kind != PRODUCT_GEMM || linear->operand.format != FORMAT_BYTES || !offset)
        return true;
    const int64_t lanes = linear->kernel->lanes, group = linear->kernel->kr, bytes = linear->length * lanes;
    int8_t *panel = planner_alloc(planner, filter->segments, (size_t)bytes);
    if (!panel) return false;
    memset(panel, offset, (size_t)(filter->segments * bytes));
    for (int64_t segment = 0; segment < filter->segments; segment++)
        for (int64_t k = filter->length; k < linear->length; k++)
            for (int64_t lane = 0; lane < lanes; lane++)
                panel[segment * bytes + (k / group * lanes + lane) * group + k % group] = 0;
    linear->offsets = panel;
    return true;
}

bool reserve_row_sums(Planner *planner, const Linear *linear, int64_t rows, RowSums *sums, size_t *scratch) {
    if (!linear->offsets) return true;
    *sums = (RowSums){reserve(scratch, rows * (int64_t)sizeof(int32_t)),
                      row_offsets(planner, rows, sizeof(int32_t))};
    return sums->rows != NULL;
}

// The micro-kernel sums the rows, as their product with the panel of offsets.
// All lanes of a row's vector are the same, and the next row writes over all but the first.
void sum_rows(const Linear *linear, Operand *operand, const RowSums *sums, char *scratch) {
    if (!linear->offsets) return;
    linear->kernel->run(&(Gemm){.rows = operand->count,
                                .columns = linear->kernel->lanes,
                                .segments = linear->filter.segments,
                                .length = linear->length,
                                .a = operand->data,
                                .a_rows = operand->rows,
                                .a_segments = operand->segments,
                                .weights = linear->offsets,
                                .bias = PANEL_OF_ZEROS,
                                .c = scratch + sums->at,
                                .c_rows = sums->rows});
    operand->row_bias = (const int32_t *)(scratch + sums->at);
}
