// A float RELU, or any other clamp, becomes the activation of the node before it. A quantised one stays,
// since it rounds a second time.
#include "base/maths.h"
#include "passes/rewrite.h"

static bool has_activation(const Node *node) {
    switch (node->op) {
    case OP_CONV:
    case OP_DEPTHWISE:
    case OP_TRANSPOSE_CONV:
    case OP_FULLY_CONNECTED:
    case OP_POOL: return true;
    case OP_ELEMENTWISE:
        return node->function == FN_ADD || node->function == FN_SUB || node->function == FN_MUL ||
               node->function == FN_DIV || node->function == FN_CLAMP;
    default: return false;
    }
}

void merge_clamp(Rewriter *rewriter, Node *node) {
    if (node->op != OP_ELEMENTWISE || node->function != FN_CLAMP || !is_float(node)) return;
    const Tensor *input = node->inputs[0];
    if (!tensor_is_private(input) || !has_activation(input->writer)) return;
    Node draft = *input->writer;
    draft.low = CLAMP(draft.low, node->low, node->high);
    draft.high = CLAMP(draft.high, node->low, node->high);
    rewrite(rewriter, node, draft);
}
