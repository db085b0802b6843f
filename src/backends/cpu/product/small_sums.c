// Finds the panels whose sums are small for every input: see kernels/small_sums.h.
#include "backends/cpu/product/linear.h"

#include <stdlib.h>

// Beyond it a layer spends too little time in its epilogue to repay reading its weights.
enum { MOST_DEPTH_TO_READ = 256 };

// A sum is the corrected bias, plus products of a signed byte and a weight.
static bool is_small_with(const PostOps *post, int column, double magnitude) {
    const double most = magnitude * -INT8_MIN + fabs((double)((const int32_t *)post->bias)[column]);
    return most < SMALL_SUM && most * fabsf(post->epilogue.multipliers[column]) < SMALL_LEVEL;
}

// The weights' type is often enough to tell.
static bool is_small(const Linear *linear, const Panel *panel) {
    const Filter *filter = &linear->filter;
    const double depth = (double)filter->segments * filter->length;
    const bool may_read = filter->tensor->constant && depth <= MOST_DEPTH_TO_READ;
    for (int c = panel->column; c < panel->column + panel->columns; c++)
        if (!is_small_with(&linear->post, c, depth * (-INT8_MIN + abs(filter_offset(filter)))) &&
            !(may_read &&
              is_small_with(&linear->post, c, (double)filter_column_totals(filter, c).magnitudes)))
            return false;
    return true;
}

bool find_small_sums(Planner *planner, Linear *linear) {
    const PostOps *post = &linear->post;
    const Tensor *given = node_input(post->node, 2);
    if (!(linear->kernel->abilities & CAN_USE_SMALL_SUMS) || post->arithmetic != MATH_INT8 ||
        linear->zero_point_to_correct || (given && !given->constant))
        return true;
    uint32_t *bias = PLANNER_NEW(planner, uint32_t, post->columns + MAX_NR);
    float *multipliers = PLANNER_NEW(planner, float, post->columns + MAX_NR);
    if (!bias || !multipliers) return false;
    const float sign = negates_multipliers(&post->epilogue.rounding) ? -1 : 1;
    for (int c = 0; c < post->columns; c++) multipliers[c] = sign * post->epilogue.multipliers[c];
    linear->small_multipliers = multipliers;
    for (int c = 0; c < post->columns; c++) bias[c] = ((const uint32_t *)post->bias)[c] + MAGIC_BITS;
    for (Panel *panel = linear->panels; panel < linear->panels + linear->panel_count; panel++)
        if (is_small(linear, panel)) panel->small_bias = bias + panel->column;
    return true;
}
