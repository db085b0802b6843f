// Rules for nodes that select or group elements. Where the number of results follows from an input's values,
// that input is a shape operand which the node keeps.
#include "graph/distinct.h"
#include "graph/shape/common.h"

#include <stdlib.h>

static bool keep_values(Node *node, int input, const char *what, List *list, Error *error) {
    node->shape_operands = 0;
    return read_list(node->inputs[input], ANY_COUNT, what, list, error);
}

bool shape_where(Node *node, Error *error) {
    const Tensor *x = node->inputs[0];
    List values;
    if (!keep_values(node, 0, "condition", &values, error)) return false;
    int64_t count = 0;
    for (int i = 0; i < values.count; i++) count += element_key(x, i) != 0;
    return set_output(node, &(Dims){2, {count, x->shape.rank}}, error);
}

bool shape_unique(Node *node, Error *error) {
    const Tensor *x = node->inputs[0];
    List values;
    if (!expect_rank(x, 1, "input", error) || !keep_values(node, 0, "input", &values, error)) return false;
    Distinct seen = {.tensor = x, .bits = distinct_slot_bits(x)};
    seen.slots = calloc((size_t)1 << seen.bits, sizeof *seen.slots);
    if (!seen.slots) return OUT_OF_MEMORY(error);
    int64_t count = 0;
    for (int i = 0; i < values.count; i++) count += first_occurrence(&seen, i) == i;
    free(seen.slots);
    node->outputs[1]->shape = x->shape;
    return set_output(node, &(Dims){1, {count}}, error);
}

static bool set_segments(Node *node, int64_t segments, Error *error) {
    const Shape *x = input_shape(node, 0), *ids = input_shape(node, 1);
    Shape leading = *x;
    leading.rank = MIN(ids->rank, x->rank);
    if (!shape_equal(&leading, ids))
        return FAIL(error, "segment ids of shape %s do not fit %s", shape_text(ids).text, shape_text(x).text);
    Dims dims = {1, {segments}};
    dims_append(&dims, x, ids->rank, x->rank);
    return set_output(node, &dims, error);
}

bool shape_sorted_segments(Node *node, Error *error) {
    List ids;
    if (!expect_rank(node->inputs[1], 1, "segment ids", error) ||
        !keep_values(node, 1, "segment ids", &ids, error))
        return false;
    for (int i = 0; i < ids.count; i++)
        if (list_at(&ids, i) < (i ? list_at(&ids, i - 1) : 0))
            return FAIL(error, "the segment ids are negative or not sorted");
    return set_segments(node, ids.count ? list_at(&ids, ids.count - 1) + 1 : 0, error);
}

bool shape_segments(Node *node, Error *error) {
    int64_t segments;
    return read_number(node->inputs[2], "number of segments", &segments, error) &&
           set_segments(node, segments, error);
}

bool shape_suppress(Node *node, Error *error) {
    const Shape *boxes = input_shape(node, 0), *scores = input_shape(node, 1);
    const int last = node->input_count - 1;
    if (scores->rank != 1 || !dims_match(&(Dims){2, {scores->dim[0], 4}}, boxes))
        return FAIL(error, "boxes %s do not fit scores %s", shape_text(boxes).text, shape_text(scores).text);
    for (int i = 2; i < last; i++)
        if (!expect_count(node->inputs[i], 1, "thresholds and sigma", error)) return false;
    int64_t most;
    if (!read_number(node->inputs[last], "max_output_size", &most, error) ||
        !set_output(node, &(Dims){1, {most}}, error))
        return false;
    node->outputs[1]->shape = node->outputs[0]->shape;
    node->outputs[node->output_count - 1]->shape = (Shape){0};
    return true;
}
