// Loop-invariant code motion: what is the same in every trip moves to just before its loop.
//
// That place is reached only if there is a first trip, and nothing leaves a branch. So no node runs, or
// fails, that would not have.
#include "passes/rewrite.h"

#include <stdlib.h>

static bool is_invariant(const Node *node, const bool *varies) {
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && varies[node->inputs[i]->id]) return false;
    return !node_is_control(node);
}

static void set_outputs(const Node *node, bool *varies, bool value) {
    for (int i = 0; i < node->output_count; i++)
        if (node->outputs[i]) varies[node->outputs[i]->id] = value;
}

static void hoist_from(Graph *graph, Node *loop, bool *varies) {
    int depth = 0;
    Node *node = loop->next;
    for (Node *next = NULL; depth || node->op != OP_END_LOOP; node = next) {
        next = node->next;
        depth +=
            (node->op == OP_IF || node->op == OP_LOOP) - (node->op == OP_END_IF || node->op == OP_END_LOOP);
        if (!depth && is_invariant(node, varies))
            graph_move_node(graph, node, loop);
        else
            set_outputs(node, varies, true);
    }
    for (; node != loop; node = node->previous) set_outputs(node, varies, false);
}

bool hoist_invariants(Graph *graph) {
    bool *varies = calloc((size_t)graph->tensor_count + 1, sizeof *varies);
    if (!varies) return false;
    FOR_EACH_NODE (node, graph)
        if (node->op == OP_LOOP) hoist_from(graph, node, varies);
    free(varies);
    return true;
}
