// What is made from a constant goes into the weight store, under a key that starts from the constant's
// values.
#pragma once

#include "graph/constant.h"
#include "graph/graph.h"
#include "weights/store.h"

// Differs whenever the tensor's values, type, shape or quantisation do. The first call for a constant reads
// all of it.
uint64_t constant_key(WeightSet *set, const Tensor *tensor);

// Tells the set that one of `parts` equal parts of the constant is about to be read.
void constant_will_read(WeightSet *set, const Constant *constant, int parts);

// Makes `tensor`, whose type and shape are set, a constant of `size` bytes that `fill` works out from
// `source`, unless the store has them. `recipe` is a digest of all else that they depend on. False if `fill`
// fails or memory runs out.
bool derive_constant(Graph *graph, Tensor *tensor, const Tensor *source, uint64_t recipe, size_t size,
                     WeightFill fill, const void *context);
