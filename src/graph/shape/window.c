// Rules for nodes that work on images and volumes.
#include "graph/shape/common.h"

// Keeps every position that a window names, padding included, within 32 bits.
enum { MAX_REACH = 1 << 29 };

// A window that outgrows the image has one position, in which it overhangs the end.
static int64_t count_windows(int64_t length, int64_t reach, int64_t stride, bool same) {
    return same || length == 0 ? divide_up(length, stride) : MAX(length - reach, 0) / stride + 1;
}

// Slides the node's window, whose sizes are `size`, over the spatial axes of `image`. `dims` gets the batch
// and the number of positions along each axis.
static bool slide_window(Node *node, const Shape *image, const int32_t *size, Dims *dims, Error *error) {
    const Settings *settings = node->settings;
    WindowAxis *const axes[] = {&node->window.z, &node->window.y, &node->window.x};
    const int first = WINDOW_AXES - (image->rank - 2);
    node->window.z = (WindowAxis){1, 1, 1, 0};
    *dims = (Dims){1, {image->dim[0]}};
    for (int i = first; i < WINDOW_AXES; i++) {
        const int64_t length = image->dim[1 + i - first], stride = settings->stride[i];
        const int64_t reach = ((int64_t)size[i - first] - 1) * settings->dilation[i] + 1;
        const bool same = settings->padding == PADDING_SAME;
        const int64_t count = count_windows(length, reach, stride, same);
        if (MAX(reach, length) > MAX_REACH)
            return FAIL(error, "a window that spans %lld over %s is too large", (long long)reach,
                        shape_text(image).text);
        const int64_t padding = same ? MAX((count - 1) * stride + reach - length, 0) : 0;
        *axes[i] =
            (WindowAxis){size[i - first], (int32_t)stride, settings->dilation[i], (int32_t)(padding / 2)};
        dims_push(dims, count);
    }
    return true;
}

static bool check_operands(const Node *node, int rank, int output_axis, Error *error) {
    const Tensor *weights = node->inputs[1];
    return expect_rank(node->inputs[0], rank, "input", error) &&
           expect_rank(weights, rank, "weights", error) &&
           (tensor_count(weights) > 0 || FAIL(error, "the weights are empty")) &&
           expect_scales(weights, error) &&
           expect_count(node_input(node, 2), weights->shape.dim[output_axis], "bias", error);
}

static bool channels_misfit(const Node *node, Error *error) {
    return FAIL(error, "the channels of input %s do not fit weights of %s",
                shape_text(input_shape(node, 0)).text, shape_text(input_shape(node, 1)).text);
}

static bool outgrows(const Node *node, const Shape *image) {
    const WindowAxis axes[] = {node->window.x, node->window.y, node->window.z};
    for (int i = 0; i < image->rank - 2 && node->settings->padding == PADDING_VALID; i++) {
        const int32_t length = image->dim[image->rank - 2 - i];
        if (length > 0 && (axes[i].size - 1) * axes[i].dilation >= length) return true;
    }
    return false;
}

// XNNPACK lets the window of a 2D pool outgrow the image, so that a classifier runs on a smaller one. Its
// float average still divides by the whole window.
static bool allow_overhang(Node *node, Error *error) {
    const Tensor *x = node->inputs[0];
    if (node->op == OP_POOL && x->shape.rank == 4) {
        if (node->reduction == REDUCE_MEAN && x->type == TYPE_F32) node->op = OP_PADDED_POOL;
        if (node->reduction == REDUCE_MAX || node->op == OP_PADDED_POOL) return true;
    }
    return FAIL(error, "its window is larger than the input of %s, and it has no padding",
                shape_text(&x->shape).text);
}

static bool slide_over_input(Node *node, const int32_t *size, int32_t channels, Error *error) {
    Dims dims;
    if (!slide_window(node, input_shape(node, 0), size, &dims, error)) return false;
    if (outgrows(node, input_shape(node, 0)) && !allow_overhang(node, error)) return false;
    dims_push(&dims, channels);
    return set_output(node, &dims, error);
}

bool shape_conv(Node *node, Error *error) {
    const int32_t *x = input_shape(node, 0)->dim, *weights = input_shape(node, 1)->dim;
    if (!check_operands(node, 4, 0, error)) return false;
    const int32_t groups = x[3] / weights[3];
    if (groups == 0 || x[3] % weights[3] || weights[0] % groups) return channels_misfit(node, error);
    return slide_over_input(node, &weights[1], weights[0], error);
}

bool shape_conv_3d(Node *node, Error *error) {
    const int32_t *x = input_shape(node, 0)->dim, *weights = input_shape(node, 1)->dim;
    if (!check_operands(node, 5, 4, error)) return false;
    if (x[4] != weights[3]) return channels_misfit(node, error);
    return slide_over_input(node, weights, weights[4], error);
}

bool shape_depthwise(Node *node, Error *error) {
    const int32_t *x = input_shape(node, 0)->dim, *weights = input_shape(node, 1)->dim;
    if (!check_operands(node, 4, 3, error)) return false;
    if (weights[0] != 1 || x[3] == 0 || weights[3] % x[3]) return channels_misfit(node, error);
    return slide_over_input(node, &weights[1], weights[3], error);
}

// A stored output shape is that for the input which the model was made with. As in XNNPACK, another input
// moves it: by a stride for each further row or column.
static void follow_input(const Node *node, Dims *dims) {
    const int32_t *x = input_shape(node, 0)->dim, *weights = input_shape(node, 1)->dim;
    const bool same = node->settings->padding == PADDING_SAME;
    dims->dim[0] = x[0];
    for (int i = AXIS_Y; i <= AXIS_X; i++) {
        const int64_t stride = node->settings->stride[i];
        if (dims->dim[i] >= (same ? 1 : weights[i]))
            dims->dim[i] += (x[i] - count_windows(dims->dim[i], weights[i], stride, same)) * stride;
    }
}

// Without a stored shape or an operand to say otherwise, the output is as large as the padding allows.
static bool transpose_conv_dims(const Node *node, Dims *dims, Error *error) {
    const int32_t *x = input_shape(node, 0)->dim, *weights = input_shape(node, 1)->dim;
    if (node->settings->list.rank == 4) {
        *dims = dims_of(&node->settings->list);
        follow_input(node, dims);
        return true;
    }
    if (node->input_count == 4) return read_dims(node->inputs[3], dims, error);
    *dims = (Dims){1, {x[0]}};
    for (int i = AXIS_Y; i <= AXIS_X; i++) {
        const int64_t stride = node->settings->stride[i];
        dims_push(dims,
                  (x[i] - 1) * stride + (node->settings->padding == PADDING_SAME ? stride : weights[i]));
    }
    dims_push(dims, weights[0]);
    return true;
}

bool shape_transpose_conv(Node *node, Error *error) {
    const Shape *x = input_shape(node, 0), *out = &node->outputs[0]->shape;
    const int32_t *weights = input_shape(node, 1)->dim;
    Dims dims, source;
    if (!check_operands(node, 4, 0, error)) return false;
    if (x->dim[3] != weights[3]) return channels_misfit(node, error);
    if (!transpose_conv_dims(node, &dims, error) || !set_output(node, &dims, error) ||
        !expect_rank(node->outputs[0], 4, "output", error) ||
        !slide_window(node, out, &weights[1], &source, error))
        return false;
    dims_push(&source, weights[3]);
    return (dims_match(&source, x) && !outgrows(node, out) && out->dim[3] == weights[0] &&
            shape_span(x, 1, 3) > 0) ||
           FAIL(error, "an input of %s cannot give an output of %s", shape_text(x).text,
                shape_text(out).text);
}

bool shape_pool(Node *node, Error *error) {
    return expect_rank(node->inputs[0], 4, "input", error) &&
           slide_over_input(node, &node->settings->size[AXIS_Y], tensor_columns(node->inputs[0]), error);
}

bool shape_pool_3d(Node *node, Error *error) {
    return expect_rank(node->inputs[0], 5, "input", error) &&
           slide_over_input(node, node->settings->size, tensor_columns(node->inputs[0]), error);
}

static bool check_places(const Node *node, Error *error) {
    return (int64_t)node->settings->size[AXIS_Y] * node->settings->size[AXIS_X] <= INT32_MAX ||
           FAIL(error, "its window is too large");
}

bool shape_arg_pool(Node *node, Error *error) {
    if (!check_places(node, error) || !shape_pool(node, error)) return false;
    node->outputs[1]->shape = node->outputs[0]->shape;
    return true;
}

bool shape_unpool(Node *node, Error *error) {
    const Shape *x = input_shape(node, 0), *places = input_shape(node, 1);
    const int32_t *size = node->settings->size;
    if (!check_places(node, error) || !expect_rank(node->inputs[0], 4, "input", error)) return false;
    if (!shape_equal(x, places))
        return FAIL(error, "indices of shape %s do not fit %s", shape_text(places).text, shape_text(x).text);
    node->window = (Window){.y.size = size[AXIS_Y], .x.size = size[AXIS_X]};
    const Dims dims = {
        4, {x->dim[0], (int64_t)x->dim[1] * size[AXIS_Y], (int64_t)x->dim[2] * size[AXIS_X], x->dim[3]}};
    return set_output(node, &dims, error);
}

// The weights are DHWOI, and each block is their product with one pixel.
bool shape_col2im(Node *node, Error *error) {
    const Shape *blocks = input_shape(node, 0), *weights = input_shape(node, 3),
                *out = &node->outputs[0]->shape;
    Dims dims, source;
    if (!expect_rank(node->inputs[3], 5, "weights", error) ||
        !expect_count(node->inputs[1], weights->dim[3], "bias", error))
        return false;
    if (shape_count(weights) == 0) return FAIL(error, "the weights are empty");
    if (!read_dims(node->inputs[2], &dims, error) || !set_output(node, &dims, error) ||
        !expect_rank(node->outputs[0], 5, "output", error) ||
        !slide_window(node, out, weights->dim, &source, error))
        return false;
    dims_push(&source, shape_span(weights, 0, 4));
    return (dims_match(&source, blocks) && !outgrows(node, out) && out->dim[4] == weights->dim[3]) ||
           FAIL(error, "its input and weights of %s cannot give an output of %s", shape_text(weights).text,
                shape_text(out).text);
}

bool shape_resize(Node *node, Error *error) {
    const Shape *x = input_shape(node, 0);
    List size;
    if (!expect_rank(node->inputs[0], 4, "input", error) ||
        !read_list(node->inputs[1], 2, "size", &size, error))
        return false;
    if (shape_span(x, 1, 3) == 0) return FAIL(error, "cannot resize the empty image %s", shape_text(x).text);
    return set_output(node, &(Dims){4, {x->dim[0], list_at(&size, 0), list_at(&size, 1), x->dim[3]}}, error);
}
