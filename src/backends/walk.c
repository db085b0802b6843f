#include "backends/walk.h"

#include <string.h>

Walk walk_point(void) {
    return (Walk){.rank = 1, .rows = 1, .extent = {1}, .stride = {{1, 1, 1, 1}}};
}

static bool continues_outermost(const Walk *walk, const int64_t *stride) {
    const int last = walk->rank - 1;
    for (int i = 0; i < WALK_OPERANDS; i++)
        if (stride[i] != walk->stride[last][i] * walk->extent[last]) return false;
    return true;
}

void walk_extend(Walk *walk, int64_t extent, const int64_t stride[WALK_OPERANDS]) {
    if (extent == 1) return;
    if (walk->extent[0] == 1) {
        walk->extent[0] = extent;
        memcpy(walk->stride[0], stride, sizeof *walk->stride);
    } else if (continues_outermost(walk, stride)) {
        walk->extent[walk->rank - 1] *= extent;
    } else {
        walk->extent[walk->rank] = extent;
        memcpy(walk->stride[walk->rank++], stride, sizeof *walk->stride);
    }
    if (walk->rank > 1 || extent == 0) walk->rows *= extent;
}

// Along the dimension that lies `depth` places before the last; 0 where the tensor is broadcast.
static int64_t stride_at_depth(const Tensor *tensor, int depth) {
    const Shape *shape = &tensor->shape;
    const int axis = shape->rank - 1 - depth;
    if (axis < 0 || shape->dim[axis] == 1) return 0;
    if (depth == 0) return 1;
    return MAX(tensor->pitch, tensor_columns(tensor)) * shape_span(shape, axis + 1, shape->rank - 1);
}

Walk walk_elementwise(const Node *node) {
    const Tensor *out = node->outputs[0];
    Walk walk = walk_point();
    for (int depth = 0; depth < out->shape.rank; depth++) {
        int64_t stride[WALK_OPERANDS] = {stride_at_depth(out, depth)};
        for (int i = 0; i < node->input_count; i++) stride[i + 1] = stride_at_depth(node->inputs[i], depth);
        walk_extend(&walk, out->shape.dim[out->shape.rank - 1 - depth], stride);
    }
    return walk;
}

Walk walk_rotary(const Node *node) {
    const Shape *shape = &node->outputs[0]->shape;
    const HalvedRows *in = node->rotary.operands;
    Walk walk = walk_point();
    walk.extent[0] = tensor_columns(node->outputs[0]) / 2;
    for (int d = shape->rank - 2; d >= 0; d--)
        walk_extend(&walk, shape->dim[d],
                    (int64_t[WALK_OPERANDS]){shape_span(shape, d + 1, shape->rank), in[0].stride[d],
                                             in[1].stride[d], in[2].stride[d]});
    return walk;
}

Walk walk_copy(const StridedCopy *copy) {
    Walk walk = walk_point();
    walk.origin[1] = copy->offset;
    int64_t dense = 1;
    for (int d = copy->rank - 1; d >= 0; d--) {
        walk_extend(&walk, copy->extent[d], (int64_t[WALK_OPERANDS]){dense, copy->stride[d]});
        dense *= copy->extent[d];
    }
    return walk;
}

void walk_reduction(const Node *node, Walk *kept, Walk *reduced) {
    const Tensor *x = node->inputs[0];
    *kept = *reduced = walk_point();
    int64_t dense = 1;
    for (int depth = 0; depth < x->shape.rank; depth++) {
        const int axis = x->shape.rank - 1 - depth;
        const bool reduces = node->axes >> axis & 1;
        const int64_t stride[WALK_OPERANDS] = {reduces ? 0 : dense, stride_at_depth(x, depth)};
        walk_extend(reduces ? reduced : kept, x->shape.dim[axis], stride);
        if (!reduces) dense *= x->shape.dim[axis];
    }
}

Walk walk_singly(const Walk *walk) {
    Walk single = *walk;
    memcpy(single.extent + 1, walk->extent, (size_t)walk->rank * sizeof *walk->extent);
    memcpy(single.stride + 1, walk->stride, (size_t)walk->rank * sizeof *walk->stride);
    memcpy(single.stride[0], walk_point().stride[0], sizeof *single.stride);
    single.rank++;
    single.rows *= walk_length(walk);
    single.extent[0] = 1;
    return single;
}

Cursor walk_seek(const Walk *walk, int64_t row) {
    Cursor at;
    memcpy(at.offset, walk->origin, sizeof at.offset);
    memset(at.index, 0, sizeof at.index);
    for (int d = 1; row > 0 && d < walk->rank; d++) {
        at.index[d] = row % walk->extent[d];
        row /= walk->extent[d];
        for (int i = 0; i < WALK_OPERANDS; i++) at.offset[i] += at.index[d] * walk->stride[d][i];
    }
    return at;
}

// Inlined with a constant size, so that each memcpy of an element is one load and one store.
static inline __attribute__((always_inline)) void move_rows(const Walk *walk, int64_t first, int64_t last,
                                                            int64_t size, char *out, const char *in) {
    const int64_t length = walk_length(walk), out_step = walk_step(walk, 0), in_step = walk_step(walk, 1);
    const bool long_runs = out_step == 1 && in_step == 1 && length > 4;
    Cursor at = walk_seek(walk, first);
    for (int64_t row = first; row < last; row++, walk_next(walk, &at)) {
        char *to = out + at.offset[0] * size;
        const char *from = in + at.offset[1] * size;
        if (long_runs)
            memcpy(to, from, (size_t)(length * size));
        else
            for (int64_t i = 0; i < length; i++)
                memcpy(to + i * out_step * size, from + i * in_step * size, (size_t)size);
    }
}

void walk_move(const Walk *walk, int64_t first, int64_t last, size_t size, void *out, const void *in) {
    switch (size) {
    case 1: move_rows(walk, first, last, 1, out, in); break;
    case 2: move_rows(walk, first, last, 2, out, in); break;
    case 4: move_rows(walk, first, last, 4, out, in); break;
    default: move_rows(walk, first, last, 8, out, in); break;
    }
}

int64_t matrix_offset(const Shape *batch, const MatrixLayout *layout, int64_t index) {
    int64_t offset = 0;
    for (int d = batch->rank - 1; d >= 0; index /= batch->dim[d--])
        offset += index % batch->dim[d] * layout->batch[d];
    return offset;
}
