// From TFLite operators to graph nodes. Asking whether a node can be taken and building it are the same code.
#pragma once

#include "graph/graph.h"
#include "tflite/control.h"

// The caller's word on a node that has just been imported, normally "does a backend support it?".
typedef bool (*NodeFilter)(void *context, const Node *node, Error *reason);

enum { MAX_NESTING = 16 }; // of the subgraphs that call each other

// What the importer learns of a tensor of the view.
typedef struct {
    bool is_known;    // as in Tensor
    bool is_shifting; // a declined node gives it a shape that follows values, and may differ in every run
    int handle;       // if it is the handle of a variable, one more than the variable's number
} TensorFacts;

typedef struct {
    Budget budget;
    NodeFilter filter; // may be NULL
    void *context;
    VariableNames *variables; // without them, the operators that use variables are declined
    // Declines what a host does better: a shape that depends on values, which takes a new plan in each run,
    // and a loop that nothing bounds, which only the host can cancel.
    bool defers_to_host;
    // Takes a handle of unknown origin for that of a variable that never has a value.
    bool takes_any_handle;
    // By tensor; may be NULL. A part of a subgraph is imported as the whole was if it is given the same
    // facts.
    TensorFacts *facts;
} ImportRules;

typedef struct Importer Importer;

Importer *importer_create(const SubgraphView *view, const ImportRules *rules, Error *error);
void importer_destroy(Importer *importer);

// Adds the view's node to the graph, with any subgraphs that it calls; call it in execution order. On a
// refusal the graph is as it was, and the node's outputs are inputs to whatever follows.
bool importer_add(Importer *importer, int node, Error *reason);

// Hands over the graph, with these tensors of the view as its inputs and outputs, in this order. Constants
// and handles in `inputs` are skipped, and variables that the nodes use are appended if missing. A tensor
// that is read but is no input, no constant and has no writer is an error.
Graph *importer_finish(Importer *importer, const int32_t *inputs, int input_count, const int32_t *outputs,
                       int output_count, Error *error);

// "CONV_2D", or a custom operator's own name. Known also for operators that are never imported.
const char *operator_name(const NodeView *node);
