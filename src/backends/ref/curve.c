#include "backends/ref/curve.h"

#include "backends/ref/values.h"

#include <stdlib.h>
#include <string.h>

enum { SIGMOID_SEGMENTS = 255, SIGMOID_SEGMENTS_PER_UNIT = 24, SIGMOID_STEPS_PER_UNIT = 12288 };

static bool is_sigmoid_shaped(const Node *node) {
    return node->function == FN_SIGMOID || node->function == FN_TANH;
}

bool has_curve(const Node *node) {
    if (node->inputs[0]->type != TYPE_I16 || node->outputs[0]->type != TYPE_I16) return false;
    const Function function = node->function;
    return is_sigmoid_shaped(node) || function == FN_EXP || function == FN_LOG || function == FN_RSQRT ||
           function == FN_GELU || function == FN_GELU_TANH;
}

// The upper half of the sigmoid, with 16 fractional bits. It serves for tanh(x) = 2 sigmoid(2x) - 1 too.
static void build_sigmoid(Curve *curve, const Node *node) {
    for (int i = 0; i <= SIGMOID_SEGMENTS; i++)
        curve->points[i] = (int32_t)lround(0x1p16 / (1 + exp(-(double)i / SIGMOID_SEGMENTS_PER_UNIT)));
    double multiplier = fmin((double)node->inputs[0]->quant.scale * SIGMOID_STEPS_PER_UNIT, INT16_MAX);
    for (curve->shift = 0; multiplier <= INT16_MAX / 2.0 && curve->shift < 30; curve->shift++)
        multiplier *= 2;
    curve->multiplier = (int32_t)multiplier;
}

// In three loops, of which only the look-up does not vectorise.
static void apply_sigmoid(const Curve *curve, bool is_tanh, int64_t count, const int16_t *x, int16_t *out) {
    const int segment_bits = is_tanh ? 8 : 9, spare_bits = is_tanh ? 8 : 10, shift = curve->shift;
    const int16_t multiplier = (int16_t)curve->multiplier;
    const int32_t half = 1 << 15 << segment_bits, centre = is_tanh ? 0 : 1 << 14;
    int32_t steps[CHUNK], segments[CHUNK], ends[CHUNK][2];
    for (int64_t i = 0; i < count; i++) {
        steps[i] = (x[i] * multiplier + (1 << shift >> 1)) >> shift;
        segments[i] = MIN(abs(steps[i]) >> segment_bits, SIGMOID_SEGMENTS);
    }
    for (int64_t i = 0; i < count; i++) memcpy(ends[i], &curve->points[segments[i]], sizeof ends[i]);
    for (int64_t i = 0; i < count; i++) {
        const int16_t along = (int16_t)(abs(steps[i]) & ((1 << segment_bits) - 1)),
                      rise = (int16_t)(ends[i][1] - ends[i][0]);
        const int32_t above_half = (ends[i][0] << segment_bits) + along * rise - half;
        const int32_t size =
            (segments[i] < SIGMOID_SEGMENTS ? above_half + (1 << spare_bits >> 1) : half - 1) >> spare_bits;
        out[i] = (int16_t)(centre + (steps[i] < 0 ? -size : size));
    }
}

// Log and rsqrt go to the end of the output's range where they are undefined.
static float sample(const Node *node, float x) {
    const Quantisation *out = &node->outputs[0]->quant;
    const float lowest = real_value(out, INT16_MIN), highest = real_value(out, INT16_MAX);
    if (x <= 0 && node->function == FN_LOG) x = NAN;
    const float y = x <= 0 && node->function == FN_RSQRT ? highest : scalar_function(node, x, 0);
    return (isnan(y) ? lowest : y) * (0x1p16f / (highest - lowest));
}

// Each point is moved by half the error in the middle of its segment.
void curve_build(Curve *curve, const Node *node) {
    if (is_sigmoid_shaped(node)) {
        build_sigmoid(curve, node);
        return;
    }
    const float first = real_value(&node->inputs[0]->quant, INT16_MIN);
    const float step = (real_value(&node->inputs[0]->quant, INT16_MAX) - first) / CURVE_SEGMENTS;
    for (int i = 0; i <= CURVE_SEGMENTS; i++) {
        const float x = first + (float)i * step, here = roundf(sample(node, x));
        const float chord = roundf((here + sample(node, first + (float)(i + 1) * step)) / 2);
        const float error = i < CURVE_SEGMENTS ? chord - roundf(sample(node, x + step / 2)) : 0;
        curve->points[i] = (int32_t)fmaxf(fminf(here - roundf(error / 2), INT16_MAX), INT16_MIN);
    }
}

void curve_apply(const Curve *curve, const Node *node, int64_t count, const int16_t *x, int16_t *out) {
    if (is_sigmoid_shaped(node)) {
        apply_sigmoid(curve, node->function == FN_TANH, count, x, out);
        return;
    }
    enum { WIDTH = 65536 / CURVE_SEGMENTS };
    for (int64_t i = 0; i < count; i++) {
        const int32_t *point = &curve->points[(x[i] - INT16_MIN) / WIDTH], along = (x[i] - INT16_MIN) % WIDTH;
        out[i] = (int16_t)(point[0] + (((point[1] - point[0]) * along + WIDTH / 2) >> 7));
    }
}
