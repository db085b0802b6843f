// Chooses the algorithm for convolutions and fully connected layers.
#include "backends/cpu/product/product.h"

bool product_supports(const Machine *machine, const Node *node, Error *reason) {
    (void)machine;
    if (node_arithmetic(node) == MATH_NONE)
        return FAIL(reason, "no vector kernel for %s by %s", type_name(node->inputs[0]->type),
                    type_name(node->inputs[1]->type));
    return true;
}

static double reach(const WindowAxis *axis) {
    return MAX((double)axis->size * axis->dilation, axis->stride);
}

// Bands hold their padding, so they suit only windows that are not vastly larger than the image.
static bool window_sprawls(const Node *node) {
    if (node->op != OP_CONV && node->op != OP_DEPTHWISE && node->op != OP_TRANSPOSE_CONV) return false;
    const double height = node->inputs[0]->shape.dim[1], width = node->inputs[0]->shape.dim[2];
    return (height + reach(&node->window.y)) * (width + reach(&node->window.x)) >
           16 * height * width + 0x1p18;
}

bool product_is_degenerate(const Node *node) {
    return !tensor_count(node->inputs[0]) || !tensor_count(node->inputs[1]) || window_sprawls(node);
}

bool product_joins_elementwise(const Planner *planner, const Step *step, const Node *next) {
    (void)planner;
    const Node *node = step->nodes[0];
    // A chain's columns must be the product's.
    if (node->op == OP_FULLY_CONNECTED && tensor_columns(node->outputs[0]) != node->inputs[1]->shape.dim[0])
        return false;
    return !product_is_degenerate(node) && next->op == OP_ELEMENTWISE &&
           chain_accepts(step_output(step), next);
}

static bool conv_joins(const Planner *planner, const Step *step, const Node *next) {
    if (is_global_depthwise(step->nodes[0]) || is_global_depthwise(next)) return false;
    return product_joins_elementwise(planner, step, next) ||
           (!product_is_degenerate(step->nodes[0]) && bottleneck_joins(planner, step, next) &&
            !product_is_degenerate(next));
}

bool product_takes_pitch(const Step *step, const Tensor *tensor) {
    const Node *first = step->nodes[0];
    for (int i = 0; i < step->node_count; i++) {
        const Node *node = step->nodes[i];
        if (node->op != OP_ELEMENTWISE && (tensor == node->inputs[1] || tensor == node_input(node, 2)))
            return false;
    }
    if (product_is_degenerate(first)) return false;
    if (tensor != first->inputs[0]) return true;
    return node_arithmetic(first) != MATH_DYNAMIC &&
           (first->op != OP_FULLY_CONNECTED || tensor_columns(tensor) == tensor_columns(first->inputs[1]));
}

static bool is_bottleneck(const Step *step) {
    for (int i = 0; i < step->node_count; i++)
        if (bottleneck_takes_depthwise(step->nodes[i])) return true;
    return false;
}

static bool multiplies_bytes(const ProductKernels *kernels) {
    const Microkernel *rows = kernels->microkernels.rows;
    for (int i = 0; i < kernels->microkernels.count; i++)
        if (rows[i].a_format == FORMAT_BYTES && (rows[i].b & VALUES_8_BIT)) return true;
    return false;
}

// Whether narrow vectors would spare the step enough idle lanes. Wide ones still serve a dot product of
// bytes, and the micro-kernel whose vectors run along k.
static bool suits_narrow_vectors(const Machine *machine, const Step *step) {
    const int lanes = machine->narrow.products.lanes;
    double narrow = 0, wide = 0;
    for (int i = 0; lanes && i < step->node_count; i++) {
        const Node *node = step->nodes[i];
        if (node->op == OP_ELEMENTWISE) continue;
        const int columns = tensor_columns(node->outputs[0]);
        const bool wide_pays = node_arithmetic(node) == MATH_FLOAT
                                   ? columns <= lanes / 2
                                   : multiplies_bytes(&machine->kernels.products);
        if (wide_pays && node->op != OP_DEPTHWISE) return false;
        const double products =
            (double)tensor_rows(node->outputs[0]) * (double)tensor_count(node->inputs[1]) / columns;
        narrow += products * (double)round_up(columns, lanes);
        wide += products * (double)round_up(columns, 2L * lanes);
    }
    return wide > narrow * machine->tuning.vectors.narrow_lanes_ratio;
}

// Winograd's input transform has a lane for each channel, so an image's three fill a narrow vector better.
// That pays where wide vectors take longer.
static bool may_transform_narrowly(const Machine *machine, const Node *node) {
    return machine->tuning.vectors.wide_cycles_factor > 1 && node_arithmetic(node) == MATH_FLOAT &&
           tensor_columns(node->inputs[0]) <= machine->narrow.products.lanes;
}

static bool conv_build(Planner *planner, Step *step) {
    const Node *node = step->nodes[0];
    if (product_is_degenerate(node)) return hand_to_reference(planner, step);
    const Machine *machine = planner_machine(planner);
    if (is_global_depthwise(node)) return global_depthwise_build(planner, &machine->kernels.products, step);
    const ProductKernels *narrow = &machine->narrow.products,
                         *kernels = suits_narrow_vectors(machine, step) ? narrow : &machine->kernels.products;
    if (is_bottleneck(step)) return bottleneck_build(planner, kernels, step);
    Tiling tiling;
    if (may_transform_narrowly(machine, node) && tiling_choose(planner, narrow, node, &tiling))
        return winograd_build(planner, narrow, step, &tiling);
    return tiling_choose(planner, kernels, node, &tiling) ? winograd_build(planner, kernels, step, &tiling)
                                                          : direct_build(planner, kernels, step);
}

const CpuOp CPU_CONV = {product_supports, conv_joins, product_takes_pitch, conv_build};
