// A host checks for cancellation between its nodes, and lets no delegate do so. A loop that might not end
// therefore stays the host's. Those that converters make of recurrent layers and scans count their trips.
#include "graph/shape/common.h"
#include "tflite/scope.h"

#include <stdlib.h>

enum { MOST_TRIPS = 1 << 20, MOST_TERMS = 16 };

static const Tensor *behind_views(const Tensor *tensor) {
    while (tensor->writer && tensor->writer->op == OP_VIEW) tensor = tensor->writer->inputs[0];
    return tensor;
}

static const Node *function_of_two(const Tensor *tensor) {
    const Node *node = behind_views(tensor)->writer;
    return node && node->op == OP_ELEMENTWISE && node->input_count == 2 && !node_clamps(node) ? node : NULL;
}

static bool read_integer(const Tensor *tensor, int64_t *number) {
    tensor = behind_views(tensor);
    return (tensor->type == TYPE_I32 || tensor->type == TYPE_I64) && read_number(tensor, "", number, NULL);
}

// A small constant, or what follows from the size of a tensor.
static bool is_bounded(const Tensor *tensor) {
    int64_t number = 0;
    return read_integer(tensor, &number) ? llabs(number) <= MOST_TRIPS : tensor->is_known;
}

// What a trip adds to the counter, or 0.
static int64_t step_of(const Tensor *before, const Tensor *after) {
    const Node *node = function_of_two(after);
    int64_t step = 0;
    for (int i = 0; node && i < 2; i++) {
        if (behind_views(node->inputs[i]) != before || !read_integer(node->inputs[1 - i], &step)) continue;
        if (llabs(step) > MOST_TRIPS) return 0;
        return node->function == FN_ADD ? step : node->function == FN_SUB && i == 0 ? -step : 0;
    }
    return 0;
}

static bool is_limit(const Node *comparison, const Tensor *counter, int64_t step) {
    const bool less = comparison->function == FN_LESS || comparison->function == FN_LESS_EQUAL;
    if (!less && comparison->function != FN_GREATER && comparison->function != FN_GREATER_EQUAL) return false;
    const int side = less == (step > 0) ? 0 : 1;
    return behind_views(comparison->inputs[side]) == counter && is_bounded(comparison->inputs[1 - side]);
}

bool counts_trips(const Tensor *condition, const Tensor *start, const Tensor *before, const Tensor *after) {
    const int64_t step = step_of(before, after);
    if (!step || !is_bounded(start)) return false;
    const Tensor *terms[MOST_TERMS] = {condition}; // that must all hold
    for (int i = 0, count = 1; i < count; i++) {
        const Node *node = function_of_two(terms[i]);
        if (node && is_limit(node, behind_views(after), step)) return true;
        if (!node || node->function != FN_AND || count + 2 > MOST_TERMS) continue;
        terms[count++] = node->inputs[0];
        terms[count++] = node->inputs[1];
    }
    return false;
}
