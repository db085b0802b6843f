// Rules for nodes that place their inputs inside a larger tensor.
#include "graph/shape/common.h"

static bool mismatch(const Node *node, int index, Error *error) {
    return FAIL(error, "input %d has shape %s, which does not go with %s", index,
                shape_text(input_shape(node, index)).text, shape_text(input_shape(node, 0)).text);
}

bool shape_concat(Node *node, Error *error) {
    const Shape *first = input_shape(node, 0);
    if (first->rank == 0) return shape_pack(node, error);
    if (!resolve_axis(node->settings->axis, first->rank, &node->axis, error)) return false;
    Dims dims = dims_of(first);
    for (int i = 1; i < node->input_count; i++) {
        Shape part = *input_shape(node, i);
        dims.dim[node->axis] += part.dim[node->axis];
        part.dim[node->axis] = first->dim[node->axis];
        if (!shape_equal(&part, first)) return mismatch(node, i, error);
    }
    return set_output(node, &dims, error);
}

bool shape_pack(Node *node, Error *error) {
    const Shape *first = input_shape(node, 0);
    if (!resolve_axis(node->settings->axis, first->rank + 1, &node->axis, error)) return false;
    for (int i = 1; i < node->input_count; i++)
        if (!shape_equal(input_shape(node, i), first)) return mismatch(node, i, error);
    Dims dims = {0};
    dims_append(&dims, first, 0, node->axis);
    dims_push(&dims, node->input_count);
    dims_append(&dims, first, node->axis, first->rank);
    return set_output(node, &dims, error);
}

// The paddings are a pair for each of the axes [first, last).
static bool pad_axes(Node *node, int first, int last, Error *error) {
    const Shape *x = input_shape(node, 0);
    List pairs;
    if (!read_list(node->inputs[2], 2 * MAX(last - first, 0), "paddings", &pairs, error) ||
        !expect_count(node->inputs[1], 1, "padding value", error))
        return false;
    Dims dims = dims_of(x);
    for (int i = first; i < last; i++) {
        const int64_t before = list_at(&pairs, 2 * (i - first)), after = list_at(&pairs, 2 * (i - first) + 1);
        const int64_t most =
            node->pad.mode == PAD_CONSTANT ? INT32_MAX : MAX(x->dim[i] - (node->pad.mode == PAD_REFLECT), 0);
        if (MIN(before, after) < 0 || MAX(before, after) > most)
            return FAIL(error, "cannot pad axis %d of %s by %lld and %lld", i, shape_text(x).text,
                        (long long)before, (long long)after);
        node->pad.before[i] = (int32_t)before;
        dims.dim[i] += before + after;
    }
    return set_output(node, &dims, error);
}

bool shape_pad(Node *node, Error *error) {
    return pad_axes(node, 0, input_shape(node, 0)->rank, error);
}

bool shape_pad_space(Node *node, Error *error) {
    return pad_axes(node, 1, input_shape(node, 0)->rank - 1, error);
}
