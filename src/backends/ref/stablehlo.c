// StableHLO's general gather, scatter, padding and windows, which work on blocks of any rank.
#include "backends/ref/kernels.h"
#include "backends/ref/values.h"
#include "backends/walk.h"

#include <string.h>

// Sets each a, in `out`, to an expression of it and b, in `in`.
#define COMBINE(expression)                                                                                  \
    if (out_step == 0) {                                                                                     \
        T a = *as;                                                                                           \
        for (int64_t i = 0; i < count; i++) {                                                                \
            const T b = bs[i * in_step];                                                                     \
            a = (T)(expression);                                                                             \
        }                                                                                                    \
        *as = a;                                                                                             \
    } else {                                                                                                 \
        for (int64_t i = 0; i < count; i++) {                                                                \
            const T a = as[adjacent ? i : i * out_step], b = bs[adjacent ? i : i * in_step];                 \
            as[adjacent ? i : i * out_step] = (T)(expression);                                               \
        }                                                                                                    \
    }

// Applies the node's reduction to each of `count` outputs and inputs. A step of 0 stays on one output.
static void combine_row(const Node *node, void *out, int64_t out_step, const void *in, int64_t in_step,
                        int64_t count) {
    const bool adjacent = out_step == 1 && in_step == 1;
    WITH_NUMBER(T, node->outputs[0]->type, {
        T *as = out;
        const T *bs = in;
        switch (node->reduction) {
        case REDUCE_SUM: COMBINE(WRAPPING(a) + WRAPPING(b)) break;
        case REDUCE_PRODUCT: COMBINE(WRAPPING(a) * WRAPPING(b)) break;
        case REDUCE_MAX: COMBINE(MAX(a, b)) break;
        default: COMBINE(MIN(a, b)) break;
        }
    })
}

// Operand 0 of the walk is the output, and operand 1 is `in`.
static void combine(const Call *call, const Walk *walk, const Tensor *in) {
    const size_t size = type_size(in->type);
    if (call->node->reduction == REDUCE_LAST) {
        walk_move(walk, 0, walk->rows, size, call->out->data, in->data);
        return;
    }
    Cursor at = walk_seek(walk, 0);
    for (int64_t row = 0; row < walk->rows; row++, walk_next(walk, &at))
        combine_row(call->node, (char *)call->out->data + at.offset[0] * (int64_t)size, walk_step(walk, 0),
                    (const char *)in->data + at.offset[1] * (int64_t)size, walk_step(walk, 1),
                    walk_length(walk));
}

static int64_t stride_of(const Tensor *tensor, int axis) {
    return shape_span(&tensor->shape, axis + 1, tensor->shape.rank);
}

// In rows of one block each. Operand 0 is the dense tensor, and operand 1 the indices.
static void walk_batch(const IndexedBlocks *blocks, Walk *walk) {
    *walk = walk_point();
    for (int i = blocks->batch.rank - 1; i >= 0; i--)
        walk_extend(walk, blocks->batch.dim[i],
                    (int64_t[WALK_OPERANDS]){blocks->dense_batch_stride[i], blocks->index_batch_stride[i]});
    *walk = walk_singly(walk);
}

// Over a block of `size`. Operand `whole` is x, and the other one the dense tensor.
static void walk_block(const Call *call, const Shape *size, int whole, Walk *walk) {
    *walk = walk_point();
    for (int axis = size->rank - 1; axis >= 0; axis--) {
        int64_t stride[WALK_OPERANDS] = {0};
        stride[whole] = stride_of(call->x, axis);
        stride[!whole] = call->node->blocks.dense_stride[axis];
        walk_extend(walk, size->dim[axis], stride);
    }
}

// Where a block starts along the axis that entry `entry` of its vector is for.
static int64_t start_of(const Node *node, const Cursor *block, int entry) {
    const int64_t start =
        integer_at(node->inputs[1], block->offset[1] + (int64_t)entry * node->blocks.entry_stride);
    return CLAMP(start, INT32_MIN, INT32_MAX);
}

bool ref_gather_blocks(const Call *call) {
    const IndexedBlocks *blocks = &call->node->blocks;
    Walk batch, block;
    walk_batch(blocks, &batch);
    walk_block(call, &blocks->size, 1, &block);
    Cursor at = walk_seek(&batch, 0);
    for (int64_t i = 0; i < batch.rows; i++, walk_next(&batch, &at)) {
        block.origin[0] = at.offset[0];
        block.origin[1] = 0;
        for (int entry = 0; entry < blocks->axes.rank; entry++) {
            const int axis = blocks->axes.dim[entry];
            const int64_t start = start_of(call->node, &at, entry);
            block.origin[1] +=
                CLAMP(start, 0, call->x->shape.dim[axis] - blocks->size.dim[axis]) * stride_of(call->x, axis);
        }
        walk_move(&block, 0, block.rows, type_size(call->x->type), call->out->data, call->x->data);
    }
    return true;
}

// The part of a block that lies inside x: its size, and where it starts in x and in the updates. False if
// there is none.
static bool clip_block(const Call *call, const Cursor *at, Shape *size, int64_t origin[2]) {
    const IndexedBlocks *blocks = &call->node->blocks;
    int64_t start[MAX_RANK] = {0};
    for (int entry = 0; entry < blocks->axes.rank; entry++)
        start[blocks->axes.dim[entry]] = start_of(call->node, at, entry);
    size->rank = blocks->size.rank;
    origin[0] = 0;
    origin[1] = at->offset[0];
    for (int axis = 0; axis < size->rank; axis++) {
        const int32_t length = call->x->shape.dim[axis];
        const int64_t first = MAX(start[axis], 0), end = MIN(start[axis] + blocks->size.dim[axis], length);
        if (first >= end) return false;
        size->dim[axis] = (int32_t)(end - first);
        origin[0] = origin[0] * length + first;
        origin[1] += (first - start[axis]) * blocks->dense_stride[axis];
    }
    return true;
}

bool ref_scatter_blocks(const Call *call) {
    const Tensor *updates = call->node->inputs[2];
    ref_view(call);
    if (tensor_count(updates) == 0) return true;
    Walk batch, block;
    Shape walked = call->node->blocks.size, size;
    walk_batch(&call->node->blocks, &batch);
    walk_block(call, &walked, 0, &block);
    Cursor at = walk_seek(&batch, 0);
    for (int64_t i = 0; i < batch.rows; i++, walk_next(&batch, &at)) {
        int64_t origin[2];
        if (!clip_block(call, &at, &size, origin)) continue;
        if (!shape_equal(&size, &walked)) {
            walked = size;
            walk_block(call, &walked, 0, &block);
        }
        memcpy(block.origin, origin, sizeof origin);
        combine(call, &block, updates);
    }
    return true;
}

bool ref_spread(const Call *call) {
    const SpreadAxes *spread = &call->node->spread;
    const size_t size = type_size(call->out->type);
    fill_elements(call->out->data, tensor_count(call->out), call->node->inputs[1]->data, size);
    Walk walk = walk_point();
    for (int axis = call->x->shape.rank - 1; axis >= 0; axis--) {
        const int64_t start = spread->start[axis], step = spread->step[axis];
        const int64_t room = divide_up(MAX(call->out->shape.dim[axis] - start, 0), step);
        const int64_t first = divide_up(MAX(-start, 0), step), end = MIN(room, call->x->shape.dim[axis]);
        if (first >= end) return true;
        const int64_t out_stride = stride_of(call->out, axis), in_stride = stride_of(call->x, axis);
        walk.origin[0] += (start + first * step) * out_stride;
        walk.origin[1] += first * in_stride;
        walk_extend(&walk, end - first, (int64_t[WALK_OPERANDS]){step * out_stride, in_stride});
    }
    walk_move(&walk, 0, walk.rows, size, call->out->data, call->x->data);
    return true;
}

static void walk_outputs(const Call *call, int first, int last, Walk *walk) {
    for (int axis = last - 1; axis >= first; axis--)
        walk_extend(walk, call->out->shape.dim[axis],
                    (int64_t[WALK_OPERANDS]){stride_of(call->out, axis),
                                             stride_of(call->x, axis) * call->node->box.stride[axis]});
}

// One walk visits every pair of an output and a place in its window. It runs along the last axis of the
// output or along that of the window, whichever is longer.
bool ref_reduce_window(const Call *call) {
    const BoxWindow *box = &call->node->box;
    const int rank = call->x->shape.rank;
    fill_elements(call->out->data, tensor_count(call->out), call->node->inputs[1]->data,
                  type_size(call->out->type));
    int last = rank - 1;
    while (last > 0 && call->x->shape.dim[last] == 1) last--;
    const int outer = rank && call->out->shape.dim[last] >= box->size[last] ? last : rank;
    Walk walk = walk_point();
    walk_outputs(call, outer, rank, &walk);
    for (int axis = rank - 1; axis >= 0; axis--)
        walk_extend(&walk, box->size[axis],
                    (int64_t[WALK_OPERANDS]){0, stride_of(call->x, axis) * box->dilation[axis]});
    walk_outputs(call, 0, outer, &walk);
    combine(call, &walk, call->x);
    return true;
}
