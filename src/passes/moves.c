// Nodes that only move elements: those that move nothing become views, and chains become one node.
#include "passes/rewrite.h"
#include "passes/strides.h"

static bool changes_nothing(const Node *node) {
    const Tensor *input = node_input(node, 0), *output = node->outputs[0];
    if (!input || tensor_count(input) != tensor_count(output) || node_clamps(node)) return false;
    const StridedCopy whole = dense_box(&input->shape);
    switch (node->op) {
    case OP_COPY: return copies_match(&node->copy, &whole);
    case OP_CONCAT:
    case OP_PAD: return same_encoding(input, output);
    case OP_ELEMENTWISE:
        return (node->function == FN_CAST || node->function == FN_CONVERT) && same_encoding(input, output);
    case OP_RESIZE: // with both flags, nearest neighbour shifts the image
        return shape_equal(&input->shape, &output->shape) &&
               !(node->resize.align_corners && node->resize.half_pixel_centres);
    default: return false;
    }
}

static void rewrite_as_copy(Rewriter *rewriter, Node *node, const Node *named, Tensor *input,
                            StridedCopy copy) {
    Node draft = draft_node(named, OP_COPY, &input, 1);
    draft.copy = copy;
    rewrite(rewriter, node, draft);
}

static void broadcast_single_pixel(Rewriter *rewriter, Node *node) {
    const int32_t *in = node->inputs[0]->shape.dim, *out = node->outputs[0]->shape.dim;
    if (in[1] != 1 || in[2] != 1) return; // NOLINT(clang-analyzer-core.NullDereference): it has an input
    const StridedCopy copy = {3, 0, {in[0], (int64_t)out[1] * out[2], in[3]}, {in[3], 0, 1}};
    rewrite_as_copy(rewriter, node, node, node->inputs[0], copy);
}

// As when a mask is repeated for a group of heads. A copy can be merged with its duplicates and neighbours.
static void concatenation_to_tile(Rewriter *rewriter, Node *node) {
    Tensor *input = node->inputs[0];
    const Tensor *output = node->outputs[0];
    for (int i = 1; i < node->input_count; i++)
        if (node->inputs[i] != input) return;
    if (!same_encoding(input, output) || node_clamps(node)) return;
    const int64_t run = shape_span(&output->shape, node->axis, output->shape.rank) / node->input_count;
    const StridedCopy copy = {3, 0, {tensor_count(input) / run, node->input_count, run}, {run, 0, 1}};
    rewrite_as_copy(rewriter, node, node, input, copy);
}

static void merge_with_writer(Rewriter *rewriter, Node *node) {
    const Node *view = written_by(node->inputs[0], OP_VIEW);
    if (view && node->op == OP_VIEW) rewrite_as_view(rewriter, node, view->inputs[0]);
    if (view && node->op == OP_COPY) rewrite_as_copy(rewriter, node, node, view->inputs[0], node->copy);

    const Node *inner = written_by(node->inputs[0], OP_COPY);
    if (!inner) return;
    StridedCopy copy = node->op == OP_VIEW ? inner->copy : node->copy;
    if (node->op == OP_COPY && !trace_back_freely(&copy, &inner->copy)) return;
    // A copy that others need too is worth looking past only if this one undoes it.
    const StridedCopy whole = dense_box(&inner->inputs[0]->shape);
    if (tensor_is_private(node->inputs[0]) || copies_match(&copy, &whole))
        rewrite_as_copy(rewriter, node, inner, inner->inputs[0], copy);
}

void simplify_moves(Rewriter *rewriter, Node *node) {
    if (changes_nothing(node)) rewrite_as_view(rewriter, node, node->inputs[0]);
    if (node->op == OP_CONCAT) concatenation_to_tile(rewriter, node);
    if (node->op == OP_RESIZE) broadcast_single_pixel(rewriter, node);
    if (node->op != OP_VIEW && node->op != OP_COPY) return;
    merge_with_writer(rewriter, node);
    if (changes_nothing(node)) rewrite_as_view(rewriter, node, node->inputs[0]); // two transposes may cancel
}
