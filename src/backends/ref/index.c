// Operations on positions: gathering, scattering, and tensors made from indices.
#include "backends/ref/kernels.h"
#include "backends/ref/values.h"
#include "graph/constant.h"

#include <inttypes.h>
#include <string.h>

enum { LARGE_TABLE_BYTES = 1 << 20 };

static bool out_of_range(int64_t index, int32_t size, Error *error) {
    return FAIL(error, "index %" PRId64 " is out of range for a dimension of size %d", index, size);
}

// Turns rows [first, first + count) of indices into the numbers of the blocks they pick. Each row indexes
// `depth` dimensions, of the sizes in `dim`.
static bool find_blocks(const Tensor *indices, int64_t first, int64_t count, int depth, const int32_t *dim,
                        int64_t *blocks, Error *error) {
    memset(blocks, 0, (size_t)count * sizeof *blocks);
    for (int d = 0; d < depth; d++)
        WITH_INTEGER(T, indices->type, {
            const T *column = (const T *)indices->data + first * depth + d;
            for (int64_t i = 0; i < count; i++) {
                const int64_t index = column[i * depth];
                if (index < 0 || index >= dim[d]) return out_of_range(index, dim[d], error);
                blocks[i] = blocks[i] * dim[d] + index;
            }
        })
    return true;
}

// `count` blocks of `bytes` from each of `rows` rows. The pitches are in blocks.
typedef struct {
    const int64_t *blocks;
    int64_t count, bytes, rows, out_pitch, in_pitch;
} Picks;

#define PICK(size)                                                                                           \
    for (int64_t row = 0; row < picks.rows;                                                                  \
         row++, out += picks.out_pitch * (size), in += picks.in_pitch * (size))                              \
        for (int64_t i = 0; i < picks.count; i++)                                                            \
    memcpy(out + i * (size), in + picks.blocks[i] * (size), (size_t)(size))

static void pick_blocks(char *out, const char *in, Picks picks) {
    // With a constant size, memcpy is a move or two.
    switch (picks.bytes) {
    case 1: PICK(1); break;
    case 2: PICK(2); break;
    case 3: PICK(3); break;
    case 4: PICK(4); break;
    case 8: PICK(8); break;
    case 12: PICK(12); break;
    case 16: PICK(16); break;
    default: PICK(picks.bytes); break;
    }
}

// A large embedding table is converted row by row as it is read. Converting it beforehand would make it
// several times larger, for the sake of a few rows.
bool gathers_as_stored(const Node *node) {
    const Tensor *x = node_input(node, 0);
    return node->op == OP_GATHER && x->constant && !constant_is_plain(x) && node->gather.axis == 0 &&
           tensor_bytes(x) > LARGE_TABLE_BYTES && tensor_columns(x) >= SHORT_ROW;
}

bool ref_gather(const Call *call) {
    const Tensor *indices = call->node->inputs[1];
    const Shape *shape = &call->x->shape;
    const int axis = call->node->gather.axis, batch_rank = call->node->gather.batch_rank;
    const int64_t batches = shape_span(shape, 0, batch_rank), outer = shape_span(shape, batch_rank, axis);
    const int64_t inner = shape_span(shape, axis + 1, shape->rank),
                  picks = shape_span(&indices->shape, batch_rank, indices->shape.rank);
    const int64_t bytes = inner * (int64_t)type_size(call->x->type), only = integer_at(indices, 0);
    // One block, as when a loop takes its next input, needs none of the set-up below.
    if (batches * outer * picks == 1 && call->x->data && only >= 0 && only < shape->dim[axis]) {
        memcpy(call->out->data, (const char *)call->x->data + only * bytes, (size_t)bytes);
        return true;
    }
    int64_t blocks[CHUNK];
    for (int64_t batch = 0; batch < batches; batch++)
        for (int64_t first = 0; first < picks; first += CHUNK) {
            const int64_t count = MIN(CHUNK, picks - first);
            if (!find_blocks(indices, batch * picks + first, count, 1, &shape->dim[axis], blocks,
                             call->error))
                return false;
            if (gathers_as_stored(call->node))
                for (int64_t i = 0; i < count; i++)
                    constant_expand(call->x, blocks[i] * inner, inner,
                                    element(call->out, (first + i) * inner));
            else
                pick_blocks(element(call->out, (batch * outer * picks + first) * inner),
                            element(call->x, batch * outer * shape->dim[axis] * inner),
                            (Picks){blocks, count, bytes, outer, picks, shape->dim[axis]});
        }
    return true;
}

bool ref_gather_nd(const Call *call) {
    const Tensor *indices = call->node->inputs[1];
    const Shape *shape = &call->x->shape;
    const int depth = tensor_columns(indices);
    const int64_t picks = tensor_rows(indices), inner = shape_span(shape, depth, shape->rank);
    int64_t blocks[CHUNK];
    for (int64_t first = 0; first < picks; first += CHUNK) {
        const int64_t count = MIN(CHUNK, picks - first);
        if (!find_blocks(indices, first, count, depth, shape->dim, blocks, call->error)) return false;
        pick_blocks(element(call->out, first * inner), call->x->data,
                    (Picks){blocks, count, inner * (int64_t)type_size(call->x->type), .rows = 1});
    }
    return true;
}

static void add_blocks(Tensor *out, const void *updates, const int64_t *blocks, int64_t count,
                       int64_t inner) {
    const bool logical = out->type == TYPE_BOOL;
    WITH_NUMBER(T, out->type, {
        for (int64_t i = 0; i < count; i++) {
            T *sums = (T *)out->data + blocks[i] * inner;
            const T *terms = (const T *)updates + i * inner;
            for (int64_t j = 0; j < inner; j++)
                sums[j] = logical ? MAX(sums[j], terms[j]) : (T)(WRAPPING(sums[j]) + WRAPPING(terms[j]));
        }
    })
}

bool ref_scatter_nd(const Call *call) {
    const Tensor *indices = call->x, *updates = call->node->inputs[1];
    const Shape *shape = &call->out->shape;
    const int depth = tensor_columns(indices);
    const int64_t picks = tensor_rows(indices), inner = shape_span(shape, depth, shape->rank);
    memset(call->out->data, 0, tensor_bytes(call->out));
    int64_t blocks[CHUNK];
    for (int64_t first = 0; first < picks; first += CHUNK) {
        const int64_t count = MIN(CHUNK, picks - first);
        if (!find_blocks(indices, first, count, depth, shape->dim, blocks, call->error)) return false;
        add_blocks(call->out, element(updates, first * inner), blocks, count, inner);
    }
    return true;
}

bool ref_sparse_to_dense(const Call *call) {
    const Tensor *indices = call->x, *values = call->node->inputs[1];
    const Shape *shape = &call->out->shape;
    const size_t size = type_size(values->type);
    const int64_t picks = indices->shape.rank > 1 ? tensor_rows(indices) : tensor_count(indices);
    fill_elements(call->out->data, tensor_count(call->out), call->node->inputs[2]->data, size);
    for (int64_t i = 0, place; i < picks; i++) {
        if (!find_blocks(indices, i, 1, shape->rank, shape->dim, &place, call->error)) return false;
        memcpy(element(call->out, place), element(values, values->shape.rank ? i : 0), size);
    }
    return true;
}

// An index that matches no position is no error here: it gives a row of `off`.
bool ref_one_hot(const Call *call) {
    const Shape *shape = &call->out->shape;
    const int axis = call->node->axis;
    const int64_t outer = shape_span(shape, 0, axis), inner = shape_span(shape, axis + 1, shape->rank);
    const size_t size = type_size(call->out->type);
    fill_elements(call->out->data, tensor_count(call->out), call->node->inputs[2]->data, size);
    for (int64_t row = 0; row < outer; row++)
        for (int64_t i = 0; i < inner; i++) {
            const int64_t index = integer_at(call->x, row * inner + i);
            if (index < 0 || index >= shape->dim[axis]) continue;
            memcpy(element(call->out, (row * shape->dim[axis] + index) * inner + i),
                   call->node->inputs[1]->data, size);
        }
    return true;
}

bool ref_range(const Call *call) {
    const int64_t count = tensor_count(call->out);
    WITH_NUMBER(T, call->out->type, {
        const T delta = *(const T *)call->node->inputs[1]->data;
        T value = *(const T *)call->x->data;
        for (int64_t i = 0; i < count; i++) {
            ((T *)call->out->data)[i] = value;
            value = (T)(WRAPPING(value) + WRAPPING(delta));
        }
    })
    return true;
}

bool ref_shape(const Call *call) {
    for (int64_t i = 0; i < tensor_count(call->out); i++)
        set_integer(call->out, i, call->node->literal.dim[i]);
    return true;
}

static int64_t size_from_end(const Tensor *shape, int64_t back) {
    return back <= tensor_count(shape) ? integer_at(shape, tensor_count(shape) - back) : 1;
}

bool ref_broadcast_args(const Call *call) {
    const int64_t rank = tensor_count(call->out);
    for (int64_t back = 1; back <= rank; back++) {
        const int64_t a = size_from_end(call->x, back), b = size_from_end(call->node->inputs[1], back);
        if (a != b && a != 1 && b != 1)
            return FAIL(call->error, "sizes %lld and %lld do not broadcast", (long long)a, (long long)b);
        set_integer(call->out, rank - back, a == 1 ? b : a);
    }
    return true;
}
