// A convolution with a group for each channel, which is how Keras writes ConvNeXt's, is a depthwise one.
#include "passes/rewrite.h"
#include "passes/strides.h"

void groups_to_depthwise(Rewriter *rewriter, Node *node) {
    if (node->op != OP_CONV) return;
    Tensor *weights = node->inputs[1];
    const int32_t *dim = weights->shape.dim, channels = tensor_columns(node->inputs[0]);
    if (!weights->constant || channels == 1 || dim[0] != channels || dim[3] != 1) return;

    Node transpose = draft_node(node, OP_COPY, &weights, 1);
    transpose.copy = transposition(1, channels, (int64_t)dim[1] * dim[2]);
    Tensor *transposed = add_result(rewriter, node, transpose, &(Shape){4, {1, dim[1], dim[2], channels}});
    if (!transposed) return;
    transposed->quant.axis = 3;
    Node draft = *node;
    draft.name = "DEPTHWISE_CONV_2D";
    draft.op = OP_DEPTHWISE;
    draft.inputs = (Tensor *[]){node->inputs[0], transposed, node_input(node, 2)};
    rewrite(rewriter, node, draft);
}
