// An average pool whose one window covers the whole image is a mean, whose kernel suits long windows.
#include "passes/rewrite.h"

static bool covers(const WindowAxis *axis, int32_t size) {
    return axis->dilation == 1 && axis->size - axis->pad >= size;
}

void pool_to_reduce(Rewriter *rewriter, Node *node) {
    if (node->op != OP_POOL || node->reduction != REDUCE_MEAN || node_clamps(node)) return;
    const Shape *in = &node->inputs[0]->shape, *out = &node->outputs[0]->shape;
    if (in->rank != 4 || out->dim[1] != 1 || out->dim[2] != 1) return;
    if (!covers(&node->window.y, in->dim[1]) || !covers(&node->window.x, in->dim[2])) return;
    Node draft = draft_node(node, OP_REDUCE, node->inputs, 1);
    draft.name = "GLOBAL_AVERAGE_POOL";
    draft.reduction = REDUCE_MEAN;
    draft.axes = 1U << 1 | 1U << 2;
    rewrite(rewriter, node, draft);
}
