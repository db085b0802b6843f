// The one rounding rule, which makes quantised results the same bits on every backend:
//
//     q = clamp(round_half_to_even(float(x) * multiplier) + zero_point)
//
// The product is one float32 multiplication, never fused with another operation. x is an exact integer sum
// (products plus bias, or a window's values) or the float32 result of an elementwise function.
#pragma once

#include "base/maths.h"
#include "graph/node.h"

#include <float.h>
#include <math.h>

// The last part of the rule. `low` and `high` are whole numbers, relative to the zero point.
typedef struct {
    float low, high;
    int32_t zero_point;
} Rounding;

// NaN gives the lowest value.
static inline int32_t round_to(const Rounding *rounding, float scaled) {
    const float above = scaled > rounding->low ? scaled : rounding->low;
    return (int32_t)lrintf(above < rounding->high ? above : rounding->high) + rounding->zero_point;
}

// Onto a tensor that is int8, uint8 or int16, within the bounds of the node's activation.
static inline Rounding tensor_rounding(const Node *node, const Tensor *out) {
    const int32_t lowest = out->type == TYPE_I16 ? INT16_MIN : out->type == TYPE_I8 ? INT8_MIN : 0;
    const int32_t highest = out->type == TYPE_I16 ? INT16_MAX : out->type == TYPE_I8 ? INT8_MAX : UINT8_MAX;
    const float low = (float)lowest - (float)out->quant.zero_point;
    const float high = (float)highest - (float)out->quant.zero_point;
    const float floor = roundf(node->low / out->quant.scale), ceiling = roundf(node->high / out->quant.scale);
    return (Rounding){CLAMP(floor, low, high), CLAMP(ceiling, low, high), out->quant.zero_point};
}

static inline Rounding output_rounding(const Node *node) {
    return tensor_rounding(node, node->outputs[0]);
}

// The multiplier for sums of input 0 times input 1, in one output channel. It is finite, so a sum never
// becomes NaN.
static inline float product_multiplier(const Node *node, int64_t channel) {
    const float scale = node->inputs[0]->quant.scale * channel_scale(&node->inputs[1]->quant, channel);
    return fminf(scale / node->outputs[0]->quant.scale, FLT_MAX);
}
