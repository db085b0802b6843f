// Selecting and grouping elements by their values, or by the ids that go with them.
#include "backends/ref/kernels.h"
#include "backends/ref/values.h"
#include "graph/distinct.h"

#include <float.h>

bool ref_where(const Call *call) {
    const Shape *shape = &call->x->shape;
    const int64_t count = tensor_count(call->x), room = tensor_count(call->out);
    int32_t place[MAX_RANK] = {0};
    for (int64_t i = 0, written = 0; i < count && written < room; i++) {
        if (element_key(call->x, i))
            for (int axis = 0; axis < shape->rank; axis++) set_integer(call->out, written++, place[axis]);
        for (int axis = shape->rank - 1; axis >= 0 && ++place[axis] == shape->dim[axis]; axis--)
            place[axis] = 0;
    }
    return true;
}

size_t ref_unique_scratch(const Node *node) {
    return sizeof(uint32_t) << distinct_slot_bits(node->inputs[0]);
}

bool ref_unique(const Call *call) {
    Tensor *positions = call->node->outputs[1];
    const Distinct seen = {call->x, distinct_slot_bits(call->x), call->scratch};
    const int64_t count = tensor_count(call->x), room = tensor_count(call->out);
    memset(seen.slots, 0, ref_unique_scratch(call->node));
    for (int64_t i = 0, found = 0; i < count; i++) {
        const int64_t first = first_occurrence(&seen, i);
        set_integer(positions, i, first == i ? found : integer_at(positions, first));
        if (first == i && found < room)
            memcpy(element(call->out, found++), element(call->x, i), type_size(call->x->type));
    }
    return true;
}

// A segment without elements keeps the value that its reduction starts from.
static void start_segments(const Call *call) {
    static const float REALS[] = {[REDUCE_MAX] = -FLT_MAX, [REDUCE_MIN] = FLT_MAX, [REDUCE_PRODUCT] = 1};
    static const int32_t INTEGERS[] = {
        [REDUCE_MAX] = INT32_MIN, [REDUCE_MIN] = INT32_MAX, [REDUCE_PRODUCT] = 1};
    const Reduction reduction = call->node->reduction;
    const void *start = call->out->type == TYPE_F32 ? (const void *)&REALS[reduction] : &INTEGERS[reduction];
    fill_elements(call->out->data, tensor_count(call->out), start, sizeof(float));
}

// Sets each a, in a slice's segment, to an expression of it and b, in the slice.
#define EACH_SLICE(T, expression)                                                                            \
    for (int64_t i = 0; i < count; i++) {                                                                    \
        if (ids[i] < 0) continue;                                                                            \
        T *restrict as = (T *)call->out->data + ids[i] * inner;                                              \
        const T *restrict bs = (const T *)call->x->data + i * inner;                                         \
        for (int64_t j = 0; j < inner; j++) {                                                                \
            const T a = as[j], b = bs[j];                                                                    \
            as[j] = (T)(expression);                                                                         \
        }                                                                                                    \
    }

#define REDUCE_SLICES(T)                                                                                     \
    switch (call->node->reduction) {                                                                         \
    case REDUCE_SUM: EACH_SLICE(T, WRAPPING(a) + WRAPPING(b)) break;                                         \
    case REDUCE_PRODUCT: EACH_SLICE(T, WRAPPING(a) * WRAPPING(b)) break;                                     \
    case REDUCE_MAX: EACH_SLICE(T, MAX(a, b)) break;                                                         \
    default: EACH_SLICE(T, MIN(a, b)) break;                                                                 \
    }

size_t ref_segment_scratch(const Node *node) {
    return (size_t)tensor_count(node->inputs[1]) * sizeof(int32_t);
}

bool ref_segment(const Call *call) {
    const Tensor *given = call->node->inputs[1];
    const int32_t segments = call->out->shape.dim[0];
    const int64_t count = tensor_count(given), inner = tensor_count(call->out) / segments;
    int32_t *ids = call->scratch;
    WITH_INTEGER(T, given->type, {
        for (int64_t i = 0; i < count; i++) {
            const int64_t id = ((const T *)given->data)[i];
            if (id >= segments)
                return FAIL(call->error, "segment id %lld is not below %d", (long long)id, segments);
            ids[i] = (int32_t)MAX(id, -1);
        }
    })
    start_segments(call);
    if (call->out->type == TYPE_F32) {
        REDUCE_SLICES(float)
    } else {
        REDUCE_SLICES(int32_t)
    }
    return true;
}
