// A 3-D convolution is a 2-D one, once the slices that each window spans are laid side by side as channels.
#include "passes/rewrite.h"

#include "base/maths.h"

// x with zero slices before and after it, as many as the windows reach.
static Tensor *pad_slices(Rewriter *rewriter, Node *conv, int32_t slices) {
    Tensor *x = conv->inputs[0];
    Shape shape = x->shape;
    if (slices == shape.dim[1]) return x;
    shape.dim[1] = slices;
    Node draft = draft_node(conv, OP_PAD, &x, 1);
    draft.pad = (Padding){.mode = PAD_CONSTANT, .before = {0, conv->window.z.pad}};
    return add_result(rewriter, conv, draft, &shape);
}

// From NDHWC to one image for each output slice, whose channels are [tap, C].
static Tensor *stack_slices(Rewriter *rewriter, Node *conv, Tensor *x, const Shape *images) {
    const WindowAxis *z = &conv->window.z;
    const int64_t channels = x->shape.dim[4], slice = shape_span(&x->shape, 2, 5);
    Node draft = draft_node(conv, OP_COPY, &x, 1);
    draft.copy = (StridedCopy){
        .rank = 5,
        .extent = {x->shape.dim[0], conv->outputs[0]->shape.dim[1], slice / channels, z->size, channels},
        .stride = {x->shape.dim[1] * slice, z->stride * slice, channels, z->dilation * slice, 1}};
    return add_result(rewriter, conv, draft, images);
}

// From DHWIO to OHW[DI].
static Tensor *stack_taps(Rewriter *rewriter, Node *conv) {
    Tensor *weights = conv->inputs[1];
    const int32_t *dim = weights->shape.dim;
    const int64_t taps = (int64_t)dim[1] * dim[2], tap = shape_span(&weights->shape, 3, 5);
    Node draft = draft_node(conv, OP_COPY, &weights, 1);
    draft.copy = (StridedCopy){
        .rank = 4, .extent = {dim[4], taps, dim[0], dim[3]}, .stride = {1, tap, taps * tap, dim[4]}};
    return add_result(rewriter, conv, draft, &(Shape){4, {dim[4], dim[1], dim[2], dim[0] * dim[3]}});
}

void flatten_volume(Rewriter *rewriter, Node *node) {
    if (node->op != OP_CONV_3D || node_reads_variable(node)) return;
    const WindowAxis *z = &node->window.z;
    const int32_t *in = node->inputs[0]->shape.dim, *out = node->outputs[0]->shape.dim;
    const int64_t reach = (int64_t)(out[1] - 1) * z->stride + (int64_t)(z->size - 1) * z->dilation + 1;
    const int64_t slices = MAX(reach, (int64_t)z->pad + in[1]), stacked = (int64_t)out[1] * z->size;
    if (slices > 4L * in[1] + 64) return; // mostly padding
    if (MAX(slices, stacked) > INT32_MAX / (tensor_count(node->inputs[0]) / in[1])) return;

    Tensor *inputs[] = {node->inputs[0], node->inputs[1], node_input(node, 2)};
    Node draft = *node;
    draft.op = OP_CONV;
    draft.inputs = inputs;
    draft.window.z = (WindowAxis){.size = 1, .stride = 1, .dilation = 1};
    const Shape images = {4, {in[0] * out[1], in[2], in[3], z->size * in[4]}};
    Tensor *padded = pad_slices(rewriter, node, (int32_t)slices);
    inputs[0] = padded ? stack_slices(rewriter, node, padded, &images) : NULL;
    inputs[1] = stack_taps(rewriter, node);
    if (!inputs[0] || !inputs[1]) return;

    // The copies pay only if they win a better backend. Otherwise nothing reads them, and they are dropped.
    if (rewriter->rank(rewriter->context, &draft) < rewriter->rank(rewriter->context, node))
        rewrite_reshaped(rewriter, node, draft, &(Shape){4, {images.dim[0], out[2], out[3], out[4]}});
}
