// Finds the panels whose sums are small for every input: see kernels/small_sums.h.
#include "backends/cpu/product/linear.h"

#include <stdlib.h>

// A sum is the corrected bias, plus products of a signed byte and a weight.
static bool is_small(const Linear *linear, const Panel *panel) {
    const Filter *filter = &linear->filter;
    const double products =
        (double)filter->segments * filter->length * -INT8_MIN * (-INT8_MIN + abs(filter_offset(filter)));
    for (int c = panel->column; c < panel->column + panel->columns; c++) {
        const double most = products + fabs((double)((const int32_t *)linear->post.bias)[c]);
        if (most >= SMALL_SUM || most * fabsf(linear->post.epilogue.multipliers[c]) >= SMALL_LEVEL)
            return false;
    }
    return true;
}

bool find_small_sums(Planner *planner, Linear *linear) {
    const PostOps *post = &linear->post;
    const Tensor *given = node_input(post->node, 2);
    if (!(linear->kernel->abilities & CAN_USE_SMALL_SUMS) || post->arithmetic != MATH_INT8 ||
        linear->zero_point_to_correct || (given && !given->constant) ||
        !suits_small_sums(&post->epilogue.rounding))
        return true;
    uint32_t *bias = PLANNER_NEW(planner, uint32_t, post->columns + MAX_NR);
    if (!bias) return false;
    for (int c = 0; c < post->columns; c++) bias[c] = ((const uint32_t *)post->bias)[c] + MAGIC_BITS;
    for (Panel *panel = linear->panels; panel < linear->panels + linear->panel_count; panel++)
        if (is_small(linear, panel)) panel->small_bias = bias + panel->column;
    return true;
}
