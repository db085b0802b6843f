// The importer from the inside. A subgraph that another calls is imported where it is called, in a scope of
// its own, so that a model becomes one graph.
#pragma once

#include "tflite/import.h"
#include "tflite/operators.h"

typedef struct Scope {
    Importer *importer;
    const SubgraphView *view;
    // For each tensor of the view:
    Tensor **tensors; // NULL until a node names it
    TensorFacts *facts;

    // Of a subgraph that is called:
    const struct Scope *outer;
    const char *caller; // as in Node
    int depth;
} Scope;

struct Importer {
    ImportRules rules;
    Graph *graph;
    Scope top;
    TensorFacts *own_facts;
    int source;      // the node of the top scope that is being added
    bool has_blamed; // the reason for its refusal names a node of another subgraph
    int64_t inlined; // nodes and tensors of called subgraphs, counted at each call
};

// The graph's tensor for one of the view's. The second is for one that is about to be written.
Tensor *scope_read(Scope *scope, int index, Error *error);
Tensor *scope_write(Scope *scope, int index, Error *error);
bool scope_add(Scope *scope, const NodeView *node, Error *reason);
// The same for a node that is to be taken for an operator of this row, whatever it is.
bool scope_add_row(Scope *scope, const NodeView *node, const Operator *row, Settings *settings,
                   Error *reason);
// Takes back what was added since the graph had these counts.
void scope_undo(Scope *scope, int node_count, int tensor_count);
// Asks the rules about each node that follows `previous`, or each of the graph if that is NULL.
bool scope_accept(Scope *scope, const Node *previous, Error *reason);

// calls.c
bool import_control(Scope *scope, const NodeView *node, Error *reason);
// composites.c. Whether it knew the composite and has added it. If not, the graph is as it was.
bool lower_composite(Scope *scope, const NodeView *node, const ControlOptions *options);
// trips.c. Whether a loop must soon end, because its condition compares a counter with a limit. That counter
// is `start` at first, and goes from `before` to `after` in a trip.
bool counts_trips(const Tensor *condition, const Tensor *start, const Tensor *before, const Tensor *after);
