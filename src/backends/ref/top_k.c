// Finding the largest values: arg-max, arg-min and top-k.
#include "backends/ref/heap.h"
#include "backends/ref/kernels.h"
#include "backends/ref/values.h"

enum { SEARCH_WIDTH = 32 };

// What any other value beats or equals. A NaN never wins.
#define WORST(T, type, largest)                                                                              \
    _Generic((T)0, float                                                                                     \
             : (largest) ? -INFINITY : INFINITY, default                                                     \
             : (T)((largest) ? least_of(type) : most_of(type)))

// Finding the best value in lanes, then the first block that holds it, lets both passes vectorise.
#define ARG_OF_ROW(BETTER)                                                                                   \
    {                                                                                                        \
        T best = WORST(T, type, largest), lanes[SEARCH_WIDTH];                                               \
        int64_t i = 0;                                                                                       \
        for (int lane = 0; lane < SEARCH_WIDTH; lane++) lanes[lane] = best;                                  \
        for (; i + SEARCH_WIDTH <= length; i += SEARCH_WIDTH)                                                \
            for (int lane = 0; lane < SEARCH_WIDTH; lane++) lanes[lane] = BETTER(lanes[lane], x[i + lane]);  \
        for (int lane = 0; lane < SEARCH_WIDTH; lane++) best = BETTER(best, lanes[lane]);                    \
        for (; i < length; i++) best = BETTER(best, x[i]);                                                   \
        for (i = 0; i + SEARCH_WIDTH <= length; i += SEARCH_WIDTH) {                                         \
            uint8_t found = 0;                                                                               \
            for (int lane = 0; lane < SEARCH_WIDTH; lane++) found |= x[i + lane] == best;                    \
            if (found) break;                                                                                \
        }                                                                                                    \
        for (; i < length; i++)                                                                              \
            if (x[i] == best) return i;                                                                      \
    }

static int64_t arg_of_row(Type type, const void *row, int64_t length, bool largest) {
    WITH_NUMBER(T, type, {
        const T *x = row;
        if (largest) ARG_OF_ROW(MAX) else ARG_OF_ROW(MIN)
    })
    return 0;
}

// Searches `lines` lines side by side, backwards, so that the first of equal values wins.
static void arg_of_lines(const Tensor *tensor, Span lines, int32_t length, int64_t step, bool largest,
                         int32_t *places) {
    WITH_NUMBER(T, tensor->type, {
        const T *x = element(tensor, lines.first);
        T best[CHUNK], values[CHUNK];
        for (int64_t j = 0; j < lines.count; j++) {
            best[j] = WORST(T, tensor->type, largest);
            places[j] = 0;
        }
        for (int32_t i = length - 1; i >= 0; i--) {
            for (int64_t j = 0; j < lines.count; j++) values[j] = x[i * step + j * lines.step];
            for (int64_t j = 0; j < lines.count; j++) {
                const int32_t wins = largest ? values[j] >= best[j] : values[j] <= best[j];
                best[j] = largest ? MAX(best[j], values[j]) : MIN(best[j], values[j]);
                places[j] ^= (places[j] ^ i) & -wins;
            }
        }
    })
}

bool ref_arg(const Call *call) {
    const Shape *shape = &call->x->shape;
    const int axis = call->node->axis;
    const int64_t outer = shape_span(shape, 0, axis), inner = shape_span(shape, axis + 1, shape->rank);
    const int32_t length = shape->dim[axis];
    const bool largest = call->node->reduction == REDUCE_MAX;
    if (inner == 1 && length >= 4 * SEARCH_WIDTH) {
        for (int64_t row = 0; row < outer; row++)
            set_integer(call->out, row,
                        arg_of_row(call->x->type, element(call->x, row * length), length, largest));
        return true;
    }
    // The lines searched together are neighbouring columns, or else a few short rows, which stay in the
    // cache.
    const int64_t group = inner > 1 ? inner : outer, gap = inner > 1 ? 1 : length,
                  most = inner > 1 ? CHUNK : 2 * SEARCH_WIDTH;
    int32_t places[CHUNK];
    for (int64_t start = 0; start < outer * inner; start += group)
        for (int64_t first = 0; first < group; first += most) {
            const Span lines = {start * length + first * gap, gap, MIN(most, group - first)};
            arg_of_lines(call->x, lines, length, inner, largest, places);
            WITH_INTEGER(T, call->out->type, {
                T *out = element(call->out, start + first);
                for (int64_t j = 0; j < lines.count; j++) out[j] = (T)places[j];
            })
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
