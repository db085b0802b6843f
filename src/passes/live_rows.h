// An encoder is exported for a fixed length, and most sentences fill a fraction of it. The rest is padding,
// which attention hides as keys and pooling weighs by zero.
//
//     ids ---- lookup ---- layers ---- multiply -- sum -- output
//                      ^     ^^^          ^
//                  entry     keys         weights            the gates
//     mask -------------------+-----------+
//
// The graph proves half of that: the outputs need only the first positions, if a few tensors, its gates, are
// closed at all the others. Each run proves the other half, by computing the gates first and looking at them:
// see runtime/live_rows.c.
#pragma once

#include "graph/node.h"

typedef struct {
    enum {
        GATE_KEYS,     // an attention's mask: closed where it hides the key from every live query
        GATE_WEIGHTS,  // a factor of what is summed over the positions: closed where it is zero
        GATE_IF_TRUE,  // a condition that selects between that and zero: open where it is true
        GATE_IF_FALSE, // or where it is false
        GATE_ENTRY,    // what the layers start from, which must not be so large that it gets past a mask
    } kind;
    Tensor *tensor;
    int64_t unit;               // the elements from one position to the next
    const Attention *attention; // of GATE_KEYS
} Gate;

typedef struct {
    // What the caller wants the graph to become. With neither, it stays whole.
    bool only_gates; // its outputs are the gates, in order
    int32_t rows;    // it computes this many positions

    // What is found.
    int32_t length; // 0 if nothing is proved
    Gate *gates;    // in the graph's arena
    int gate_count;
} LiveRows;
