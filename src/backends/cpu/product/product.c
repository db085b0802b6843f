// Chooses the algorithm for convolutions and fully connected layers.
#include "backends/cpu/product/product.h"

bool product_supports(const Node *node, Error *reason) {
    if (node_arithmetic(node) == MATH_NONE)
        return FAIL(reason, "no vector kernel for %s by %s", type_name(node->inputs[0]->type),
                    type_name(node->inputs[1]->type));
    return true;
}

bool product_is_empty(const Node *node) {
    return !tensor_count(node->inputs[0]) || !tensor_count(node->inputs[1]);
}

bool product_joins_elementwise(const Planner *planner, const Step *step, const Node *next) {
    (void)planner;
    const Node *node = step->nodes[0];
    // A chain's columns must be the product's.
    if (node->op == OP_FULLY_CONNECTED && tensor_columns(node->outputs[0]) != node->inputs[1]->shape.dim[0])
        return false;
    return !product_is_empty(node) && next->op == OP_ELEMENTWISE && chain_accepts(step_output(step), next);
}

static bool conv_joins(const Planner *planner, const Step *step, const Node *next) {
    return product_joins_elementwise(planner, step, next) ||
           (!product_is_empty(step->nodes[0]) && block_joins(planner, step, next));
}

bool product_takes_pitch(const Step *step, const Tensor *tensor) {
    const Node *first = step->nodes[0];
    for (int i = 0; i < step->node_count; i++) {
        const Node *node = step->nodes[i];
        if (node->op != OP_ELEMENTWISE && (tensor == node->inputs[1] || tensor == node_input(node, 2)))
            return false;
    }
    if (product_is_empty(first)) return false;
    if (tensor != first->inputs[0]) return true;
    return node_arithmetic(first) != MATH_DYNAMIC &&
           (first->op != OP_FULLY_CONNECTED || tensor_columns(tensor) == tensor_columns(first->inputs[1]));
}

static bool conv_build(Planner *planner, Step *step) {
    if (product_is_empty(step->nodes[0])) return CPU_REF.build(planner, step);
    for (int i = 0; i < step->node_count; i++)
        if (block_takes_depthwise(step->nodes[i])) return block_build(planner, step);
    const int tile = winograd_tile(planner, step->nodes[0]);
    return tile ? winograd_build(planner, step, tile) : direct_build(planner, step);
}

const CpuOp CPU_CONV = {product_supports, conv_joins, product_takes_pitch, conv_build};
