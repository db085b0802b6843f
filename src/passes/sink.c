// A view between a product and an elementwise node would keep them from running as one step, so it moves
// below the elementwise node: f(view(y), other) becomes view(f(y, view(other))).
// So does a view that cuts the channels into groups, whose short rows would slow the node down.
#include "passes/rewrite.h"
#include "passes/strides.h"

static bool takes_epilogue(const Node *node) {
    return node->op == OP_CONV || node->op == OP_DEPTHWISE || node->op == OP_TRANSPOSE_CONV ||
           node->op == OP_FULLY_CONNECTED || node->op == OP_MATMUL || node->op == OP_GROUP_NORM ||
           node->op == OP_ELEMENTWISE;
}

// The shape under which the operand meets the same elements of `result` as it met of `output`.
static bool operand_shape(const Tensor *operand, const Tensor *output, const Tensor *result, Shape *shape) {
    const int32_t columns = tensor_columns(result);
    if (operand->quant.channels > 1) return false;
    if (tensor_count(operand) == tensor_count(result))
        *shape = result->shape;
    else if (tensor_count(operand) == 1)
        *shape = (Shape){0};
    else if (tensor_rows(operand) == 1 && tensor_columns(output) == columns)
        *shape = (Shape){1, {columns}};
    else
        return false;
    return true;
}

static bool sink_input(Rewriter *rewriter, Node *node, int index) {
    const Tensor *output = node->outputs[0];
    Tensor *result = behind_views(node->inputs[index]);
    if (result == node->inputs[index] || !tensor_is_private(result) || !takes_epilogue(result->writer))
        return false;
    if (tensor_count(result) != tensor_count(output) || output->quant.channels > 1) return false;

    Shape shapes[3];
    for (int i = 0; i < node->input_count; i++)
        if (!operand_shape(node->inputs[i], output, result, &shapes[i])) return false;
    Tensor *inputs[3];
    for (int i = 0; i < node->input_count; i++) {
        inputs[i] = i == index ? result : add_view(rewriter, node, node->inputs[i], 0, &shapes[i]);
        if (!inputs[i]) return false;
    }
    Node draft = *node;
    draft.inputs = inputs;
    return rewrite_reshaped(rewriter, node, draft, &result->shape);
}

// The operand with its last two dimensions as one, written out if it is broadcast along only one of them.
static Tensor *ungroup(Rewriter *rewriter, Node *node, Tensor *operand) {
    const Shape *output = &node->outputs[0]->shape;
    Shape shape = shape_with_rank(&operand->shape, output->rank);
    const int last = --shape.rank;
    const int64_t groups = shape.dim[last - 1], members = shape.dim[last], given = groups * members;
    shape.dim[last - 1] = given == 1 ? 1 : output->dim[last - 1] * output->dim[last];
    if (shape.dim[last - 1] == given) return add_view(rewriter, node, operand, 0, &shape);
    Node spread = draft_node(node, OP_COPY, &operand, 1);
    spread.name = "BROADCAST_TO";
    spread.copy =
        (StridedCopy){.rank = 3,
                      .extent = {tensor_count(operand) / given, output->dim[last - 1], output->dim[last]},
                      .stride = {given, groups > 1, members > 1}};
    return add_result(rewriter, node, spread, &shape);
}

static bool sink_grouping(Rewriter *rewriter, Node *node, int index) {
    const Tensor *output = node->outputs[0], *source = behind_shared_views(node->inputs[index]);
    const int32_t columns = tensor_columns(source);
    Shape shape = output->shape;
    const int first = shape.rank - 2;
    if (first < 1 || tensor_count(source) != tensor_count(output) || output->quant.channels > 1 ||
        shape.dim[first] == 1 || tensor_columns(output) >= SHORT_ROW ||
        shape_span(&shape, first, shape.rank) != columns)
        return false;
    for (int i = 0; i < node->input_count; i++) { // what is written out must be small
        const Tensor *operand = node->inputs[i];
        const Shape lead = shape_with_rank(&operand->shape, shape.rank);
        const bool small = shape_span(&lead, 0, first) <= tensor_rows(source) / 8;
        if (operand->quant.channels > 1 || (!small && tensor_count(operand) != tensor_count(output)))
            return false;
    }
    Tensor *inputs[3];
    for (int i = 0; i < node->input_count; i++)
        if (!(inputs[i] = ungroup(rewriter, node, node->inputs[i]))) return false;
    Node draft = *node;
    draft.inputs = inputs;
    shape.rank--;
    shape.dim[first] = columns;
    return rewrite_reshaped(rewriter, node, draft, &shape);
}

void sink_view(Rewriter *rewriter, Node *node) {
    for (int i = 0; node->op == OP_ELEMENTWISE && i < node->input_count; i++)
        if (sink_input(rewriter, node, i) || sink_grouping(rewriter, node, i)) return;
}
