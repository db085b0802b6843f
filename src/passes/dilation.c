// TensorFlow writes a dilated convolution as SPACE_TO_BATCH, a plain convolution and BATCH_TO_SPACE. This
// turns the three back into one. The padding before and the crop after are left to absorb_padding.
#include "passes/rewrite.h"
#include "passes/strides.h"

enum { LARGEST_BLOCK = 4096 };

// The image that `blocks`, of y by x images for each of its own, was cut from.
static Shape image_shape(const Shape *blocks, int32_t y, int32_t x) {
    const int32_t *dim = blocks->dim;
    return (Shape){4, {dim[0] / (y * x), dim[1] * y, dim[2] * x, dim[3]}};
}

static StridedCopy space_to_batch(const Shape *blocks, int32_t y, int32_t x) {
    const Shape image = image_shape(blocks, y, x);
    const int64_t pixel = image.dim[3], row = image.dim[2] * pixel;
    return (StridedCopy){.rank = 6,
                         .extent = {y, x, image.dim[0], blocks->dim[1], blocks->dim[2], pixel},
                         .stride = {row, pixel, image.dim[1] * row, y * row, x * pixel, 1}};
}

static bool is_plain(const WindowAxis *axis, int32_t in, int32_t out) {
    return axis->stride == 1 && axis->dilation == 1 && axis->pad == 0 && out == in - axis->size + 1;
}

static bool try_block(Rewriter *rewriter, Node *node, const Node *conv, const Node *cut, int32_t y,
                      int32_t x) {
    const Shape *in = &conv->inputs[0]->shape, *out = &conv->outputs[0]->shape;
    if ((int64_t)in->dim[1] * y > INT32_MAX || (int64_t)in->dim[2] * x > INT32_MAX) return false;
    const StridedCopy cutting = space_to_batch(in, y, x), recutting = space_to_batch(out, y, x);
    StridedCopy joining;
    if (!copies_match(&cut->copy, &cutting) || !copy_invert(&recutting, shape_count(out), &joining) ||
        !copies_match(&node->copy, &joining))
        return false;

    const Shape image = image_shape(in, y, x), result = image_shape(out, y, x);
    Tensor *inputs[] = {add_view(rewriter, node, cut->inputs[0], 0, &image), conv->inputs[1],
                        node_input(conv, 2)};
    Node draft = *conv;
    draft.inputs = inputs;
    draft.window.y.dilation = y;
    draft.window.x.dilation = x;
    return inputs[0] && rewrite_reshaped(rewriter, node, draft, &result);
}

void restore_dilation(Rewriter *rewriter, Node *node) {
    if (node->op != OP_COPY) return;
    const Tensor *result = behind_views(node->inputs[0]);
    const Node *conv = tensor_is_private(result) ? result->writer : NULL;
    if (!conv || (conv->op != OP_CONV && conv->op != OP_DEPTHWISE) ||
        !same_encoding(result, node->outputs[0]))
        return;
    const Tensor *blocks = conv->inputs[0];
    const Node *cut = written_by(behind_shared_views(conv->inputs[0]), OP_COPY);
    if (!cut || !same_encoding(cut->inputs[0], blocks) || tensor_count(blocks) == 0) return;
    // A hybrid convolution quantises each image of the batch by its own range.
    if (blocks->type == TYPE_F32 && !is_float(conv)) return;
    if (!is_plain(&conv->window.y, blocks->shape.dim[1], result->shape.dim[1]) ||
        !is_plain(&conv->window.x, blocks->shape.dim[2], result->shape.dim[2]))
        return;

    const Shape *image = &cut->inputs[0]->shape;
    if (image->rank < 3 || blocks->shape.dim[0] % image->dim[0]) return;
    const int32_t block = blocks->shape.dim[0] / image->dim[0];
    for (int32_t y = 1; block > 1 && block <= LARGEST_BLOCK && y <= block; y++)
        if (block % y == 0 && try_block(rewriter, node, conv, cut, y, block / y)) return;
}
