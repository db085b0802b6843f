// What each operation makes of single values. For quantised tensors these rules are exact: every backend
// does the same float operations in the same order, unfused, and ends with round_to (graph/quantise.h).
#pragma once

#include "graph/quantise.h"

// ---- Elementwise: q = round_to(function((a - zero point) * scale, (b - zero point) * scale) * multiplier)

// These are the inputs' scales and the reciprocal of the output's, except in 8-bit arithmetic. There the
// scales are `whole` numbers, so that integer instructions give the exact result, and the multiplier makes up
// the rest. A product's are 1. Those of a sum or difference have 16 bits, and very nearly the inputs' ratio.
typedef struct {
    float scale[2], multiplier;
    bool whole;
} Scaling;

Scaling node_scaling(const Node *node);

static inline bool is_byte_arithmetic(Function function, Type type) {
    return function >= FN_ADD && function <= FN_MUL && type_is_8_bit(type);
}

// The node's function, before its clamp. A unary function ignores `b`.
float scalar_function(const Node *node, float a, float b);
// The same for arrays.
void map_function(const Node *node, int64_t count, const float *as, const float *bs, float *out);

// a > b is b < a. A function that this changes must have its operands exchanged.
static inline Function without_greater(Function function) {
    return function == FN_GREATER ? FN_LESS : function == FN_GREATER_EQUAL ? FN_LESS_EQUAL : function;
}

// The number that a byte of an int8 or uint8 tensor stands for.
static inline int32_t byte_value(Type type, int byte) {
    return type == TYPE_I8 && byte > INT8_MAX ? byte - 256 : byte;
}

static inline float real_value(const Quantisation *quant, int32_t value) {
    return (float)(value - quant->zero_point) * quant->scale;
}

// Unlike node_clamps, this counts the bounds that only keep a result finite.
static inline bool has_bounds(const Node *node) {
    return node->low != -INFINITY || node->high != INFINITY;
}

// The node's activation, for a float result. NaN stays NaN.
static inline float clamp_result(const Node *node, float x) {
    return x < node->low ? node->low : x > node->high ? node->high : x;
}

// Rounds half to even. It has no branch, so that it vectorises.
static inline uint16_t float_to_half(float value) {
    enum { QUIET_NAN = 0x7e00, EXPONENT = 0x7f800000, SMALLEST_NORMAL = 113 << 23 };
    union {
        float real;
        int32_t bits;
    } size = {MIN(fabsf(value), 65520.0f)}, shifter, sum;
    // Adding a power of two, 2^13 times larger, leaves the rounded significand in the low bits of the sum.
    // One that rounds up to 2048 carries into the exponent.
    const int32_t exponent = MAX(size.bits & EXPONENT, SMALLEST_NORMAL);
    shifter.bits = (int32_t)((uint32_t)exponent + (13 << 23));
    sum.real = size.real + shifter.real;
    const int32_t bits = ((exponent - SMALLEST_NORMAL) >> 13) + (sum.bits & 0xfff);
    return (uint16_t)((signbit(value) ? 0x8000 : 0) | (isnan(value) ? QUIET_NAN : bits));
}

// ---- Sums, means and average pools: q = round_to((float)sum(x - zero_point) * sum_multiplier)
// Maxima and minima are the same with a count of 1, where the input's quantisation is not the output's.

// `count` is the number of values in a mean, and 1 for a sum.
static inline float sum_multiplier(const Node *node, int64_t count) {
    return node->inputs[0]->quant.scale / (node->outputs[0]->quant.scale * (float)count);
}

// ---- Softmax: with e = softmax_weight(largest in the row - x), q = round_to((float)e * softmax_multiplier)
// The weights are integers so that their sum, which needs 64 bits, does not depend on its order.

enum { SOFTMAX_ONE = 1 << 23 }; // the weight of the largest value

int32_t softmax_weight(const Node *node, int32_t distance);

// The weight of a 16-bit distance is made from those of its two bytes, so that small tables serve.
static inline int32_t softmax_product(int32_t coarse, int32_t fine) {
    return (int32_t)(((uint64_t)coarse * (uint64_t)fine + SOFTMAX_ONE / 2) / SOFTMAX_ONE);
}

static inline float softmax_multiplier(const Node *node, int64_t sum) {
    return 1.0f / ((float)sum * node->outputs[0]->quant.scale);
}

// ---- Attention

static inline float masked_score(const Attention *attention, float score, float mask) {
    return attention->mask_selects && mask < 0 ? mask : score + mask;
}

// ---- Hybrid products: x becomes round_to(x * multiplier), on the 8-bit grid that just covers its range.

// The narrower the range, the finer the grid, but all the terms of one sum must share a grid. So each row of
// a matrix has its own range, and so has each window of a convolution, unless that would quantise a pixel
// more than twice over. Other convolutions take the range of the whole image.
static inline bool quantises_each_row(const Node *node) {
    if (node->op != OP_CONV) return node->op != OP_TRANSPOSE_CONV;
    const WindowAxis *y = &node->window.y, *x = &node->window.x;
    return (double)y->size * x->size <= 2.0 * MIN(y->stride, y->size) * MIN(x->stride, x->size);
}

typedef struct {
    float scale, multiplier;
    Rounding rounding; // gives the level less the zero point
} DynamicGrid;

// For values in [least, most], which includes 0.
static inline DynamicGrid dynamic_grid(bool asymmetric, float least, float most) {
    const float scale = asymmetric ? (most - least) / 255 : MAX(most, -least) / 127;
    const float multiplier = scale > 0 ? 1 / scale : 0;
    const float zero = asymmetric ? roundf(INT8_MIN - least * multiplier) : 0;
    return (DynamicGrid){scale, multiplier, {INT8_MIN - zero, INT8_MAX - zero, 0}};
}

// ---- Resizing. It works on stored values, as the output has the input's quantisation.
// Bilinear: q = round_half_to_even(blend(blend along x in the first row, the same in the second, y weight))

// The input positions that one output position reads. Nearest neighbour reads only `first`.
typedef struct {
    int32_t first, second;
    float weight; // of the second
} ResizeTap;

// `axis` is 1 for y and 2 for x.
ResizeTap resize_tap(const Node *node, int axis, int32_t position);

static inline float blend(float first, float second, float weight) {
    return first + (second - first) * weight;
}

// Whether the elementwise node works on single integers or bools, as those that count a loop's trips do.
bool is_scalar_arithmetic(const Node *node);
