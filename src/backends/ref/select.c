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

bool ref_segment(const Call *call) {
    const Tensor *ids = call->node->inputs[1];
    const int32_t segments = call->out->shape.dim[0];
    const int64_t count = tensor_count(ids), inner = tensor_count(call->out) / segments;
    int32_t *out = call->out->data; // or floats
    const int32_t *x = call->x->data;
    start_segments(call);
    for (int64_t i = 0; i < count; i++) {
        const int64_t id = integer_at(ids, i);
        if (id >= segments)
            return FAIL(call->error, "segment id %lld is not below %d", (long long)id, segments);
        if (id >= 0) combine_row(call->node, out + id * inner, 1, x + i * inner, 1, inner);
    }
    return true;
}
