// Rules for copies that reorder or repeat a whole tensor.
#include "graph/shape/common.h"

bool shape_transpose(Node *node, Error *error) {
    const Shape *x = input_shape(node, 0);
    List order;
    if (!read_list(node->inputs[1], x->rank, "permutation", &order, error)) return false;
    node->copy = (StridedCopy){0};
    Dims dims = {0};
    uint32_t seen = 0;
    for (int i = 0; i < x->rank; i++) {
        int axis;
        if (!resolve_axis(list_at(&order, i), x->rank, &axis, error)) return false;
        if (seen >> axis & 1) return FAIL(error, "the permutation names axis %d twice", axis);
        seen |= 1U << axis;
        dims_push(&dims, x->dim[axis]);
        copy_push(node, x->dim[axis], axis_stride(x, axis));
    }
    return set_output(node, &dims, error);
}

bool shape_reverse(Node *node, Error *error) {
    const Shape *x = input_shape(node, 0);
    uint32_t axes;
    if (!read_axes(node->inputs[1], x->rank, &axes, error)) return false;
    node->copy = (StridedCopy){0};
    for (int i = 0; i < x->rank; i++) {
        const bool reversed = axes >> i & 1;
        if (reversed) node->copy.offset += (x->dim[i] - 1) * axis_stride(x, i);
        copy_push(node, x->dim[i], reversed ? -axis_stride(x, i) : axis_stride(x, i));
    }
    return shape_same(node, error);
}

bool shape_reverse_time(Node *node, Error *error) {
    const Shape *x = input_shape(node, 0);
    const int time = node->settings->time_major ? 0 : 1;
    if (!expect_rank(node->inputs[0], 3, "input", error)) return false;
    node->copy = (StridedCopy){.offset = MAX(x->dim[time] - 1, 0) * axis_stride(x, time)};
    for (int i = 0; i < x->rank; i++) copy_push(node, x->dim[i], (i == time ? -1 : 1) * axis_stride(x, i));
    return shape_same(node, error);
}

bool shape_tile(Node *node, Error *error) {
    const Shape *x = input_shape(node, 0);
    List multiples;
    if (!read_list(node->inputs[1], x->rank, "multiples", &multiples, error)) return false;
    node->copy = (StridedCopy){0};
    Dims dims = {0};
    for (int i = 0; i < x->rank; i++) {
        dims_push(&dims, list_at(&multiples, i) * x->dim[i]);
        copy_push(node, list_at(&multiples, i), 0);
        copy_push(node, x->dim[i], axis_stride(x, i));
    }
    return set_output(node, &dims, error);
}

static bool broadcast_to(Node *node, const Dims *dims, Error *error) {
    const Shape *x = input_shape(node, 0), *out = &node->outputs[0]->shape;
    if (!set_output(node, dims, error)) return false;
    node->copy = (StridedCopy){0};
    bool fits = x->rank <= out->rank;
    for (int i = 0; i < out->rank; i++) {
        const int axis = i + x->rank - out->rank;
        const bool repeated = axis < 0 || x->dim[axis] == 1;
        fits = fits && (repeated || x->dim[axis] == out->dim[i]);
        copy_push(node, out->dim[i], repeated ? 0 : axis_stride(x, axis));
    }
    return fits || FAIL(error, "cannot broadcast %s to %s", shape_text(x).text, shape_text(out).text);
}

bool shape_broadcast_to(Node *node, Error *error) {
    Dims dims;
    return read_dims(node->inputs[1], &dims, error) && broadcast_to(node, &dims, error);
}

bool shape_fill_like(Node *node, Error *error) {
    const Dims dims = dims_of(input_shape(node, 1));
    return broadcast_to(node, &dims, error);
}

// Both moves between depth and space read [n, h, a, b, c] as [n, h, b, a, c].
static bool swap_blocks(Node *node, int64_t a, int64_t b, int64_t c, const Dims *dims, Error *error) {
    node->copy = (StridedCopy){0};
    if (!set_output(node, dims, error)) return false;
    if (tensor_count(node->outputs[0]) == 0) return true;
    copy_push(node, tensor_count(node->outputs[0]) / (a * b * c), a * b * c);
    copy_push(node, b, c);
    copy_push(node, a, b * c);
    copy_push(node, c, 1);
    return true;
}

bool shape_depth_to_space(Node *node, Error *error) {
    const int32_t *x = input_shape(node, 0)->dim;
    const int64_t block = node->settings->block_size;
    if (!expect_rank(node->inputs[0], 4, "input", error)) return false;
    if (block < 1 || x[3] % (block * block))
        return FAIL(error, "%d channels do not divide into blocks of side %d", x[3], (int)block);
    const Dims dims = {4, {x[0], x[1] * block, x[2] * block, x[3] / (block * block)}};
    return swap_blocks(node, x[2], block, x[3] / block, &dims, error);
}

bool shape_space_to_depth(Node *node, Error *error) {
    const int32_t *x = input_shape(node, 0)->dim;
    const int64_t block = node->settings->block_size;
    if (!expect_rank(node->inputs[0], 4, "input", error)) return false;
    if (block < 1 || x[1] % block || x[2] % block)
        return FAIL(error, "an image of %dx%d does not divide into blocks of side %d", x[1], x[2],
                    (int)block);
    const Dims dims = {4, {x[0], x[1] / block, x[2] / block, MIN(block * block, INT32_MAX) * x[3]}};
    return swap_blocks(node, block, x[2] / block, block * x[3], &dims, error);
}

// x is [batch, space..., channels], and the block has a side for each axis of space.
static bool read_block(const Node *node, Shape *block, Error *error) {
    const Shape *x = input_shape(node, 0);
    Dims sides;
    if (x->rank < 3)
        return FAIL(error, "the input must have rank 3 or more, not shape %s", shape_text(x).text);
    return expect_count(node->inputs[1], x->rank - 2, "block shape", error) &&
           read_dims(node->inputs[1], &sides, error) && dims_to_shape(&sides, block, error) &&
           (shape_count(block) > 0 || FAIL(error, "the block shape is empty"));
}

bool shape_space_to_batch(Node *node, Error *error) {
    const Shape *x = input_shape(node, 0);
    Shape block;
    if (!read_block(node, &block, error)) return false;
    node->copy = (StridedCopy){0};
    Dims dims = dims_of(x);
    dims.dim[0] *= shape_count(&block);
    for (int i = 0; i < block.rank; i++) copy_push(node, block.dim[i], axis_stride(x, i + 1));
    copy_push(node, x->dim[0], axis_stride(x, 0));
    for (int i = 0; i < block.rank; i++) {
        if (x->dim[i + 1] % block.dim[i])
            return FAIL(error, "%s does not divide into blocks of %s", shape_text(x).text,
                        shape_text(&block).text);
        dims.dim[i + 1] /= block.dim[i];
        copy_push(node, dims.dim[i + 1], block.dim[i] * axis_stride(x, i + 1));
    }
    copy_push(node, x->dim[x->rank - 1], 1);
    return set_output(node, &dims, error);
}

bool shape_batch_to_space(Node *node, Error *error) {
    const Shape *x = input_shape(node, 0);
    Shape block;
    if (!read_block(node, &block, error)) return false;
    if (x->dim[0] % shape_count(&block))
        return FAIL(error, "a batch of %d does not divide into blocks of %s", x->dim[0],
                    shape_text(&block).text);
    node->copy = (StridedCopy){0};
    Dims dims = dims_of(x);
    dims.dim[0] /= shape_count(&block);
    copy_push(node, dims.dim[0], axis_stride(x, 0));
    for (int i = 0; i < block.rank; i++) {
        dims.dim[i + 1] *= block.dim[i];
        copy_push(node, x->dim[i + 1], axis_stride(x, i + 1));
        copy_push(node, block.dim[i], axis_stride(&block, i) * dims.dim[0] * axis_stride(x, 0));
    }
    copy_push(node, x->dim[x->rank - 1], 1);
    return set_output(node, &dims, error);
}
