// Shape inference and constant folding.
#pragma once

#include "base/options.h"
#include "graph/graph.h"

// By tensor id, in the graph's arena: whether a shape rule reads it, or it goes into one that does.
bool *find_shape_deciders(Graph *graph);

typedef struct {
    Graph *graph;
    const Options *options;
    const bool *decides_shape;
    int marked; // how many tensors that covers; later ones have been added since
    Error *error;
} Folding;

// Folds the nodes that read only constants. Needs no shapes.
bool fold_constants(const Folding *folding);
// Runs the shape rules, and folds whatever then reads only constants.
bool infer_shapes(const Folding *folding);
