// A float 1x1 convolution mixes channels and a resize or an average pool mixes pixels, so the convolution can
// go on the side that has fewer pixels. Where a resized image is only some of the channels, as in a feature
// pyramid:
//
//     conv(concat(resize(a), b), [u v]) = resize(conv(a, u)) + conv(b, v)
#include "base/digest.h"
#include "base/maths.h"
#include "graph/constant.h"
#include "graph/derive.h"
#include "passes/rewrite.h"

#include <string.h>

enum { FEWEST_CHANNELS = 16, MOST_PARTS = 8 };

static bool is_pointwise(const Node *conv) {
    const Tensor *weights = conv->inputs[1];
    const Window *window = &conv->window;
    return is_float(conv) && weights->constant && window->y.size == 1 && window->x.size == 1 &&
           window->y.stride == 1 && window->x.stride == 1 && window->y.pad == 0 && window->x.pad == 0 &&
           tensor_columns(weights) == tensor_columns(conv->inputs[0]);
}

// The resize that wrote the image, if the multiplications saved outweigh resizing the result instead.
static const Node *worthwhile_resize(const Tensor *image, const Node *conv) {
    const Node *resize = privately_written_by(image, OP_RESIZE);
    const int32_t channels = tensor_columns(image);
    return resize && tensor_rows(image) >= 2 * tensor_rows(resize->inputs[0]) &&
                   channels >= FEWEST_CHANNELS && tensor_columns(conv->outputs[0]) / 2 <= channels
               ? resize
               : NULL;
}

static Shape with_channels(const Tensor *image, int32_t channels) {
    Shape shape = image->shape;
    shape.dim[3] = channels;
    return shape;
}

// The convolution of `image` by other weights, with no activation.
static Tensor *add_conv(Rewriter *rewriter, Node *conv, Tensor *image, Tensor *weights, Tensor *bias) {
    if (!image || !weights) return NULL;
    Node draft = draft_node(conv, OP_CONV, (Tensor *[]){image, weights, bias}, 3);
    draft.window = conv->window;
    const Shape shape = with_channels(image, tensor_columns(conv->outputs[0]));
    return add_result(rewriter, conv, draft, &shape);
}

// Resizing keeps a constant image constant, so the bias can go first too.
static void swap_with_resize(Rewriter *rewriter, Node *conv, const Node *resize) {
    if (resize->resize.bilinear && node_clamps(conv)) return;
    Node first = *conv, second = *resize;
    first.inputs = (Tensor *[]){resize->inputs[0], conv->inputs[1], node_input(conv, 2)};
    const Shape shape = with_channels(resize->inputs[0], tensor_columns(conv->outputs[0]));
    Tensor *small = add_result(rewriter, conv, first, &shape);
    second.inputs = &small;
    if (small) rewrite(rewriter, conv, second);
}

static bool can_cut(const Tensor *weights) {
    const Constant *constant = weights->constant;
    return type_bits(constant->stored_type) >= 8 &&
           (constant->stored_quant.channels <= 1 || constant->channel_stride == tensor_columns(weights));
}

typedef struct {
    const Tensor *weights;
    int32_t first, count;
} Cut;

static bool copy_cut(const void *context, void *values) {
    const Cut *cut = context;
    const char *from = cut->weights->constant->stored;
    char *to = values;
    const size_t size = type_size(cut->weights->constant->stored_type),
                 depth = (size_t)tensor_columns(cut->weights) * size;
    const size_t start = (size_t)cut->first * size, length = (size_t)cut->count * size,
                 head = MIN(length, depth - start);
    for (int row = 0; row < cut->weights->shape.dim[0]; row++, from += depth, to += length) {
        memcpy(to, from + start, head);
        memcpy(to + head, from, length - head);
    }
    return true;
}

// The weights of `count` input channels from `first` on, wrapping round to channel 0. They stay as stored.
static Tensor *cut_weights(Rewriter *rewriter, const Tensor *weights, int32_t first, int32_t count) {
    const Shape shape = with_channels(weights, count);
    const Constant *whole = weights->constant;
    const size_t size = (size_t)shape_count(&shape) * type_size(whole->stored_type);
    Tensor *cut = add_blank_tensor(rewriter, weights, &shape);
    if (!cut || !allocated(rewriter, derive_constant(rewriter->graph, cut, weights,
                                                     digest_number(digest_number(0, first), count), size,
                                                     copy_cut, &(Cut){weights, first, count})))
        return NULL;
    cut->constant->stored_type = whole->stored_type;
    cut->constant->stored_quant = whole->stored_quant;
    cut->constant->channel_stride = count;
    return cut;
}

// The parts after this one, and then those before it.
static Tensor *join_other_parts(Rewriter *rewriter, Node *conv, const Node *concat, int part,
                                int32_t channels) {
    Tensor *others[MOST_PARTS];
    const int count = concat->input_count - 1;
    for (int i = 0; i < count; i++) others[i] = concat->inputs[(part + 1 + i) % concat->input_count];
    if (count == 1) return others[0];
    Node draft = *concat;
    draft.inputs = others;
    draft.input_count = count;
    const Shape shape = with_channels(concat->outputs[0], channels);
    return add_result(rewriter, conv, draft, &shape);
}

static void split_off_part(Rewriter *rewriter, Node *conv, const Node *concat, int part, int32_t first) {
    const Tensor *weights = conv->inputs[1];
    const int32_t channels = tensor_columns(concat->inputs[part]), rest = tensor_columns(weights) - channels;
    Node resize = *concat->inputs[part]->writer;
    Tensor *small =
        add_conv(rewriter, conv, resize.inputs[0], cut_weights(rewriter, weights, first, channels), NULL);
    if (!small) return;

    Tensor *terms[2] = {NULL, small}; // the addition broadcasts a single pixel by itself
    resize.inputs = &small;
    if (small->shape.dim[1] > 1 || small->shape.dim[2] > 1)
        terms[1] = add_result(rewriter, conv, resize, &conv->outputs[0]->shape);
    Tensor *others = join_other_parts(rewriter, conv, concat, part, rest);
    terms[0] = add_conv(rewriter, conv, others, cut_weights(rewriter, weights, first + channels, rest),
                        node_input(conv, 2));

    Node draft = draft_node(conv, OP_ELEMENTWISE, terms, 2);
    draft.name = "ADD";
    draft.function = FN_ADD;
    draft.low = conv->low;
    draft.high = conv->high;
    if (terms[0] && terms[1]) rewrite(rewriter, conv, draft);
}

void convolve_before_upsampling(Rewriter *rewriter, Node *node) {
    if (node->op != OP_CONV || !is_pointwise(node)) return;
    const Node *resize = worthwhile_resize(node->inputs[0], node);
    if (resize) {
        swap_with_resize(rewriter, node, resize);
        return;
    }
    const Node *concat = privately_written_by(node->inputs[0], OP_CONCAT);
    if (!concat || concat->axis != 3 || concat->input_count > MOST_PARTS || !can_cut(node->inputs[1])) return;
    int32_t first = 0;
    for (int i = 0; i < concat->input_count; first += tensor_columns(concat->inputs[i++])) {
        const Tensor *part = concat->inputs[i];
        if (part->shape.rank != 4) return;
        if (!worthwhile_resize(part, node) || tensor_count(part) == tensor_count(node->inputs[0])) continue;
        split_off_part(rewriter, node, concat, i, first);
        return;
    }
}

// As between DenseNet's blocks.
void pool_before_convolving(Rewriter *rewriter, Node *node) {
    if (node->op != OP_POOL || node->reduction != REDUCE_MEAN) return;
    const Node *conv = privately_written_by(node->inputs[0], OP_CONV);
    if (!conv || !is_pointwise(conv) || node_clamps(conv) || node_reads_variable(conv) ||
        tensor_rows(node->outputs[0]) > tensor_rows(node->inputs[0]) / 2 ||
        tensor_columns(node->outputs[0]) < FEWEST_CHANNELS)
        return;
    Node pool = *node, second = *conv;
    pool.inputs = conv->inputs;
    pool.low = conv->low;
    pool.high = conv->high;
    second.low = node->low;
    second.high = node->high;
    const Shape shape = with_channels(node->outputs[0], tensor_columns(conv->inputs[0]));
    second.inputs =
        (Tensor *[]){add_result(rewriter, node, pool, &shape), conv->inputs[1], node_input(conv, 2)};
    if (second.inputs[0]) rewrite(rewriter, node, second);
}
