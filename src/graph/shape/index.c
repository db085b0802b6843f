// Rules for nodes that take or make indices.
#include "graph/constant.h"
#include "graph/graph.h"
#include "graph/shape/common.h"

#include <math.h>

static bool indices_misfit(const Shape *indices, const Shape *other, Error *error) {
    return FAIL(error, "indices of shape %s do not fit %s", shape_text(indices).text, shape_text(other).text);
}

bool shape_gather(Node *node, Error *error) {
    const Shape *x = input_shape(node, 0), *indices = input_shape(node, 1);
    int axis, batch_rank = node->settings->batch_rank;
    if (!resolve_axis(node->settings->axis, x->rank, &axis, error)) return false;
    if (batch_rank < 0) batch_rank += indices->rank;
    if (batch_rank < 0 || batch_rank > MIN(axis, indices->rank))
        return FAIL(error, "batch_dims %d is out of range", node->settings->batch_rank);
    for (int i = 0; i < batch_rank; i++)
        if (x->dim[i] != indices->dim[i]) return indices_misfit(indices, x, error);
    node->gather = (Gather){axis, batch_rank};
    Dims dims = {0};
    dims_append(&dims, x, 0, axis);
    dims_append(&dims, indices, batch_rank, indices->rank);
    dims_append(&dims, x, axis + 1, x->rank);
    return set_output(node, &dims, error);
}

// The shape of the blocks that rows of indices pick from `whole`.
static bool picked_dims(const Tensor *indices, const Shape *whole, Dims *dims, Error *error) {
    if (indices->shape.rank < 1 || tensor_columns(indices) > whole->rank)
        return indices_misfit(&indices->shape, whole, error);
    *dims = (Dims){0};
    dims_append(dims, &indices->shape, 0, indices->shape.rank - 1);
    dims_append(dims, whole, tensor_columns(indices), whole->rank);
    return true;
}

bool shape_gather_nd(Node *node, Error *error) {
    Dims dims;
    return picked_dims(node->inputs[1], input_shape(node, 0), &dims, error) && set_output(node, &dims, error);
}

bool shape_scatter_nd(Node *node, Error *error) {
    Dims dims, updates;
    if (!read_dims(node->inputs[2], &dims, error) || !set_output(node, &dims, error) ||
        !picked_dims(node->inputs[0], &node->outputs[0]->shape, &updates, error))
        return false;
    return dims_match(&updates, input_shape(node, 1)) ||
           indices_misfit(input_shape(node, 0), input_shape(node, 1), error);
}

bool shape_update_slice(Node *node, Error *error) {
    const Shape *x = input_shape(node, 0), *block = input_shape(node, 1);
    if (!expect_rank(node->inputs[1], x->rank, "update", error) ||
        !expect_count(node->inputs[2], x->rank, "start", error))
        return false;
    for (int i = 0; i < x->rank; i++)
        if (block->dim[i] > x->dim[i])
            return FAIL(error, "an update of %s does not fit in %s", shape_text(block).text,
                        shape_text(x).text);
    return shape_same(node, error);
}

bool shape_one_hot(Node *node, Error *error) {
    const Shape *indices = input_shape(node, 0);
    int64_t depth;
    if (!expect_count(node->inputs[1], 1, "on value", error) ||
        !expect_count(node->inputs[2], 1, "off value", error) ||
        !read_number(node->inputs[3], "depth", &depth, error) ||
        !resolve_axis(node->settings->axis, indices->rank + 1, &node->axis, error))
        return false;
    Dims dims = {0};
    dims_append(&dims, indices, 0, node->axis);
    dims_push(&dims, depth);
    dims_append(&dims, indices, node->axis, indices->rank);
    return set_output(node, &dims, error);
}

bool shape_top_k(Node *node, Error *error) {
    Dims dims = dims_of(input_shape(node, 0));
    int64_t k;
    if (!read_number(node->inputs[1], "k", &k, error)) return false;
    if (dims.rank < 1 || k > dims.dim[dims.rank - 1])
        return FAIL(error, "cannot take the top %lld of %s", (long long)k,
                    shape_text(input_shape(node, 0)).text);
    dims.dim[dims.rank - 1] = k;
    return dims_to_shape(&dims, &node->outputs[1]->shape, error) && set_output(node, &dims, error);
}

// How many steps lead from start to limit; negative or NaN if none do.
static double range_length(const Node *node) {
    float real[3];
    int64_t whole[3];
    const Type type = node->inputs[0]->type;
    for (int i = 0; i < 3; i++) {
        const void *stored = node->inputs[i]->constant->stored;
        if (type == TYPE_F32)
            constant_read_floats(node->inputs[i], 0, 1, &real[i]);
        else
            whole[i] = type == TYPE_I32 ? *(const int32_t *)stored : *(const int64_t *)stored;
    }
    if (type == TYPE_F32) return (real[1] - real[0]) / real[2];
    int64_t distance;
    if (__builtin_sub_overflow(whole[1], whole[0], &distance)) return NAN;
    return (double)distance / (double)whole[2];
}

bool shape_range(Node *node, Error *error) {
    List unused;
    for (int i = 0; i < 3; i++)
        if (!read_list(node->inputs[i], 1, "start, limit and delta", &unused, error)) return false;
    const double length = range_length(node);
    if (!(length >= 0 && length <= INT32_MAX)) return FAIL(error, "the delta does not lead to the limit");
    node_set_input(node, 1, node->inputs[2]);
    node->shape_operands = 1U << 2; // the kernel still needs the start and the delta
    return set_output(node, &(Dims){1, {(int64_t)ceil(length)}}, error);
}

bool shape_detect(Node *node, Error *error) {
    const Shape *boxes = input_shape(node, 0), *scores = input_shape(node, 1),
                *anchors = input_shape(node, 2);
    const Detection *detection = &node->detection;
    // As in the host, a batch of more than one image fails only when it is run.
    const int32_t images = boxes->dim[0], count = anchors->dim[0];
    const int64_t background = (int64_t)scores->dim[2] - detection->classes;
    if (!dims_match(&(Dims){2, {count, 4}}, anchors) ||
        !dims_match(&(Dims){3, {images, count, MAX(boxes->dim[2], 4)}}, boxes) ||
        !dims_match(&(Dims){3, {images, count, detection->classes + CLAMP(background, 0, 1)}}, scores))
        return FAIL(error, "boxes %s, scores %s and anchors %s do not fit %d classes", shape_text(boxes).text,
                    shape_text(scores).text, shape_text(anchors).text, detection->classes);
    const int64_t kept = (int64_t)detection->max_detections * detection->max_classes_per_detection;
    const Dims outputs[] = {{3, {1, kept, 4}}, {2, {1, kept}}, {2, {1, kept}}, {1, {1}}};
    for (int i = 0; i < COUNT_OF(outputs); i++)
        if (!dims_to_shape(&outputs[i], &node->outputs[i]->shape, error)) return false;
    return true;
}

// Indices of rank 0 or 1 are each a row of their own.
bool shape_sparse_to_dense(Node *node, Error *error) {
    const Tensor *indices = node->inputs[0], *values = node->inputs[1];
    const bool in_rows = indices->shape.rank > 1;
    Dims dims;
    if (!expect_count(node->inputs[2], 1, "default value", error) ||
        !read_dims(node->inputs[3], &dims, error) || !set_output(node, &dims, error))
        return false;
    if (dims.rank != (in_rows ? tensor_columns(indices) : 1))
        return indices_misfit(&indices->shape, &node->outputs[0]->shape, error);
    return values->shape.rank == 0 ||
           expect_count(values, in_rows ? tensor_rows(indices) : tensor_count(indices), "values", error);
}

bool shape_reverse_runs(Node *node, Error *error) {
    const Shape *x = input_shape(node, 0);
    SequenceAxes *axes = &node->sequences;
    if (!resolve_axis(node->settings->batch_axis, x->rank, &axes->batch_axis, error) ||
        !resolve_axis(node->settings->axis, x->rank, &axes->time_axis, error))
        return false;
    if (axes->batch_axis == axes->time_axis) return FAIL(error, "its seq_dim is its batch_dim");
    return expect_count(node->inputs[1], x->dim[axes->batch_axis], "lengths", error) &&
           shape_same(node, error);
}

bool shape_set_diagonal(Node *node, Error *error) {
    const Shape *x = input_shape(node, 0);
    if (x->rank < 2) return FAIL(error, "an input of %s holds no matrix", shape_text(x).text);
    const int64_t length = MIN(x->dim[x->rank - 2], x->dim[x->rank - 1]);
    return expect_count(node->inputs[1], shape_span(x, 0, x->rank - 2) * length, "diagonal", error) &&
           shape_same(node, error);
}
