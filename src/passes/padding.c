// A window can start before its image and end after it, so zero padding of height and width needs no node.
// Nor does cropping the bottom and right of a convolution's result: it just has fewer windows.
#include "graph/constant.h"
#include "passes/rewrite.h"
#include "passes/strides.h"

static bool is_convolution(const Node *node) {
    return node->op == OP_CONV || node->op == OP_DEPTHWISE;
}

static bool pads_with_zero(const Node *pad) {
    const Tensor *value = node_input(pad, 1);
    if (!value) return true;
    float real = 0;
    if (value->type == TYPE_F32) return read_scalar(value, &real) && real == 0;
    int32_t stored = 0;
    if (!value->constant || !tensor_is_quantised(value)) return false;
    constant_read_integers(value, 0, 1, &stored);
    return stored == pad->outputs[0]->quant.zero_point;
}

static bool same_batch_and_channels(const Tensor *a, const Tensor *b) {
    return a->shape.rank == 4 && b->shape.rank == 4 && a->shape.dim[0] == b->shape.dim[0] &&
           a->shape.dim[3] == b->shape.dim[3] && same_encoding(a, b);
}

static bool is_never_negative(const Tensor *tensor) {
    return tensor->writer && tensor->writer->low >= 0;
}

// Whether the first and the last window hold some of the image.
static bool always_meets_image(const WindowAxis *axis, int32_t size, int32_t windows) {
    return axis->dilation == 1 && axis->pad < axis->size &&
           (int64_t)(windows - 1) * axis->stride - axis->pad < size;
}

// A pool leaves its padding out. That makes no difference to a maximum over values that are at least zero.
static bool maximum_ignores_zeros(const Node *pool) {
    const Tensor *image = pool->inputs[0];
    const int32_t *out = pool->outputs[0]->shape.dim;
    return pool->reduction == REDUCE_MAX && is_never_negative(image) &&
           always_meets_image(&pool->window.y, image->shape.dim[1], out[1]) &&
           always_meets_image(&pool->window.x, image->shape.dim[2], out[2]);
}

static void absorb_pad(Rewriter *rewriter, Node *node) {
    const Node *pad = written_by(node->inputs[0], OP_PAD);
    if (!pad || pad->pad.mode != PAD_CONSTANT || tensor_count(pad->inputs[0]) == 0 ||
        !same_batch_and_channels(pad->inputs[0], pad->outputs[0]) || !pads_with_zero(pad))
        return;
    Tensor *inputs[] = {pad->inputs[0], node_input(node, 1), node_input(node, 2)};
    Node draft = *node;
    draft.inputs = inputs;
    if (__builtin_add_overflow(node->window.y.pad, pad->pad.before[1], &draft.window.y.pad) ||
        __builtin_add_overflow(node->window.x.pad, pad->pad.before[2], &draft.window.x.pad))
        return;
    if (is_convolution(node) || maximum_ignores_zeros(&draft)) rewrite(rewriter, node, draft);
}

static void absorb_crop(Rewriter *rewriter, Node *node) {
    const Tensor *whole = node->inputs[0], *part = node->outputs[0];
    if (!tensor_is_private(whole) || !is_convolution(whole->writer) || !same_batch_and_channels(whole, part))
        return;
    StridedCopy crop = dense_box(&whole->shape);
    for (int d = 1; d <= 2; d++) {
        if (part->shape.dim[d] > whole->shape.dim[d]) return;
        crop.extent[d] = part->shape.dim[d];
    }
    if (copies_match(&node->copy, &crop)) rewrite(rewriter, node, *whole->writer);
}

void fold_padding(Rewriter *rewriter, Node *node) {
    if (node->op == OP_COPY) absorb_crop(rewriter, node);
    if (is_convolution(node) || node->op == OP_POOL) absorb_pad(rewriter, node);
}
