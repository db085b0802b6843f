// What the shape rules share.
#pragma once

#include "base/maths.h"
#include "graph/shape/rules.h"

// A shape under construction, which may yet turn out too long or too large.
typedef struct {
    int rank;
    int64_t dim[2 * MAX_RANK];
} Dims;

static inline void dims_push(Dims *dims, int64_t size) {
    dims->dim[dims->rank++] = size;
}

// Appends dimensions [first, last) of the shape.
void dims_append(Dims *dims, const Shape *shape, int first, int last);
Dims dims_of(const Shape *shape);
bool dims_to_shape(const Dims *dims, Shape *shape, Error *error);
bool dims_match(const Dims *dims, const Shape *shape);
// Widens `dims` so that the shape broadcasts to it.
bool dims_broadcast(Dims *dims, const Shape *shape, Error *error);

// The values of a shape operand.
typedef struct {
    int count;
    Type type;
    const void *data;
} List;

enum { ANY_COUNT = -1 };
bool read_list(const Tensor *operand, int count, const char *what, List *list, Error *error);
// Saturated to 32 bits, so that a product of two cannot overflow.
int64_t list_at(const List *list, int index);
bool read_number(const Tensor *operand, const char *what, int64_t *number, Error *error);
bool read_dims(const Tensor *operand, Dims *dims, Error *error);
// A negative axis counts from the end.
bool resolve_axis(int64_t given, int rank, int *axis, Error *error);
bool read_one_axis(const Tensor *operand, int rank, int *axis, Error *error);
bool read_axes(const Tensor *operand, int rank, uint32_t *axes, Error *error);

bool expect_rank(const Tensor *tensor, int rank, const char *what, Error *error);
// These two accept NULL.
bool expect_count(const Tensor *tensor, int64_t count, const char *what, Error *error);
// Whether the tensor has a scale for each index of its quantised axis, or only one.
bool expect_scales(const Tensor *tensor, Error *error);

// A rule's last step: gives the first output its shape, and drops the shape operands.
bool set_output(Node *node, const Dims *dims, Error *error);
bool set_output_like(Node *node, const Tensor *tensor, Error *error);

static inline const Shape *input_shape(const Node *node, int index) {
    return &node->inputs[index]->shape;
}

static inline int64_t axis_stride(const Shape *shape, int axis) {
    return shape_span(shape, axis + 1, shape->rank);
}

// Adds an innermost loop to the node's copy.
static inline void copy_push(Node *node, int64_t extent, int64_t stride) {
    node->copy.extent[node->copy.rank] = extent;
    node->copy.stride[node->copy.rank++] = stride;
}
