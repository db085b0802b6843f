#include "passes/positions.h"

#include "passes/strides.h"

// Whether a dimension of this extent and stride runs through whole sequences.
static bool holds_positions(int64_t extent, int64_t stride, int32_t length, int64_t unit) {
    return unit % stride == 0 && extent * stride % (unit * length) == 0;
}

int position_axis(const Tensor *tensor, int32_t length, int64_t unit) {
    const Shape *shape = &tensor->shape;
    if (!tensor_count(tensor) || unit > tensor_count(tensor) || tensor->quant.channels > 1) return -1;
    for (int d = 0; d < shape->rank; d++)
        if (holds_positions(shape->dim[d], shape_span(shape, d + 1, shape->rank), length, unit)) return d;
    return -1;
}

// ---- Boxes

// The dimension of a copy that holds the positions of its output, or -1; and its steps to one position.
static int copy_axis(const StridedCopy *copy, int32_t length, int64_t unit, int64_t *steps) {
    int64_t stride = 1;
    for (int d = copy->rank - 1; d >= 0; stride *= copy->extent[d--]) {
        *steps = unit / stride;
        if (holds_positions(copy->extent[d], stride, length, unit)) return d;
    }
    return -1;
}

// Whether each move in the box keeps within the first position, or goes to another sequence.
static bool stays_at_first_position(const StridedCopy *box, int32_t length, int64_t unit) {
    if (unit <= 0 || unit > INT32_MAX) return false;
    int64_t reach = box->offset % (unit * length);
    for (int d = 0; d < box->rank; d++) {
        if (box->stride[d] < 0) return false;
        if (box->stride[d] % (unit * length)) reach += (box->extent[d] - 1) * box->stride[d];
    }
    return reach < unit;
}

// The unit of the tensor that the box lies in, where `steps` along its `axis` lead to the next position.
static int64_t box_unit(StridedCopy box, int axis, int64_t steps, int32_t length) {
    const int64_t unit = box.stride[axis] * steps;
    box.extent[axis] = steps;
    return stays_at_first_position(&box, length, unit) ? unit : MIXED_POSITIONS;
}

// The same for matrices whose rows, or else whose columns, are whole sequences.
static int64_t stack_unit(const MatrixLayout *layout, const Shape *batch, int32_t rows, int32_t columns,
                          bool by_rows, int32_t length) {
    StridedCopy box = {0};
    for (int d = 0; d < batch->rank; d++) box_push(&box, batch->dim[d], layout->batch[d]);
    box_push(&box, rows, layout->row);
    box_push(&box, columns, layout->column);
    if ((by_rows ? rows : columns) % length) return MIXED_POSITIONS;
    return box_unit(box, batch->rank + !by_rows, 1, length);
}

int64_t first_position_unit(const Node *copy, int32_t length) {
    const Shape *shape = &copy->inputs[0]->shape;
    for (int d = 0; d < shape->rank; d++) {
        const int64_t unit = shape_span(shape, d + 1, shape->rank);
        if (position_axis(copy->inputs[0], length, unit) == d &&
            stays_at_first_position(&copy->copy, length, unit))
            return unit;
    }
    return ALL_POSITIONS;
}

// ---- The operations

static int64_t operand_unit(const Tensor *operand, const Tensor *result, int32_t length, int64_t unit) {
    const int rank = result->shape.rank, axis = position_axis(result, length, unit);
    const Shape shape = shape_with_rank(&operand->shape, rank);
    if (shape.dim[axis] == 1) return ALL_POSITIONS;
    return unit / shape_span(&result->shape, axis + 1, rank) * shape_span(&shape, axis + 1, rank);
}

static int64_t reduced_unit(const Node *node, int32_t length, int64_t unit) {
    const Shape *whole = &node->inputs[0]->shape, kept = reduced_shape(whole, node->axes);
    for (int d = 0; d < kept.rank; d++) {
        const int64_t stride = shape_span(&kept, d + 1, kept.rank);
        if (holds_positions(kept.dim[d], stride, length, unit))
            return unit / stride * shape_span(whole, d + 1, whole->rank);
    }
    return MIXED_POSITIONS;
}

static int64_t part_unit(const Node *node, const Tensor *part, int32_t length, int64_t unit) {
    const Shape *shape = &node->outputs[0]->shape;
    const int axis = position_axis(node->outputs[0], length, unit);
    if (axis >= node->axis) return axis > node->axis ? unit : MIXED_POSITIONS;
    return unit / shape_span(shape, node->axis, shape->rank) *
           (tensor_count(part) / shape_span(shape, 0, node->axis));
}

// For a node that makes each row of its output from `depth` elements of its first input.
static int64_t row_unit(const Node *node, int64_t depth, int64_t unit) {
    const Tensor *output = node->outputs[0];
    if (unit % tensor_columns(output) || tensor_count(node->inputs[0]) != tensor_rows(output) * depth)
        return MIXED_POSITIONS;
    return unit / tensor_columns(output) * depth;
}

static int64_t matmul_unit(const Product *p, int input, int32_t length, int64_t unit) {
    if (stack_unit(&p->c, &p->batch, p->m, p->n, true, length) != unit) return MIXED_POSITIONS;
    return input == 0 ? stack_unit(&p->a, &p->batch, p->m, p->k, true, length) : ALL_POSITIONS;
}

static int64_t attention_unit(const Attention *a, int input, int32_t length, int64_t unit) {
    if (a->queries != length || a->keys != length ||
        stack_unit(&a->out, &a->batch, a->queries, a->width, true, length) != unit)
        return MIXED_POSITIONS;
    switch (input) {
    case 0: return stack_unit(&a->q, &a->batch, a->queries, a->depth, true, length);
    case 1: return stack_unit(&a->k, &a->batch, a->depth, a->keys, false, length);
    case 2: return stack_unit(&a->v, &a->batch, a->keys, a->width, true, length);
    default: return ALL_POSITIONS; // a corner of the mask is read where it lies
    }
}

static int64_t unit_by_operation(const Node *node, int input, int32_t length, int64_t unit) {
    const Tensor *tensor = node->inputs[input];
    switch (node->op) {
    case OP_VIEW: return unit;
    case OP_COPY: {
        int64_t steps = 0;
        const int axis = copy_axis(&node->copy, length, unit, &steps);
        return axis < 0 ? MIXED_POSITIONS : box_unit(node->copy, axis, steps, length);
    }
    case OP_CONCAT: return part_unit(node, tensor, length, unit);
    case OP_ELEMENTWISE: return operand_unit(tensor, node->outputs[0], length, unit);
    case OP_REDUCE: return reduced_unit(node, length, unit);
    case OP_FULLY_CONNECTED:
        return input ? ALL_POSITIONS : row_unit(node, tensor_columns(node->inputs[1]), unit);
    case OP_NORMALISE:
    case OP_SOFTMAX:
    case OP_LOG_SOFTMAX: return input ? ALL_POSITIONS : row_unit(node, tensor_columns(tensor), unit);
    case OP_MATMUL: return matmul_unit(&node->product, input, length, unit);
    case OP_ATTENTION: return attention_unit(&node->attention, input, length, unit);
    default: return MIXED_POSITIONS;
    }
}

int64_t input_unit(const Node *node, int input, int32_t length, int64_t unit) {
    if (!tensor_count(node->inputs[input])) return MIXED_POSITIONS;
    const int64_t found = unit_by_operation(node, input, length, unit);
    return found > 0 && position_axis(node->inputs[input], length, found) < 0 ? MIXED_POSITIONS : found;
}

// ---- Shortening

// Sequences come closer together. Within one, nothing moves.
static void shorten_distance(int64_t *distance, int32_t length, int64_t unit, int32_t rows) {
    *distance -= *distance / (unit * length) * unit * (length - rows);
}

static void shorten_layout(MatrixLayout *layout, int32_t length, int64_t unit, int32_t rows) {
    for (int d = 0; d < MAX_RANK; d++) shorten_distance(&layout->batch[d], length, unit, rows);
    shorten_distance(&layout->row, length, unit, rows);
    shorten_distance(&layout->column, length, unit, rows);
}

void shorten_input(Node *node, int input, int32_t length, int64_t unit, int32_t rows) {
    Attention *a = &node->attention;
    if (node->op == OP_ATTENTION)
        shorten_layout(input == 0 ? &a->q : input == 1 ? &a->k : &a->v, length, unit, rows);
    if (node->op == OP_MATMUL) shorten_layout(&node->product.a, length, unit, rows);
    if (node->op != OP_COPY) return;
    shorten_distance(&node->copy.offset, length, unit, rows);
    for (int d = 0; d < node->copy.rank; d++) shorten_distance(&node->copy.stride[d], length, unit, rows);
}

Shape shortened_shape(const Tensor *tensor, int32_t length, int64_t unit, int32_t rows) {
    Shape shape = tensor->shape;
    int32_t *dim = &shape.dim[position_axis(tensor, length, unit)];
    *dim = *dim / length * rows;
    return shape;
}

void shorten_output(Node *node, int32_t length, int64_t unit, int32_t rows) {
    node->outputs[0]->shape = shortened_shape(node->outputs[0], length, unit, rows);
    if (node->op == OP_ATTENTION) {
        node->attention.queries = node->attention.keys = rows;
        shorten_layout(&node->attention.out, length, unit, rows);
    } else if (node->op == OP_MATMUL) {
        node->product.m = node->product.m / length * rows;
        shorten_layout(&node->product.c, length, unit, rows);
    } else if (node->op == OP_COPY) {
        int64_t steps = 0;
        int64_t *extent = &node->copy.extent[copy_axis(&node->copy, length, unit, &steps)];
        *extent = *extent / length * rows;
    }
}
