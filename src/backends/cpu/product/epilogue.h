// Everything between a product's sums and its output: bias, requantisation and the elementwise nodes that
// follow.
#pragma once

#include "backends/cpu/chain.h"

typedef enum {
    MATH_NONE, // a mix of types that has no vector kernel
    MATH_FLOAT,
    MATH_INT8, // also uint8
    MATH_INT16,
    MATH_DYNAMIC, // float activations, quantised on the fly for integer weights
} Arithmetic;

Arithmetic node_arithmetic(const Node *node);

// A product node and the elementwise nodes that follow it in a step.
typedef struct {
    Node *const *nodes;
    int count;
    bool feeds_planes; // so its panels must be those of a depthwise layer
} Layer;

static inline Tensor *layer_output(Layer layer) {
    return layer.nodes[layer.count - 1]->outputs[0];
}

typedef struct {
    const Node *node;
    const Tensor *output; // of the last node
    Arithmetic arithmetic;
    int columns, channels; // column c belongs to channel c % channels
    void *bias;            // float, int32 or int64 for each column, as the sums are; zeros without a bias
    Finish
        finish; // the nodes that fit in registers; in dynamic range, its multipliers are the weights' scales
    const Tensor *addend; // whose rows the finish adds
    Chain *chain;         // the other nodes, or NULL
} Epilogue;

bool epilogue_init(Planner *planner, Epilogue *epilogue, Layer layer, int columns, int channels);
// Call before each run: it reads a bias that is not constant.
void epilogue_refresh(const Epilogue *epilogue);

// Points a copy of the finish at the results from this row and column on.
static inline void epilogue_aim(const Epilogue *epilogue, int64_t row, int column, Finish *finish) {
    const Finish *whole = &epilogue->finish;
    if (epilogue->addend)
        finish->addend = (const float *)epilogue->addend->data + row * whole->addend_pitch + column;
    if (whole->slope) finish->slope = whole->slope + column;
    if (whole->multipliers) finish->multipliers = whole->multipliers + column;
    finish->real_bias = (const float *)epilogue->bias + column;
}

static inline Finish epilogue_finish(const Epilogue *epilogue, int64_t row, int column) {
    Finish finish = epilogue->finish;
    epilogue_aim(epilogue, row, column, &finish);
    return finish;
}

// Applies a chain, if there is one, to part of `output`.
void chain_output(const Chain *chain, const Tensor *output, int64_t first_row, int64_t rows, int first_column,
                  int columns);
