// Rules for StableHLO's general gather, scatter, padding and windows, whose options are lists over any number
// of axes.
#include "graph/shape/common.h"

static int32_t entry_of(const Shape *list, int axis, int32_t fallback) {
    return axis < list->rank ? list->dim[axis] : fallback;
}

static bool read_axis_set(const Shape *list, int rank, bool rising, uint32_t *axes, Error *error) {
    *axes = 0;
    for (int i = 0; i < list->rank; i++) {
        const int32_t axis = list->dim[i];
        if (axis < 0 || axis >= rank || *axes >> axis & (rising ? UINT32_MAX : 1))
            return FAIL(error, "the axes %s are repeated, out of order or out of range",
                        shape_text(list).text);
        *axes |= 1U << axis;
    }
    return true;
}

// Finds the batch of index vectors, and the axis of x that each entry of a vector is for.
static bool read_index_vectors(Node *node, Error *error) {
    const Shape *indices = input_shape(node, 1);
    const int vector_axis = node->settings->axis;
    IndexedBlocks *blocks = &node->blocks;
    *blocks = (IndexedBlocks){.axes = node->settings->indexed_axes};
    uint32_t unused;
    if (!read_axis_set(&blocks->axes, input_shape(node, 0)->rank, false, &unused, error)) return false;
    if (vector_axis < 0 || vector_axis > indices->rank ||
        entry_of(indices, vector_axis, 1) != blocks->axes.rank)
        return FAIL(error, "axis %d of indices %s does not hold vectors of %d", vector_axis,
                    shape_text(indices).text, blocks->axes.rank);
    blocks->entry_stride = (int32_t)axis_stride(indices, vector_axis);
    for (int i = 0; i < indices->rank; i++) {
        if (i == vector_axis) continue;
        blocks->index_batch_stride[blocks->batch.rank] = (int32_t)axis_stride(indices, i);
        blocks->batch.dim[blocks->batch.rank++] = indices->dim[i];
    }
    return true;
}

// The dense tensor has the axes of the batch and those of a block, less the collapsed ones, interleaved. A
// scatter's `updates` give the size of a block; a gather has it among its options.
static bool lay_out_blocks(Node *node, const Shape *updates, Dims *dims, Error *error) {
    const Settings *settings = node->settings;
    const Shape *x = input_shape(node, 0);
    IndexedBlocks *blocks = &node->blocks;
    uint32_t collapsed, in_block;
    if (!read_index_vectors(node, error)) return false;
    const int rank = blocks->batch.rank + settings->block_axes.rank;
    if (!read_axis_set(&settings->collapsed_axes, x->rank, false, &collapsed, error) ||
        !read_axis_set(&settings->block_axes, rank, true, &in_block, error))
        return false;
    if (settings->collapsed_axes.rank + settings->block_axes.rank != x->rank)
        return FAIL(error, "its blocks do not have the axes of %s", shape_text(x).text);

    blocks->size.rank = x->rank;
    for (int axis = 0; axis < x->rank; axis++) blocks->size.dim[axis] = 1;
    int32_t *strides[2 * MAX_RANK];
    *dims = (Dims){0};
    for (int i = 0, axis = 0, batch_axis = 0; i < rank; i++) {
        if (in_block >> i & 1) {
            while (collapsed >> axis & 1) axis++;
            blocks->size.dim[axis] = updates ? entry_of(updates, i, 0) : entry_of(&settings->list, axis, -1);
            dims_push(dims, blocks->size.dim[axis]);
            strides[i] = &blocks->dense_stride[axis++];
        } else {
            dims_push(dims, blocks->batch.dim[batch_axis]);
            strides[i] = &blocks->dense_batch_stride[batch_axis++];
        }
    }
    Shape dense;
    if (!dims_to_shape(dims, &dense, error)) return false;
    for (int i = 0; i < rank; i++) *strides[i] = (int32_t)axis_stride(&dense, i);
    return true;
}

bool shape_gather_blocks(Node *node, Error *error) {
    const Shape *x = input_shape(node, 0), *size = &node->blocks.size;
    Dims dims;
    if (!lay_out_blocks(node, NULL, &dims, error)) return false;
    for (int i = 0; i < x->rank; i++)
        if (size->dim[i] > x->dim[i])
            return FAIL(error, "a block of %s does not fit in %s", shape_text(size).text, shape_text(x).text);
    return set_output(node, &dims, error);
}

bool shape_scatter_blocks(Node *node, Error *error) {
    const Shape *updates = input_shape(node, 2);
    Dims dims;
    if (!lay_out_blocks(node, updates, &dims, error)) return false;
    if (!dims_match(&dims, updates))
        return FAIL(error, "indices of shape %s do not fit updates of %s",
                    shape_text(input_shape(node, 1)).text, shape_text(updates).text);
    return shape_same(node, error);
}

static bool spread_axes(Node *node, const Shape *low, const Shape *high, const int64_t *steps, Error *error) {
    Dims dims = dims_of(input_shape(node, 0));
    if (!expect_count(node->inputs[1], 1, "padding value", error)) return false;
    for (int i = 0; i < dims.rank; i++) {
        const int32_t start = entry_of(low, i, 0);
        if (steps[i] < 1 || steps[i] > INT32_MAX)
            return FAIL(error, "elements cannot be %lld apart", (long long)steps[i]);
        dims.dim[i] = (dims.dim[i] ? (dims.dim[i] - 1) * steps[i] + 1 : 0) + start + entry_of(high, i, 0);
        if (node->op == OP_PAD) {
            node->pad.before[i] = start;
        } else {
            node->spread.start[i] = start;
            node->spread.step[i] = (int32_t)steps[i];
        }
    }
    return set_output(node, &dims, error);
}

bool shape_spread(Node *node, Error *error) {
    int64_t steps[MAX_RANK];
    for (int i = 0; i < MAX_RANK; i++) steps[i] = (int64_t)entry_of(&node->settings->gaps, i, 0) + 1;
    return spread_axes(node, &node->settings->low, &node->settings->high, steps, error);
}

bool shape_dilate(Node *node, Error *error) {
    List dilations;
    int64_t steps[MAX_RANK] = {0};
    if (!read_list(node->inputs[2], input_shape(node, 0)->rank, "dilations", &dilations, error)) return false;
    for (int i = 0; i < dilations.count; i++) steps[i] = list_at(&dilations, i);
    return spread_axes(node, &(Shape){0}, &(Shape){0}, steps, error);
}

bool shape_reduce_window(Node *node, Error *error) {
    const Settings *settings = node->settings;
    BoxWindow *box = &node->box;
    Dims dims = dims_of(input_shape(node, 0));
    if (!expect_count(node->inputs[1], 1, "initial value", error)) return false;
    for (int i = 0; i < dims.rank; i++) {
        box->size[i] = entry_of(&settings->list, i, 0);
        box->stride[i] = entry_of(&settings->box_stride, i, 1);
        box->dilation[i] = entry_of(&settings->box_dilation, i, 1);
        if (box->size[i] < 1 || box->stride[i] < 1 || box->dilation[i] < 1)
            return FAIL(error, "the window's size, stride or dilation on axis %d is not positive", i);
        const int64_t reach = ((int64_t)box->size[i] - 1) * box->dilation[i] + 1;
        dims.dim[i] = reach > dims.dim[i] ? 0 : (dims.dim[i] - reach) / box->stride[i] + 1;
    }
    return set_output(node, &dims, error);
}
