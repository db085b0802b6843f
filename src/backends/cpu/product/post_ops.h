// Everything between a product's sums and its output: bias, requantisation and the elementwise nodes that
// follow. What the micro-kernel can do in registers is its epilogue. The rest is a chain over the results.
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
    const ProductKernels *kernels; // of the width that suits the step
    Node *const *nodes;
    int count;
    bool feeds_planes; // so its panels must be those of a depthwise layer
} Layer;

static inline Layer step_layer(const ProductKernels *kernels, const Step *step) {
    return (Layer){.kernels = kernels, .nodes = step->nodes, .count = step->node_count};
}

static inline Tensor *layer_output(Layer layer) {
    return layer.nodes[layer.count - 1]->outputs[0];
}

typedef struct {
    const Node *node;
    const Tensor *output; // of the last node
    Arithmetic arithmetic;
    int columns, channels; // column c belongs to channel c % channels
    void *bias;            // float, int32 or int64 for each column, as the sums are; zeros without a bias
    Epilogue epilogue;     // in dynamic range, its multipliers are the weights' scales
    const Tensor *addend;  // whose rows the epilogue adds
    Chain *chain;          // the nodes that do not fit the epilogue, or NULL
} PostOps;

bool post_ops_init(Planner *planner, PostOps *post, Layer layer, int columns, int channels);
// Call before each run: it reads a bias that is not constant.
void post_ops_refresh(const PostOps *post);

// Points a copy of the epilogue at the results from this row and column on.
static inline void post_ops_aim(const PostOps *post, int64_t row, int column, Epilogue *epilogue) {
    const Epilogue *whole = &post->epilogue;
    if (post->addend)
        epilogue->addend = (const float *)post->addend->data + row * whole->addend_pitch + column;
    if (whole->slope) epilogue->slope = whole->slope + column;
    if (whole->multipliers) epilogue->multipliers = whole->multipliers + column;
    epilogue->real_bias = (const float *)post->bias + column;
}

static inline Epilogue post_ops_at(const PostOps *post, int64_t row, int column) {
    Epilogue epilogue = post->epilogue;
    post_ops_aim(post, row, column, &epilogue);
    return epilogue;
}

// Applies a chain, if there is one, to part of `output`.
void chain_output(const Chain *chain, const Tensor *output, int64_t first_row, int64_t rows, int first_column,
                  int columns, Buffers *buffers);
