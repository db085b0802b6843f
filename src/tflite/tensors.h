// From the tensors of a view to those of a graph. Nothing in a view is trusted.
#pragma once

#include "graph/graph.h"
#include "tflite/view.h"

// NULL, with a reason, for a tensor that is malformed or that the graph cannot hold.
Tensor *import_tensor(Graph *graph, const TensorView *view, Error *error);
// A scale of 0 if the tensor has none.
bool import_quantisation(Arena *arena, const TensorView *view, Quantisation *quant, Error *error);
// Writes the values of a sparse constant into `dense`, which holds zeros.
bool expand_sparse(const TensorView *view, void *dense, Error *error);
