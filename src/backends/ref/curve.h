// Functions of int16 values that TFLite defines by interpolating in a table. Near a pole the table is
// hundreds of steps from the true function, and a model is validated with the table.
#pragma once

#include "graph/node.h"

enum { CURVE_SEGMENTS = 512 };

typedef struct {
    int32_t points[CURVE_SEGMENTS + 1];
    int32_t multiplier, shift; // for sigmoid and tanh: from the input's steps to 1/12288ths
} Curve;

bool has_curve(const Node *node);
void curve_build(Curve *curve, const Node *node);
// For up to CHUNK values.
void curve_apply(const Curve *curve, const Node *node, int64_t count, const int16_t *x, int16_t *out);
