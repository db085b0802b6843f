// A graph: nodes in an order that can be run, and the tensors between them.
#pragma once

#include "base/memory.h"
#include "graph/node.h"

enum { MAX_NODES = 100000, MAX_TENSORS = 1000000 }; // in a subgraph of a model

typedef struct {
    Arena arena;   // holds the nodes, the tensors and what they point to
    Budget budget; // of the arena, and of all that is made to run the graph
    Node *first, *last;
    int node_count;
    Tensor **tensors;
    int tensor_count, tensor_capacity;
    Tensor **inputs, **outputs; // variables are among the inputs; constants are not
    int input_count, output_count;
    int holder_count;           // not counting variables
    struct Constant *constants; // those it owns
    struct WeightSet *weights;  // holds what is made from constants for it; the runtime sets it
} Graph;

// NOLINTNEXTLINE(bugprone-macro-parentheses): `node` is being declared
#define FOR_EACH_NODE(node, graph) for (Node *node = (graph)->first; node; node = node->next)

// Whatever allocates returns NULL or false when out of memory.
Graph *graph_create(Budget budget);
// A copy that can be rewritten freely. It shares the original's constants, so it must not outlive it.
Graph *graph_clone(const Graph *graph, Budget budget, Error *error);
// Adds a copy of another graph's tensor, with no writer and no readers; and of a node, with its tensors NULL.
Tensor *graph_copy_tensor(Graph *graph, const Tensor *tensor);
Node *graph_copy_node(Graph *graph, Node *before, const Node *node);
void graph_move_node(Graph *graph, Node *node, Node *before);
void graph_destroy(Graph *graph);
// Frees what constant_data has made of the graph's own constants.
void graph_release_constants(Graph *graph);

Tensor *graph_add_tensor(Graph *graph, Type type);
// Makes `tensor`, whose type and shape are set, a constant over `data`, which must outlive the graph.
bool graph_set_constant(Graph *graph, Tensor *tensor, const void *data);

// A node with no activation and all its tensors NULL, placed before `before`, or last if that is NULL.
Node *graph_add_node(Graph *graph, Node *before, Op op, int input_count, int output_count);
// A removed node keeps its `previous` and `next`, so a loop over the nodes may remove the current one.
void graph_remove_node(Graph *graph, Node *node);
// Whether nothing reads its results and it has no other effect; true also of a node that has been removed.
bool node_is_dead(const Node *node);
void graph_remove_dead_nodes(Graph *graph);

void node_set_input(Node *node, int index, Tensor *tensor);
void node_set_output(Node *node, int index, Tensor *tensor);
// Replaces all the inputs, which may be more than before.
bool node_set_inputs(Graph *graph, Node *node, Tensor *const *inputs, int count);
// Whether the node has an activation.
bool node_clamps(const Node *node);
// Such a node may update the variable, so it keeps its place in the order.
bool node_reads_variable(const Node *node);

// Names the node in front of the error, and returns false.
bool blame(const Node *node, Error *error);

// Whether a rewrite may drop the tensor along with its one reader.
static inline bool tensor_is_private(const Tensor *tensor) {
    return tensor->writer && tensor->readers == 1 && !tensor->is_output;
}
