// Moving elements: views, strided copies, concatenation, padding, and slices placed at run time.
#include "backends/ref/kernels.h"
#include "backends/ref/values.h"
#include "backends/walk.h"
#include "graph/constant.h"

#include <inttypes.h>
#include <string.h>

bool ref_view(const Call *call) {
    if (call->out->data != call->x->data) memcpy(call->out->data, call->x->data, tensor_bytes(call->out));
    return true;
}

bool ref_nibbles(const Call *call) {
    unpack_nibbles(call->x->data, tensor_count(call->x), call->out->data);
    return true;
}

static void gather_strided(const Call *call, const StridedCopy *copy) {
    const Walk walk = walk_copy(copy);
    walk_move(&walk, 0, walk.rows, type_size(call->out->type), call->out->data, call->x->data);
}

bool ref_copy(const Call *call) {
    gather_strided(call, &call->node->copy);
    return true;
}

bool ref_concat(const Call *call) {
    const int64_t rows = shape_span(&call->out->shape, 0, call->node->axis);
    const int64_t width = tensor_count(call->out) / rows;
    int64_t column = 0;
    for (int i = 0; i < call->node->input_count; i++) {
        const Tensor *part = call->node->inputs[i];
        const int64_t length = tensor_count(part) / rows;
        Walk walk = walk_point();
        walk_extend(&walk, length, (int64_t[WALK_OPERANDS]){1, 1});
        walk_extend(&walk, rows, (int64_t[WALK_OPERANDS]){width, length});
        walk_move(&walk, 0, walk.rows, type_size(part->type), element(call->out, column), part->data);
        column += length;
    }
    return true;
}

typedef struct {
    const Padding *padding;
    const Shape *in, *out;
    int last_axis; // the last that is padded
    size_t size;
    const void *value;
} Pad;

// Writes one block of the output, from `axis` inwards: first what lies inside the input, then the borders,
// which a mirror copies from the slices just written.
static void pad_block(const Pad *pad, int axis, char *out, const char *in) {
    const int64_t slice = shape_span(pad->out, axis + 1, pad->out->rank), bytes = slice * (int64_t)pad->size;
    const int64_t in_bytes = shape_span(pad->in, axis + 1, pad->in->rank) * (int64_t)pad->size;
    const int64_t first = pad->padding->before[axis], end = first + pad->in->dim[axis];
    const int64_t after = pad->out->dim[axis] - end;
    if (axis == pad->last_axis)
        memcpy(out + first * bytes, in, (size_t)((end - first) * bytes));
    else
        for (int64_t i = first; i < end; i++)
            pad_block(pad, axis + 1, out + i * bytes, in + (i - first) * in_bytes);

    if (pad->padding->mode == PAD_CONSTANT) {
        fill_elements(out, first * slice, pad->value, pad->size);
        fill_elements(out + end * bytes, after * slice, pad->value, pad->size);
        return;
    }
    const int skip = pad->padding->mode == PAD_REFLECT;
    for (int64_t i = 0; i < first; i++)
        memcpy(out + (first - 1 - i) * bytes, out + (first + skip + i) * bytes, (size_t)bytes);
    for (int64_t i = 0; i < after; i++)
        memcpy(out + (end + i) * bytes, out + (end - 1 - skip - i) * bytes, (size_t)bytes);
}

bool ref_pad(const Call *call) {
    int64_t zero = 0;
    WITH_INTEGER(T, call->out->type, memcpy(&zero, &(T){(T)call->out->quant.zero_point}, sizeof(T)))
    const Tensor *value = node_input(call->node, 1);
    Pad pad = {&call->node->pad,           &call->x->shape, &call->out->shape, -1, type_size(call->out->type),
               value ? value->data : &zero};
    for (int axis = 0; axis < pad.in->rank; axis++)
        if (pad.in->dim[axis] != pad.out->dim[axis]) pad.last_axis = axis;

    if (pad.last_axis < 0) return ref_view(call);
    if (tensor_count(call->x) == 0)
        fill_elements(call->out->data, tensor_count(call->out), pad.value, pad.size);
    else
        pad_block(&pad, 0, call->out->data, call->x->data);
    return true;
}

// The block of shape `block` at the start of `whole`.
static StridedCopy corner_block(const Shape *whole, const Shape *block) {
    StridedCopy copy = {.rank = whole->rank};
    for (int axis = 0; axis < whole->rank; axis++) {
        copy.extent[axis] = block->dim[axis];
        copy.stride[axis] = shape_span(whole, axis + 1, whole->rank);
    }
    return copy;
}

bool ref_dynamic_slice(const Call *call) {
    StridedCopy copy = corner_block(&call->x->shape, &call->out->shape);
    for (int axis = 0; axis < copy.rank; axis++) {
        const int64_t start = integer_at(call->node->inputs[1], axis);
        if (start < 0 || start > call->x->shape.dim[axis] - copy.extent[axis])
            return FAIL(call->error, "start %" PRId64 " is out of range for a slice %s of %s", start,
                        shape_text(&call->out->shape).text, shape_text(&call->x->shape).text);
        copy.offset += start * copy.stride[axis];
    }
    gather_strided(call, &copy);
    return true;
}

bool ref_update_slice(const Call *call) {
    const Tensor *block = call->node->inputs[1];
    const Shape *shape = &call->out->shape;
    const size_t size = type_size(block->type);
    int64_t origin = 0, strides[MAX_RANK], length = 1, last = 0; // `last` is how far the block reaches
    for (int axis = shape->rank - 1; axis >= 0; length *= shape->dim[axis--]) {
        const int64_t start = integer_at(call->node->inputs[2], axis);
        origin += CLAMP(start, 0, shape->dim[axis] - block->shape.dim[axis]) * length;
        last += (block->shape.dim[axis] - 1) * length;
        strides[axis] = length;
    }
    ref_view(call);
    if (last + 1 == tensor_count(block)) {
        memcpy(element(call->out, origin), block->data, tensor_bytes(block));
        return true;
    }
    Walk walk = walk_point();
    walk.origin[0] = origin;
    for (int axis = shape->rank - 1; axis >= 0; axis--)
        walk_extend(
            &walk, block->shape.dim[axis],
            (int64_t[WALK_OPERANDS]){strides[axis], shape_span(&block->shape, axis + 1, shape->rank)});
    walk_move(&walk, 0, walk.rows, size, call->out->data, block->data);
    return true;
}

bool ref_dynamic_reverse(const Call *call) {
    const Tensor *axes = call->node->inputs[1];
    StridedCopy copy = corner_block(&call->x->shape, &call->x->shape);
    for (int64_t i = 0; i < tensor_count(axes); i++) {
        int axis;
        if (!read_axis(axes, i, copy.rank, &axis, call->error)) return false;
        copy.offset += (copy.extent[axis] - 1) * copy.stride[axis];
        copy.stride[axis] = -copy.stride[axis];
    }
    gather_strided(call, &copy);
    return true;
}

size_t ref_reverse_runs_scratch(const Node *node) {
    return (size_t)tensor_count(node->inputs[1]) * sizeof(int32_t);
}

// x is seen as [outer, first, middle, second] blocks of `bytes`. One of first and second is time, and the
// other the batch.
static inline void reverse_runs(const Call *call, const int32_t *lengths, size_t bytes) {
    const Shape *shape = &call->x->shape;
    const SequenceAxes axes = call->node->sequences;
    const int first = MIN(axes.batch_axis, axes.time_axis), second = MAX(axes.batch_axis, axes.time_axis);
    const int64_t rows = shape_span(shape, 0, first + 1), middle = shape_span(shape, first + 1, second);
    const int64_t columns = shape->dim[second];
    const bool time_first = axes.time_axis == first;
    const int64_t time_stride = (time_first ? middle * columns : 1) * (int64_t)bytes;
    const char *in = call->x->data;
    char *out = call->out->data;
    for (int64_t row = 0, i = 0; row < rows; row++, i = i + 1 == shape->dim[first] ? 0 : i + 1)
        for (int64_t m = 0; m < middle; m++)
            for (int64_t j = 0; j < columns; j++, in += bytes, out += bytes) {
                const int64_t time = time_first ? i : j, length = lengths[time_first ? j : i];
                memcpy(out, in + (time < length ? length - 1 - 2 * time : 0) * time_stride, bytes);
            }
}

bool ref_reverse_runs(const Call *call) {
    const Shape *shape = &call->x->shape;
    const SequenceAxes axes = call->node->sequences;
    int32_t *lengths = call->scratch;
    for (int64_t i = 0; i < shape->dim[axes.batch_axis]; i++) {
        const int64_t length = integer_at(call->node->inputs[1], i);
        if (length > shape->dim[axes.time_axis])
            return FAIL(call->error, "a length of %" PRId64 " is above %d", length,
                        shape->dim[axes.time_axis]);
        lengths[i] = (int32_t)MAX(length, 0);
    }
    const int64_t inner = shape_span(shape, MAX(axes.batch_axis, axes.time_axis) + 1, shape->rank);
    const size_t bytes = (size_t)inner * type_size(call->x->type);
    if (bytes == sizeof(float)) // with a constant size, memcpy is a move
        reverse_runs(call, lengths, sizeof(float));
    else
        reverse_runs(call, lengths, bytes);
    return true;
}

bool ref_set_diagonal(const Call *call) {
    const Shape *shape = &call->x->shape;
    const int64_t rows = shape->dim[shape->rank - 2], columns = shape->dim[shape->rank - 1],
                  length = MIN(rows, columns);
    Walk walk = walk_point();
    walk_extend(&walk, length, (int64_t[WALK_OPERANDS]){columns + 1, 1});
    walk_extend(&walk, shape_span(shape, 0, shape->rank - 2),
                (int64_t[WALK_OPERANDS]){rows * columns, length});
    ref_view(call);
    walk_move(&walk, 0, walk.rows, type_size(call->x->type), call->out->data, call->node->inputs[1]->data);
    return true;
}
