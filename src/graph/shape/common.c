#include "graph/shape/common.h"

#include "graph/constant.h"
#include "graph/graph.h"

void dims_append(Dims *dims, const Shape *shape, int first, int last) {
    for (int i = first; i < last; i++) dims_push(dims, shape->dim[i]);
}

Dims dims_of(const Shape *shape) {
    Dims dims = {0};
    dims_append(&dims, shape, 0, shape->rank);
    return dims;
}

bool dims_to_shape(const Dims *dims, Shape *shape, Error *error) {
    if (dims->rank > MAX_RANK) return FAIL(error, "a rank of %d is above %d", dims->rank, MAX_RANK);
    *shape = (Shape){.rank = dims->rank};
    for (int i = 0; i < dims->rank; i++) {
        if (dims->dim[i] < 0 || dims->dim[i] > INT32_MAX)
            return FAIL(error, "dimension %d would have size %lld", i, (long long)dims->dim[i]);
        shape->dim[i] = (int32_t)dims->dim[i];
    }
    return shape_is_valid(shape) || FAIL(error, "shape %s has too many elements", shape_text(shape).text);
}

bool dims_match(const Dims *dims, const Shape *shape) {
    Shape wanted;
    return dims_to_shape(dims, &wanted, NULL) && shape_equal(&wanted, shape);
}

bool dims_broadcast(Dims *dims, const Shape *shape, Error *error) {
    Dims wide = {.rank = MAX(dims->rank, shape->rank)};
    for (int back = 1; back <= wide.rank; back++) {
        const int64_t a = back <= dims->rank ? dims->dim[dims->rank - back] : 1;
        const int64_t b = back <= shape->rank ? shape->dim[shape->rank - back] : 1;
        if (a != b && a != 1 && b != 1)
            return FAIL(error, "cannot broadcast %s against a dimension of size %lld", shape_text(shape).text,
                        (long long)a);
        wide.dim[wide.rank - back] = a == 1 ? b : a;
    }
    *dims = wide;
    return true;
}

bool read_list(const Tensor *operand, int count, const char *what, List *list, Error *error) {
    if (!operand->constant) return FAIL(error, "the %s must be known before running", what);
    *list = (List){(int)tensor_count(operand), operand->type, operand->constant->stored};
    return count == ANY_COUNT || expect_count(operand, count, what, error);
}

int64_t list_at(const List *list, int index) {
    if (type_size(list->type) == 1) return ((const int8_t *)list->data)[index];
    if (list->type == TYPE_I16) return ((const int16_t *)list->data)[index];
    if (list->type == TYPE_I32) return ((const int32_t *)list->data)[index];
    const int64_t value = ((const int64_t *)list->data)[index];
    return CLAMP(value, INT32_MIN, (int64_t)INT32_MAX + 1);
}

bool read_number(const Tensor *operand, const char *what, int64_t *number, Error *error) {
    List list;
    if (!read_list(operand, 1, what, &list, error)) return false;
    *number = list_at(&list, 0);
    return true;
}

bool read_dims(const Tensor *operand, Dims *dims, Error *error) {
    List list;
    if (!read_list(operand, ANY_COUNT, "shape", &list, error)) return false;
    if (list.count > MAX_RANK) return FAIL(error, "a rank of %d is above %d", list.count, MAX_RANK);
    *dims = (Dims){0};
    for (int i = 0; i < list.count; i++) dims_push(dims, list_at(&list, i));
    return true;
}

bool resolve_axis(int64_t given, int rank, int *axis, Error *error) {
    if (given < -rank || given >= rank)
        return FAIL(error, "axis %lld is out of range for rank %d", (long long)given, rank);
    *axis = (int)(given < 0 ? given + rank : given);
    return true;
}

bool read_one_axis(const Tensor *operand, int rank, int *axis, Error *error) {
    int64_t given;
    return read_number(operand, "axis", &given, error) && resolve_axis(given, rank, axis, error);
}

bool read_axes(const Tensor *operand, int rank, uint32_t *axes, Error *error) {
    List list;
    if (!read_list(operand, ANY_COUNT, "axes", &list, error)) return false;
    *axes = 0;
    for (int i = 0; i < list.count; i++) {
        int axis;
        if (!resolve_axis(list_at(&list, i), rank, &axis, error)) return false;
        *axes |= 1U << axis;
    }
    return true;
}

bool expect_rank(const Tensor *tensor, int rank, const char *what, Error *error) {
    return tensor->shape.rank == rank ||
           FAIL(error, "the %s must have rank %d, not shape %s", what, rank, shape_text(&tensor->shape).text);
}

bool expect_count(const Tensor *tensor, int64_t count, const char *what, Error *error) {
    return !tensor || tensor_count(tensor) == count ||
           FAIL(error, "the %s must have %lld elements, not shape %s", what, (long long)count,
                shape_text(&tensor->shape).text);
}

bool expect_scales(const Tensor *tensor, Error *error) {
    if (!tensor || tensor->quant.channels <= 1) return true;
    const int axis = tensor->quant.axis;
    return (axis >= 0 && axis < tensor->shape.rank && tensor->shape.dim[axis] == tensor->quant.channels) ||
           FAIL(error, "%d scales do not fit axis %d of shape %s", tensor->quant.channels, axis,
                shape_text(&tensor->shape).text);
}

bool set_output(Node *node, const Dims *dims, Error *error) {
    for (uint32_t drop = node->shape_operands | node->measured_operands; drop; drop &= drop - 1) {
        node_set_input(node, node->input_count - 1, NULL);
        node->input_count--;
    }
    node->shape_operands = node->measured_operands = 0;
    return dims_to_shape(dims, &node->outputs[0]->shape, error) && expect_scales(node->outputs[0], error);
}

bool set_output_like(Node *node, const Tensor *tensor, Error *error) {
    const Dims dims = dims_of(&tensor->shape);
    return set_output(node, &dims, error);
}
