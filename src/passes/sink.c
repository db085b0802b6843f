// A view between a product and an elementwise node would keep them from running as one step, so it moves
// below the elementwise node: f(view(y), other) becomes view(f(y, view(other))).
#include "passes/rewrite.h"

static bool takes_epilogue(const Node *node) {
    return node->op == OP_CONV || node->op == OP_DEPTHWISE || node->op == OP_TRANSPOSE_CONV ||
           node->op == OP_FULLY_CONNECTED || node->op == OP_MATMUL || node->op == OP_ELEMENTWISE;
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

void sink_view(Rewriter *rewriter, Node *node) {
    for (int i = 0; node->op == OP_ELEMENTWISE && i < node->input_count; i++)
        if (sink_input(rewriter, node, i)) return;
}
