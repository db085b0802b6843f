// A window can start before its image and end after it, so zero padding of height and width needs no node.
// Nor does cropping the bottom and right of a convolution's result: it just has fewer windows.
#include "graph/constant.h"
#include "passes/rewrite.h"
#include "passes/strides.h"

#include <math.h>

static bool is_convolution(const Node *node) {
    return node->op == OP_CONV || node->op == OP_DEPTHWISE;
}

// What the node pads with, less any zero point; minus infinity if nothing is lower, and NaN if it is not
// known.
static float padding_value(const Node *pad) {
    const Tensor *value = node_input(pad, 1);
    if (!value) return 0;
    float real = 0;
    if (read_scalar(value, &real)) return real;
    if (!value->constant || !tensor_is_quantised(value)) return NAN;
    int32_t stored = 0;
    constant_read_integers(value, 0, 1, &stored);
    if (stored == pad->outputs[0]->quant.zero_point) return 0;
    return value->type == TYPE_I8 && stored == INT8_MIN ? -INFINITY : NAN;
}

static bool same_batch_and_channels(const Shape *a, const Shape *b) {
    return a->rank == 4 && b->rank == 4 && a->dim[0] == b->dim[0] && a->dim[3] == b->dim[3];
}

static float lower_bound(Tensor *tensor) {
    const Node *writer = behind_shared_views(tensor)->writer;
    return writer && writer->low >= 0 ? 0 : -INFINITY;
}

// Whether the first and the last window hold some of the image.
static bool always_meets_image(const WindowAxis *axis, int32_t size, int32_t windows) {
    return axis->dilation == 1 && axis->pad < axis->size &&
           (int64_t)(windows - 1) * axis->stride - axis->pad < size;
}

// A pool leaves its padding out. That makes no difference to a maximum over values that are no lower.
static bool maximum_ignores(float value, const Node *pool, const Shape *image) {
    const int32_t *out = pool->outputs[0]->shape.dim;
    return pool->reduction == REDUCE_MAX && value <= lower_bound(pool->inputs[0]) &&
           always_meets_image(&pool->window.y, image->dim[1], out[1]) &&
           always_meets_image(&pool->window.x, image->dim[2], out[2]);
}

// The same padding of the same elements, for an output that has gained or lost dimensions of 1, as that of a
// 1-D convolution has. `image` comes in as that output's shape, and leaves as the input's.
static bool pad_as_image(const Node *pad, Shape *image, int32_t *before) {
    const Shape *in = &pad->inputs[0]->shape, *out = &pad->outputs[0]->shape;
    for (int d = 0, from = 0; d < image->rank; d++) {
        if (image->dim[d] == 1) continue;
        while (out->dim[from] == 1) from++;
        if (out->dim[from] != image->dim[d]) return false;
        before[d] = pad->pad.before[from];
        image->dim[d] = in->dim[from++];
    }
    return true;
}

static void absorb_pad(Rewriter *rewriter, Node *node) {
    const Shape *padded = &node->inputs[0]->shape;
    const Node *pad = written_by(behind_shared_views(node->inputs[0]), OP_PAD);
    if (!pad || pad->pad.mode != PAD_CONSTANT || tensor_count(pad->inputs[0]) == 0 ||
        !same_encoding(pad->inputs[0], pad->outputs[0]))
        return;
    Shape image = *padded;
    int32_t before[MAX_RANK] = {0};
    if (!pad_as_image(pad, &image, before) || !same_batch_and_channels(&image, padded)) return;
    Tensor *inputs[] = {pad->inputs[0], node_input(node, 1), node_input(node, 2)};
    Node draft = *node;
    draft.inputs = inputs;
    if (__builtin_add_overflow(node->window.y.pad, before[1], &draft.window.y.pad) ||
        __builtin_add_overflow(node->window.x.pad, before[2], &draft.window.x.pad) ||
        !(is_convolution(node) ? padding_value(pad) == 0
                               : maximum_ignores(padding_value(pad), &draft, &image)))
        return;
    inputs[0] = add_view(rewriter, node, inputs[0], 0, &image);
    if (inputs[0]) rewrite(rewriter, node, draft);
}

static void absorb_crop(Rewriter *rewriter, Node *node) {
    const Tensor *whole = node->inputs[0];
    if (!tensor_is_private(whole) || !is_convolution(whole->writer) ||
        !same_encoding(whole, node->outputs[0]))
        return;
    Shape part = node->outputs[0]->shape;
    if (part.rank == 3) part = (Shape){4, {part.dim[0], 1, part.dim[1], part.dim[2]}};
    if (!same_batch_and_channels(&whole->shape, &part)) return;
    StridedCopy crop = dense_box(&whole->shape);
    for (int d = 1; d <= 2; d++) {
        if (part.dim[d] > whole->shape.dim[d]) return;
        crop.extent[d] = part.dim[d];
    }
    if (copies_match(&node->copy, &crop)) rewrite_reshaped(rewriter, node, *whole->writer, &part);
}

void absorb_padding(Rewriter *rewriter, Node *node) {
    if (node->op == OP_COPY) absorb_crop(rewriter, node);
    if (is_convolution(node) || node->op == OP_POOL) absorb_pad(rewriter, node);
}
