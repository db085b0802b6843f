// TensorFlow's converter has a loop store the result of trip i by cutting its array in two and joining the
// parts again:
//
//     concatenate(x[:i], item, x[i + 1:])
//
// Those shapes change in every trip. The update of one row, which this pass makes of it, needs one plan and
// copies only the row.
#include "graph/shape/common.h"
#include "passes/rewrite.h"

static const Node *with_rule(const Tensor *tensor, ShapeRule rule) {
    return tensor->writer && tensor->writer->infer == rule ? tensor->writer : NULL;
}

static bool is_all(const Tensor *tensor, int64_t number) {
    List list;
    if (tensor->type != TYPE_I32 || !read_list(tensor, ANY_COUNT, "", &list, NULL)) return false;
    for (int i = 0; i < list.count; i++)
        if (list_at(&list, i) != number) return false;
    return true;
}

// The concatenation, if the vector is one number followed by constants that all equal `rest`.
static const Node *led_by_number(const Tensor *vector, int64_t rest) {
    const Node *join = with_rule(vector, shape_concat);
    return join && join->input_count == 2 && is_all(join->inputs[1], rest) ? join : NULL;
}

static const Tensor *number_in(const Node *join) {
    const Tensor *number = join->inputs[0];
    while (written_by(number, OP_VIEW)) number = number->writer->inputs[0];
    return number;
}

static bool is_successor(const Tensor *next, const Tensor *number) {
    const Node *sum = written_by(next, OP_ELEMENTWISE);
    return sum && sum->function == FN_ADD && !node_clamps(sum) && sum->inputs[0] == number &&
           is_all(sum->inputs[1], 1) && tensor_count(sum->inputs[1]) == 1;
}

static bool is_one_row(const Tensor *item) {
    const Node *reshape = with_rule(item, shape_reshape), *expand = with_rule(item, shape_expand_dims);
    if (expand) return is_all(expand->inputs[1], 0);
    const Tensor *shape = reshape ? node_input(reshape, 1) : NULL;
    List list;
    return shape && shape->shape.rank == 1 && read_list(shape, ANY_COUNT, "", &list, NULL) && list.count &&
           list_at(&list, 0) == 1;
}

static bool update_row(Graph *graph, Node *node) {
    if (node->infer != shape_concat || node->input_count != 3 || node->settings->axis != 0) return true;
    const Node *head = with_rule(node->inputs[0], shape_slice),
               *tail = with_rule(node->inputs[2], shape_slice);
    if (!head || !tail || head->inputs[0] != tail->inputs[0] || !is_one_row(node->inputs[1]) ||
        !is_all(head->inputs[1], 0) || !is_all(tail->inputs[2], -1) || node_reads_variable(head))
        return true;
    const Node *head_size = led_by_number(head->inputs[2], -1),
               *tail_start = led_by_number(tail->inputs[1], 0);
    if (!head_size || !tail_start || !is_successor(number_in(tail_start), number_in(head_size))) return true;

    Tensor *start = graph_add_tensor(graph, TYPE_I32);
    Node *join = start ? graph_copy_node(graph, node, tail_start) : NULL;
    if (!join) return false;
    node_set_input(join, 0, head_size->inputs[0]);
    node_set_input(join, 1, tail_start->inputs[1]);
    node_set_output(join, 0, start);
    node->op = OP_UPDATE_SLICE;
    node->infer = shape_update_slice;
    node_set_input(node, 0, head->inputs[0]);
    node_set_input(node, 2, start);
    return true;
}

bool update_rows_in_place(Graph *graph) {
    int loops = 0;
    FOR_EACH_NODE (node, graph) {
        loops += (node->op == OP_LOOP) - (node->op == OP_END_LOOP);
        if (loops && !update_row(graph, node)) return false;
    }
    return true;
}
