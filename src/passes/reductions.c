// Reductions in the form that their kernels run best.
#include "passes/rewrite.h"
#include "passes/strides.h"

static bool covers(const WindowAxis *axis, int32_t size) {
    return axis->dilation == 1 && axis->size - axis->pad >= size;
}

// An average pool whose one window covers the whole image is a mean, whose kernel suits long windows.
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

// A group norm reduces all pixels and a few adjacent channels. Taking the pixels first fills whole vectors.
void split_reduction(Rewriter *rewriter, Node *node) {
    if (node->op != OP_REDUCE || !is_float(node)) return;
    const Shape *in = &node->inputs[0]->shape;
    int inner = in->rank;
    while (inner > 0 && (in->dim[inner - 1] == 1 || node->axes >> (inner - 1) & 1)) inner--;
    const int64_t run = shape_span(in, inner, in->rank);
    Node first = *node, second = *node;
    first.axes &= (1U << inner) - 1;
    const Shape shape = reduced_shape(in, first.axes);
    if (run == 1 || run >= SHORT_ROW || shape_count(&shape) > shape_count(in) / SHORT_ROW) return;
    Tensor *partial = add_result(rewriter, node, first, &shape);
    second.inputs = &partial;
    if (partial) rewrite(rewriter, node, second);
}
