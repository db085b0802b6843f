// Rules for nodes that move no data: new shapes for the same elements, and shapes as values.
#include "graph/shape/common.h"

bool shape_same(Node *node, Error *error) {
    return set_output_like(node, node->inputs[0], error);
}

static bool requested_dims(const Node *node, Dims *dims, Error *error) {
    const Tensor *operand = node_input(node, 1);
    if (operand && operand->shape.rank == 1) return read_dims(operand, dims, error);
    *dims = dims_of(&node->settings->list);
    if (dims->rank == 1 && dims->dim[0] == 0) dims->rank = 0; // old converters spell a scalar this way
    return true;
}

// What -1 stands for. With a 0 on both sides, the other dimensions decide.
static int64_t missing_size(const Shape *from, const Shape *known) {
    const bool skip_zeros = shape_count(known) == 0;
    int64_t total = 1, part = 1;
    for (int i = 0; i < from->rank; i++) total *= from->dim[i] || !skip_zeros ? from->dim[i] : 1;
    for (int i = 0; i < known->rank; i++) part *= MAX(known->dim[i], 1);
    return total / part;
}

bool shape_reshape(Node *node, Error *error) {
    const Shape *from = input_shape(node, 0);
    Dims dims;
    if (!requested_dims(node, &dims, error)) return false;
    int missing = -1;
    for (int i = 0; i < dims.rank; i++) {
        if (dims.dim[i] != -1) continue;
        if (missing >= 0) return FAIL(error, "the new shape has more than one -1");
        missing = i;
        dims.dim[i] = 1;
    }
    Shape to;
    if (!dims_to_shape(&dims, &to, error)) return false;
    if (missing >= 0) dims.dim[missing] = to.dim[missing] = (int32_t)missing_size(from, &to);
    if (shape_count(&to) == shape_count(from)) return set_output(node, &dims, error);
    if (missing >= 0) to.dim[missing] = -1;
    return FAIL(error, "cannot reshape %s to %s: the numbers of elements differ", shape_text(from).text,
                shape_text(&to).text);
}

bool shape_squeeze(Node *node, Error *error) {
    const Shape *x = input_shape(node, 0), *listed = &node->settings->list;
    uint32_t axes = listed->rank ? 0 : UINT32_MAX;
    for (int i = 0; i < listed->rank; i++) {
        int axis;
        if (!resolve_axis(listed->dim[i], x->rank, &axis, error)) return false;
        if (x->dim[axis] != 1) return FAIL(error, "cannot squeeze axis %d of %s", axis, shape_text(x).text);
        axes |= 1U << axis;
    }
    Dims dims = {0};
    for (int i = 0; i < x->rank; i++)
        if (x->dim[i] != 1 || !(axes >> i & 1)) dims_push(&dims, x->dim[i]);
    return set_output(node, &dims, error);
}

bool shape_expand_dims(Node *node, Error *error) {
    const Shape *x = input_shape(node, 0);
    int axis;
    if (!read_one_axis(node->inputs[1], x->rank + 1, &axis, error)) return false;
    Dims dims = {0};
    dims_append(&dims, x, 0, axis);
    dims_push(&dims, 1);
    dims_append(&dims, x, axis, x->rank);
    return set_output(node, &dims, error);
}

bool shape_condition(Node *node, Error *error) {
    Dims dims = dims_of(input_shape(node, 0));
    if (dims.rank == 1)
        while (dims.rank < input_shape(node, 1)->rank) dims_push(&dims, 1);
    return set_output(node, &dims, error);
}

bool shape_of(Node *node, Error *error) {
    node->literal = *input_shape(node, 0);
    return set_output(node, &(Dims){1, {node->literal.rank}}, error);
}

bool shape_rank(Node *node, Error *error) {
    node->literal = (Shape){1, {input_shape(node, 0)->rank}};
    return set_output(node, &(Dims){0}, error);
}

bool shape_broadcast_args(Node *node, Error *error) {
    const int64_t a = tensor_count(node->inputs[0]), b = tensor_count(node->inputs[1]);
    return set_output(node, &(Dims){1, {MAX(a, b)}}, error);
}

bool shape_rows_as_matrix(Node *node, Error *error) {
    return set_output(node, &(Dims){2, {tensor_rows(node->inputs[0]), tensor_columns(node->inputs[0])}},
                      error);
}

// The narrower type has a last axis for the parts of each wider element.
bool shape_bitcast(Node *node, Error *error) {
    const Tensor *x = node->inputs[0];
    const int64_t from = (int64_t)type_size(x->type), to = (int64_t)type_size(node->outputs[0]->type);
    Dims dims = dims_of(&x->shape);
    if (from > to) dims_push(&dims, from / to);
    if (from < to && tensor_columns(x) != to / from)
        return FAIL(error, "the last axis of %s does not hold one %s", shape_text(&x->shape).text,
                    type_name(node->outputs[0]->type));
    dims.rank -= from < to;
    return set_output(node, &dims, error);
}
