// The operands of an OP_LSTM.
#pragma once

#include "graph/node.h"

typedef enum { INPUT_GATE, FORGET_GATE, CELL_GATE, OUTPUT_GATE, GATES } Gate;

// Where each group of an LSTM's inputs starts. A group of four is for the input, forget, cell and output
// gates; the cell gate has no peephole.
enum {
    LSTM_INPUT_WEIGHTS = 1,
    LSTM_RECURRENT_WEIGHTS = 5,
    LSTM_PEEPHOLES = 9,
    LSTM_BIASES = 12,
    LSTM_PROJECTION = 16,
    LSTM_PROJECTION_BIAS,
    LSTM_OUTPUT_STATE,
    LSTM_CELL_STATE,
    LSTM_NORM_GAINS,
    LSTM_INPUT_COUNT = 24,
};

static inline Tensor *lstm_peephole(const Node *node, Gate gate) {
    return gate == CELL_GATE ? NULL : node->inputs[LSTM_PEEPHOLES + (gate == OUTPUT_GATE ? 2 : (int)gate)];
}

static inline int32_t lstm_cells(const Node *node) {
    return node->inputs[LSTM_INPUT_WEIGHTS + OUTPUT_GATE]->shape.dim[0];
}

static inline bool lstm_is_time_major(const Node *node) {
    return node->inputs[0]->shape.rank == 2 || node->lstm.time_major;
}

static inline int32_t lstm_sequences(const Node *node) {
    const Shape *x = &node->inputs[0]->shape;
    return x->dim[lstm_is_time_major(node) ? x->rank - 2 : 0];
}

// The sequence to which a row of x belongs.
static inline int64_t lstm_sequence(const Node *node, int64_t row) {
    return lstm_is_time_major(node) ? row % lstm_sequences(node) : row / node->inputs[0]->shape.dim[1];
}
