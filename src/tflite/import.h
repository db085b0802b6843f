// From TFLite operators to graph nodes. Asking whether a node can be taken and building it are the same code.
#pragma once

#include "graph/graph.h"
#include "tflite/view.h"

// The caller's word on a node that has just been imported, normally "does a backend support it?".
typedef bool (*NodeFilter)(void *context, const Node *node, Error *reason);

typedef struct Importer Importer;

Importer *importer_create(const SubgraphView *view, Budget budget, NodeFilter filter, void *context,
                          Error *error);
void importer_destroy(Importer *importer);
// For building a partition of nodes that were all accepted before: a shape operand may then be computed from
// the graph's inputs, as when the host has put SHAPE in another partition.
void importer_trust_inputs(Importer *importer);

// Adds the view's node to the graph; call it in execution order. On a refusal the graph is as it was, and the
// node's outputs are inputs to whatever follows.
bool importer_add(Importer *importer, int node, Error *reason);

// Hands over the graph, with these tensors of the view as its inputs and outputs, in this order. Constants in
// `inputs` are skipped, and variables that the nodes use are appended if missing. A tensor that is read but
// is no input, no constant and has no writer is an error.
Graph *importer_finish(Importer *importer, const int32_t *inputs, int input_count, const int32_t *outputs,
                       int output_count, Error *error);

// "CONV_2D", or a custom operator's own name. Known also for operators that are never imported.
const char *operator_name(const NodeView *node);
