// The parts of RNN and SVDF that involve their state. The product with the input is a node before these.
#include "backends/ref/kernels.h"
#include "backends/ref/values.h"

#include <float.h>
#include <string.h>

// tanh x = e / (e + 2) with e = exp(2x) - 1, in a form that vectorises: 2x is n ln 2 + r, with r so small
// that a short series gives exp(r) - 1.
static inline float hyperbolic_tangent(float x) {
    const float y = 2 * CLAMP(x, -10.0f, 10.0f), shifter = 0x1.8p23f; // adding it rounds to a whole number
    union {
        float real;
        uint32_t bits;
    } power = {y * (float)M_LOG2E + shifter};
    const float r = y - (power.real - shifter) * (float)M_LN2;
    const float series =
        r + r * r * (1.0f / 2 + r * (1.0f / 6 + r * (1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720)))));
    power.bits = (power.bits + 127) << 23;
    const float e = power.real * series + (power.real - 1);
    return e / (e + 2);
}

static void activate(const Node *node, float *values, int64_t count) {
    const float low = node->low, high = node->high;
    if (node->function == FN_TANH)
        for (int64_t i = 0; i < count; i++) values[i] = hyperbolic_tangent(values[i]);
    else if (node->function == FN_SIGMOID)
        for (int64_t i = 0; i < count; i++) values[i] = 0.5f + 0.5f * hyperbolic_tangent(0.5f * values[i]);
    else
        for (int64_t i = 0; i < count; i++) values[i] = CLAMP(values[i], low, high);
}

// The dot products of four rows with four vectors, which may all be the same. Independent sums keep the
// processor's adders busy.
static inline Lanes four_dots(const float *const a[LANES], const float *const b[LANES], int64_t count) {
    Lanes sums[LANES] = {{0}}, rest = {0};
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
#pragma GCC unroll 4
        for (int k = 0; k < LANES; k++) sums[k] += *(const Lanes *)(a[k] + i) * *(const Lanes *)(b[k] + i);
    for (; i < count; i++)
        rest += (Lanes){a[0][i], a[1][i], a[2][i], a[3][i]} * (Lanes){b[0][i], b[1][i], b[2][i], b[3][i]};
#pragma GCC unroll 4
    for (int k = 0; k < LANES; k++) rest += (Lanes){sums[0][k], sums[1][k], sums[2][k], sums[3][k]};
    return rest;
}

// out[r] = row r of a, times the vector that starts at b + r * b_pitch.
static inline void dot_rows(const float *a, int64_t rows, int64_t length, const float *b, int64_t b_pitch,
                            float *out) {
    for (int64_t first = 0; first < rows; first += LANES) {
        const float *as[LANES], *bs[LANES];
#pragma GCC unroll 4
        for (int k = 0; k < LANES; k++) {
            as[k] = a + MIN(first + k, rows - 1) * length;
            bs[k] = b + MIN(first + k, rows - 1) * b_pitch;
        }
        const Lanes dots = four_dots(as, bs, length);
        if (first + LANES <= rows)
            *(Lanes *)(out + first) = dots;
        else
            for (int k = 0; first + k < rows; k++) out[first + k] = dots[k];
    }
}

// The same for a square matrix of int8 values, stored as int16, and one vector, which is rounded to as many
// of 16 bits as a sum of 32 has room for.
static void hybrid_dot_rows(const Tensor *weights, const float *vector, int16_t *levels, float *out) {
    const int64_t count = tensor_columns(weights);
    const float highest = (float)MIN(INT16_MAX, INT32_MAX / 128 / count);
    float largest = FLT_MIN * highest;
    for (int64_t i = 0; i < count; i++) largest = MAX(largest, fabsf(vector[i]));
    const float scale = highest / largest, unit = largest / highest * weights->quant.scale;
    for (int64_t i = 0; i < count; i++) {
        const float scaled = vector[i] * scale, level = scaled > -highest ? MIN(scaled, highest) : -highest;
        levels[i] = (int16_t)(int32_t)(level + 0x1.8p23f - 0x1.8p23f);
    }
    for (int64_t first = 0; first < count; first += LANES) {
        const int16_t *rows[LANES];
        int32_t sums[LANES] = {0};
        for (int k = 0; k < LANES; k++)
            rows[k] = (const int16_t *)weights->data + MIN(first + k, count - 1) * count;
        for (int64_t i = 0; i < count; i++) {
#pragma GCC unroll 4
            for (int k = 0; k < LANES; k++) sums[k] += rows[k][i] * levels[i];
        }
#pragma GCC unroll 4
        for (int k = 0; k < LANES; k++) out[MIN(first + k, count - 1)] = (float)sums[k] * unit;
    }
}

size_t ref_rnn_scratch(const Node *node) {
    return (size_t)tensor_columns(node->outputs[0]) * (sizeof(float) + sizeof(int16_t));
}

bool ref_rnn(const Call *call) {
    const Node *node = call->node;
    const Shape *shape = &call->x->shape;
    const int64_t units = tensor_columns(call->x), sequences = tensor_count(node->inputs[2]) / units;
    const int64_t steps = tensor_rows(call->x) / sequences;
    const bool time_major = shape->rank == 2 || node->recurrence.time_major;
    float *products = call->scratch;
    for (int64_t sequence = 0; sequence < sequences; sequence++) {
        float *state = element(node->inputs[2], sequence * units);
        for (int64_t step = 0; step < steps; step++) {
            const int64_t time = node->recurrence.backwards ? steps - 1 - step : step;
            const int64_t row = time_major ? time * sequences + sequence : sequence * steps + time;
            const float *sums = element(call->x, row * units);
            if (holds_floats(node->inputs[1]))
                dot_rows(node->inputs[1]->data, units, units, state, 0, products);
            else
                hybrid_dot_rows(node->inputs[1], state, (int16_t *)(products + units), products);
            for (int64_t i = 0; i < units; i++) state[i] = sums[i] + products[i];
            activate(node, state, units);
            memcpy(element(call->out, row * units), state, (size_t)units * sizeof *state);
        }
    }
    return true;
}

// ---- SVDF. The state holds the last values of each feature, oldest first. Each unit sums a few features.

size_t ref_svdf_scratch(const Node *node) {
    return tensor_bytes(node->inputs[0]) / (size_t)tensor_rows(node->inputs[0]);
}

static void filter_reals(const Call *call, int64_t batch) {
    const Tensor *weights = call->node->inputs[1], *bias = call->node->inputs[2];
    const int64_t features = tensor_columns(call->x), memory = tensor_columns(weights);
    const int64_t units = tensor_columns(call->out), rank = features / units;
    float *state = element(call->node->inputs[3], batch * features * memory), *filtered = call->scratch;
    const float *newest = element(call->x, batch * features);
    for (int64_t i = 0; i < features; i++) state[(i + 1) * memory - 1] = newest[i];
    dot_rows(weights->data, features, memory, state, memory, filtered);
    float *out = element(call->out, batch * units);
    for (int64_t unit = 0; unit < units; unit++) {
        float sum = bias ? ((const float *)bias->data)[unit] : 0;
        for (int64_t i = 0; i < rank; i++) sum += filtered[unit * rank + i];
        out[unit] = sum;
    }
    activate(call->node, out, units);
}

static void filter_integers(const Call *call, int64_t batch) {
    const Node *node = call->node;
    const Tensor *weights = node->inputs[1], *bias = node->inputs[2];
    const int64_t features = tensor_columns(call->x), memory = tensor_columns(weights);
    const int64_t units = tensor_columns(call->out), length = features / units * memory;
    int16_t *state = element(node->inputs[3], batch * features * memory);
    const int16_t *newest = element(call->x, batch * features), *taps = weights->data;
    for (int64_t i = 0; i < features; i++) state[(i + 1) * memory - 1] = newest[i];
    const Rounding rounding = output_rounding(node);
    const float multiplier = product_multiplier(node, 0);
    int8_t *out = element(call->out, batch * units);
    for (int64_t unit = 0; unit < units; unit++, state += length, taps += length) {
        uint32_t sum = bias ? ((const uint32_t *)bias->data)[unit] : 0; // it wraps round, as the host's does
        for (int64_t i = 0; i < length; i++) sum += (uint32_t)(state[i] * taps[i]);
        out[unit] = (int8_t)round_to(&rounding, (float)(int32_t)sum * multiplier);
    }
}

bool ref_svdf(const Call *call) {
    const Tensor *state = call->node->inputs[3];
    // What each feature's oldest value moves into is the place of its neighbour's newest.
    memmove(state->data, element(state, 1), tensor_bytes(state) - type_size(state->type));
    for (int64_t batch = 0; batch < tensor_rows(call->x); batch++)
        (holds_floats(state) ? filter_reals : filter_integers)(call, batch);
    return true;
}
