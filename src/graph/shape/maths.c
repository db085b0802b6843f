// Rules for arithmetic: elementwise, along axes, and on matrices.
#include "graph/shape/common.h"

bool shape_elementwise(Node *node, Error *error) {
    Dims dims = {0};
    for (int i = 0; i < node->input_count; i++)
        if (!expect_scales(node->inputs[i], error) || !dims_broadcast(&dims, input_shape(node, i), error))
            return false;
    return set_output(node, &dims, error);
}

bool shape_rows(Node *node, Error *error) {
    return input_shape(node, 0)->rank > 0 ? shape_same(node, error) : FAIL(error, "the input is a scalar");
}

static bool reduce_axes(Node *node, uint32_t axes, Error *error) {
    const Shape *x = input_shape(node, 0);
    Dims dims = {0};
    for (int i = 0; i < x->rank; i++) {
        const bool reduced = axes >> i & 1;
        if (!reduced || node->settings->keep_dims) dims_push(&dims, reduced ? 1 : x->dim[i]);
    }
    return set_output(node, &dims, error);
}

bool shape_reduce(Node *node, Error *error) {
    const int rank = input_shape(node, 0)->rank;
    node->axes = 0; // the host lets a scalar be reduced over any axis
    if (rank > 0 && !read_axes(node->inputs[1], rank, &node->axes, error)) return false;
    return reduce_axes(node, node->axes, error);
}

bool shape_arg(Node *node, Error *error) {
    const Shape *x = input_shape(node, 0);
    if (!read_one_axis(node->inputs[1], x->rank, &node->axis, error) ||
        !reduce_axes(node, 1U << node->axis, error))
        return false;
    return x->dim[node->axis] > 0 || tensor_count(node->outputs[0]) == 0 ||
           FAIL(error, "axis %d is empty", node->axis);
}

bool shape_cumsum(Node *node, Error *error) {
    return expect_count(node->inputs[1], 1, "axis", error) && shape_rows(node, error);
}

bool shape_fully_connected(Node *node, Error *error) {
    const Tensor *x = node->inputs[0], *weights = node->inputs[1];
    if (!expect_rank(weights, 2, "weights", error) || !expect_scales(weights, error) ||
        !expect_count(node_input(node, 2), weights->shape.dim[0], "bias", error))
        return false;
    const int32_t units = weights->shape.dim[0], depth = weights->shape.dim[1];
    const bool by_rows = node->settings->keep_dims || depth == 0;
    // Otherwise the host takes as many whole rows as there are, and ignores the rest.
    if (by_rows && (x->shape.rank == 0 || tensor_columns(x) != depth))
        return FAIL(error, "an input of %s does not fit weights of %s", shape_text(&x->shape).text,
                    shape_text(&weights->shape).text);
    Dims dims = {0};
    if (node->settings->keep_dims)
        dims_append(&dims, &x->shape, 0, x->shape.rank - 1);
    else
        dims_push(&dims, by_rows ? tensor_rows(x) : tensor_count(x) / depth);
    dims_push(&dims, units);
    return set_output(node, &dims, error);
}

static MatrixLayout matrix_layout(const Shape *shape, int batch_rank, bool transposed) {
    const int64_t columns = shape->dim[shape->rank - 1];
    MatrixLayout layout = {.row = transposed ? 1 : columns, .column = transposed ? columns : 1};
    for (int i = 0; i < shape->rank - 2; i++)
        layout.batch[batch_rank - (shape->rank - 2) + i] = shape->dim[i] == 1 ? 0 : axis_stride(shape, i);
    return layout;
}

bool shape_matmul(Node *node, Error *error) {
    const Shape *a = input_shape(node, 0), *b = input_shape(node, 1);
    const bool transpose_a = node->settings->transpose_a, transpose_b = node->settings->transpose_b;
    if (MIN(a->rank, b->rank) < 2 || a->dim[a->rank - 1 - transpose_a] != b->dim[b->rank - 2 + transpose_b])
        return FAIL(error, "cannot multiply %s by %s", shape_text(a).text, shape_text(b).text);
    Product *product = &node->product;
    product->m = a->dim[a->rank - 2 + transpose_a];
    product->k = a->dim[a->rank - 1 - transpose_a];
    product->n = b->dim[b->rank - 1 - transpose_b];

    Dims dims = {0};
    dims_append(&dims, a, 0, a->rank - 2);
    Shape b_batch = *b;
    b_batch.rank -= 2;
    if (!dims_broadcast(&dims, &b_batch, error) || !dims_to_shape(&dims, &product->batch, error))
        return false;
    dims_push(&dims, product->m);
    dims_push(&dims, product->n);
    if (!set_output(node, &dims, error)) return false;
    product->a = matrix_layout(a, product->batch.rank, transpose_a);
    product->b = matrix_layout(b, product->batch.rank, transpose_b);
    product->c = matrix_layout(&node->outputs[0]->shape, product->batch.rank, false);
    return true;
}

bool shape_fft(Node *node, Error *error) {
    Dims dims = dims_of(input_shape(node, 0));
    List size;
    if (dims.rank < 2)
        return FAIL(error, "an input of %s has fewer than two axes", shape_text(input_shape(node, 0)).text);
    if (!read_list(node->inputs[1], 2, "fft_length", &size, error)) return false;
    const int64_t height = list_at(&size, 0), width = list_at(&size, 1);
    if (MIN(height, width) < 1 || MAX(height, width) > INT32_MAX || height & (height - 1) ||
        width & (width - 1))
        return FAIL(error, "an fft_length of %lld by %lld is not two powers of two", (long long)height,
                    (long long)width);
    node->fft = (FftSize){(int32_t)height, (int32_t)width};
    dims.dim[dims.rank - 2] = height;
    dims.dim[dims.rank - 1] = width / 2 + 1;
    return set_output(node, &dims, error);
}

bool shape_random_bits(Node *node, Error *error) {
    const bool long_counter = node->random.algorithm == RANDOM_PHILOX && tensor_count(node->inputs[0]) == 3;
    node->outputs[1]->shape = node->random.shape;
    return expect_count(node->inputs[0], 2 + long_counter, "state", error) && shape_same(node, error);
}
