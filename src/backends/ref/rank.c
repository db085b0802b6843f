// Finding the largest values: arg-max, arg-min and top-k.
#include "backends/ref/heap.h"
#include "backends/ref/kernels.h"
#include "backends/ref/values.h"

enum { LANES = 32 };

// Along a contiguous row. Finding the best value in lanes, and then its place, lets the long pass vectorise.
#define ARG_OF_ROW(BETTER)                                                                                   \
    {                                                                                                        \
        T best = x[0];                                                                                       \
        int64_t i = 0;                                                                                       \
        if (length >= 2 * (int64_t)LANES) {                                                                  \
            T lanes[LANES];                                                                                  \
            for (int lane = 0; lane < LANES; lane++) lanes[lane] = best;                                     \
            for (; i + LANES <= length; i += LANES)                                                          \
                for (int lane = 0; lane < LANES; lane++) lanes[lane] = BETTER(lanes[lane], x[i + lane]);     \
            for (int lane = 0; lane < LANES; lane++) best = BETTER(best, lanes[lane]);                       \
        }                                                                                                    \
        for (; i < length; i++) best = BETTER(best, x[i]);                                                   \
        for (i = 0; i < length; i++)                                                                         \
            if (x[i] == best) return i;                                                                      \
    }

// A NaN never wins, except that one in first place is never beaten.
static int64_t arg_of_row(Type type, const void *row, int64_t length, bool largest) {
    WITH_NUMBER(T, type, {
        const T *x = row;
        if (largest) ARG_OF_ROW(MAX) else ARG_OF_ROW(MIN)
    })
    return 0;
}

// Down `width` neighbouring columns, whose elements are `step` apart.
static void arg_of_columns(Type type, const void *first, int64_t length, int64_t step, int64_t width,
                           bool largest, int32_t *places) {
    WITH_NUMBER(T, type, {
        const T *x = first;
        T best[CHUNK];
        for (int64_t j = 0; j < width; j++) {
            best[j] = x[j];
            places[j] = 0;
        }
        for (int32_t i = 1; i < length; i++)
            for (int64_t j = 0; j < width; j++) {
                const T value = x[i * step + j];
                const int32_t wins = largest ? value > best[j] : value < best[j];
                best[j] = largest ? MAX(best[j], value) : MIN(best[j], value);
                places[j] = MAX(places[j], -wins & i);
            }
    })
}

bool ref_arg(const Call *call) {
    const Shape *shape = &call->x->shape;
    const int axis = call->node->axis;
    const int64_t outer = shape_span(shape, 0, axis), inner = shape_span(shape, axis + 1, shape->rank);
    const int64_t length = shape->dim[axis];
    const bool largest = call->node->reduction == REDUCE_MAX;
    if (length == 0) return FAIL(call->error, "an empty axis has no largest or smallest value");
    int32_t places[CHUNK] = {0};
    for (int64_t row = 0; row < outer; row++)
        for (int64_t first = 0; first < inner; first += CHUNK) {
            const void *x = element(call->x, row * length * inner + first);
            const int64_t width = MIN(CHUNK, inner - first);
            if (inner == 1)
                places[0] = (int32_t)arg_of_row(call->x->type, x, length, largest);
            else
                arg_of_columns(call->x->type, x, length, inner, width, largest, places);
            for (int64_t j = 0; j < width; j++) set_integer(call->out, row * inner + first + j, places[j]);
        }
    return true;
}

size_t ref_top_k_scratch(const Node *node) {
    return (size_t)tensor_columns(node->outputs[0]) * sizeof(HeapEntry);
}

// Keys and indices are inverted, so that the root is the worst of the k values kept.
#define WORST_FIRST(x, i)                                                                                    \
    ((HeapEntry){~_Generic((x)[i], float : float_key((float)(x)[i]), default : (int64_t)(x)[i]), ~(i)})

bool ref_top_k(const Call *call) {
    const int64_t rows = tensor_rows(call->x);
    const int32_t length = tensor_columns(call->x), k = tensor_columns(call->out);
    HeapEntry *heap = call->scratch;
    for (int64_t row = 0; row < rows; row++)
        WITH_NUMBER(T, call->x->type, {
            const T *x = (const T *)call->x->data + row * length;
            for (int32_t i = 0; i < k; i++) heap[i] = WORST_FIRST(x, i);
            heap_build(heap, k);
            T worst = x[~heap[0].index];
            for (int32_t i = k; i < length; i++) {
                if (!(x[i] > worst)) continue;
                heap_replace(heap, k, 0, WORST_FIRST(x, i));
                worst = x[~heap[0].index];
            }
            for (int64_t left = k; left > 0; left--) {
                const int32_t index = ~heap_pop(heap, left).index;
                ((T *)call->out->data)[row * k + left - 1] = x[index];
                set_integer(call->node->outputs[1], row * k + left - 1, index);
            }
        })
    return true;
}
