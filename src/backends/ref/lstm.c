// LSTM. Each step makes four gates from the input x and the last output h, then updates the cell c:
//
//     gate = activation(norm(W x + R h + peephole * c) * gain + bias)
//     c = forget * c + input * candidate
//     h = projection (output * activation(c))
//
// Without weights for the input gate, it is 1 - forget. Peepholes, the norm and the projection are optional.
// An R of rank 1 is a diagonal.
#include "backends/ref/fixed_point.h"
#include "backends/ref/kernels.h"
#include "backends/ref/values.h"

#include <string.h>

typedef enum { INPUT_GATE, FORGET_GATE, CELL_GATE, OUTPUT_GATE, GATES } Gate;
// Positions among the inputs; the first five are followed by the same tensor for the other gates.
enum { WEIGHTS = 1, RECURRENT = 5, PEEPHOLES = 9, BIASES = 12, GAINS = 20 };
enum { PROJECTION = 16, PROJECTION_BIAS = 17, OUTPUT_STATE = 18, CELL_STATE = 19 };
enum { HIDDEN = GATES }; // among the intermediates

// One step of one sequence.
typedef struct {
    const Node *node;
    int64_t inputs, cells, outputs;
    const void *x, *h; // floats, or int16 levels in an integer LSTM

    int64_t sequence, sequences; // among those that take this step together
    void *cell, *state;          // this sequence's part of the variables
    float *gates[GATES];
    void *x_buffer, *h_buffer, *row_buffer;
} Cell;

static const Tensor *peephole_of(const Node *node, Gate gate) {
    return gate == CELL_GATE ? NULL : node_input(node, PEEPHOLES + (gate == OUTPUT_GATE ? 2 : (int)gate));
}

// ---- Float and hybrid

static float real_row_times(const Cell *cell, const Tensor *weights, int64_t row, const float *vector) {
    const int64_t length = tensor_columns(weights);
    const float *levels = read_levels(weights, 0, run_of(row * length, length), cell->row_buffer);
    return (float)dot(levels, vector, length) *
           (holds_floats(weights) ? 1 : channel_scale(&weights->quant, row));
}

// A vector as the weights meet it: 8-bit weights meet it quantised.
static const float *as_operand(const Cell *cell, const float *vector, int64_t count, float *buffer) {
    if (holds_floats(cell->node->inputs[WEIGHTS + OUTPUT_GATE])) return vector;
    round_to_bytes(vector, count, cell->node->asymmetric_inputs, buffer);
    return buffer;
}

static float clip(float value, float limit) {
    return limit > 0 ? CLAMP(value, -limit, limit) : value;
}

static void activate(const Cell *cell, bool sigmoid, const float *in, float *out) {
    const Lstm *lstm = &cell->node->lstm;
    const Node activation = {.function = sigmoid ? FN_SIGMOID : lstm->activation};
    map_function(&activation, cell->cells, in, in, out);
    for (int64_t i = 0; activation.function == FN_CLAMP && i < cell->cells; i++)
        out[i] = CLAMP(out[i], lstm->low, lstm->high);
}

static void real_gate(const Cell *cell, Gate gate) {
    const Node *node = cell->node;
    const Tensor *peephole = peephole_of(node, gate), *gain = node_input(node, GAINS + (int)gate);
    const float *bias = node->inputs[BIASES + gate]->data, *c = cell->cell;
    float *values = cell->gates[gate];
    const Tensor *recurrent = node->inputs[RECURRENT + gate];
    const float *diagonal = recurrent->shape.rank == 1 ? recurrent->data : NULL, *h = cell->state;
    for (int64_t i = 0; i < cell->cells; i++)
        values[i] = real_row_times(cell, node->inputs[WEIGHTS + gate], i, cell->x) +
                    (diagonal ? diagonal[i] * h[i] : real_row_times(cell, recurrent, i, cell->h));
    if (peephole) {
        const float *weights = read_reals(peephole, run_of(0, cell->cells), cell->row_buffer);
        for (int64_t i = 0; i < cell->cells; i++) values[i] += weights[i] * c[i];
    }
    if (gain) {
        normalise(values, cell->cells, NORM_LAYER, 1e-8f, values);
        for (int64_t i = 0; i < cell->cells; i++) values[i] *= ((const float *)gain->data)[i];
    }
    for (int64_t i = 0; i < cell->cells; i++) values[i] += bias[i];
    activate(cell, gate != CELL_GATE, values, values);
}

static void real_step(Cell *cell, const float *x) {
    const Node *node = cell->node;
    const Tensor *projection = node->inputs[PROJECTION], *bias = node->inputs[PROJECTION_BIAS];
    const bool coupled = !node->inputs[WEIGHTS + INPUT_GATE];
    float *c = cell->cell, *h = cell->state, *hidden = cell->gates[CELL_GATE];
    cell->x = as_operand(cell, x, cell->inputs, cell->x_buffer);
    cell->h = as_operand(cell, h, cell->outputs, cell->h_buffer);

    for (Gate gate = coupled ? FORGET_GATE : INPUT_GATE; gate < OUTPUT_GATE; gate++) real_gate(cell, gate);
    for (int64_t i = 0; i < cell->cells; i++) {
        const float forget = cell->gates[FORGET_GATE][i],
                    input = coupled ? 1 - forget : cell->gates[INPUT_GATE][i];
        c[i] = clip(forget * c[i] + input * cell->gates[CELL_GATE][i], node->lstm.cell_clip);
    }
    real_gate(cell, OUTPUT_GATE);
    // Without an activation TFLite leaves the cell out, and passes on the candidate.
    if (node->lstm.activation != FN_CLAMP || isfinite(node->lstm.low)) activate(cell, false, c, hidden);
    for (int64_t i = 0; i < cell->cells; i++) hidden[i] *= cell->gates[OUTPUT_GATE][i];

    if (!projection) {
        memcpy(h, hidden, (size_t)cell->outputs * sizeof *h);
        return;
    }
    const float *operand = as_operand(cell, hidden, cell->cells, hidden);
    for (int64_t i = 0; i < cell->outputs; i++)
        h[i] =
            clip(real_row_times(cell, projection, i, operand) + (bias ? ((const float *)bias->data)[i] : 0),
                 node->lstm.projection_clip);
}

// ---- Integer: int8 x, h and weights, with int16 gates and cell. Activations take 12 fractional bits and
// give 15.

static const int16_t *widen(const int8_t *values, int64_t count, int32_t zero_point, void *buffer) {
    int16_t *levels = buffer;
    for (int64_t i = 0; i < count; i++) levels[i] = (int16_t)(values[i] - zero_point);
    return levels;
}

static int64_t integer_row_times(const Tensor *weights, int64_t row, const int16_t *vector) {
    const int64_t length = tensor_columns(weights);
    const int8_t *values = (const int8_t *)weights->data + row * length;
    uint32_t sum = 0;
    for (int64_t i = 0; i < length; i++) sum += (uint32_t)(values[i] * vector[i]);
    return (int32_t)sum;
}

// The cell's scale is a power of two.
static int cell_fraction_bits(const Node *node) {
    const long bits = -lroundf(log2f(node->inputs[CELL_STATE]->quant.scale));
    return (int)CLAMP(bits, 3, 15);
}

// In fixed point, with ten extra bits for the mean.
static void integer_layer_norm(float *values, int64_t count, const Tensor *gain, const Tensor *bias) {
    int64_t sum = 0;
    for (int64_t i = 0; i < count; i++) sum += (int64_t)values[i];
    const int64_t mean = sum * 1024 / count, squares = (int64_t)dot(values, values, count);
    const int64_t variance = (squares * ((1 << 20) / count) - mean * mean) / (1 << 20);
    const int32_t least_variance = (int32_t)fminf(fmaxf(1, 10000 * gain->quant.scale), 1 << 30);
    const Multiplier to_unit = inverse_root(variance < 1 ? least_variance : (int32_t)variance);
    const Multiplier to_gate = make_multiplier(gain->quant.scale * 0x1p12);
    for (int64_t i = 0; i < count; i++) {
        const int64_t unit = multiply_fixed((int64_t)values[i] * 1024 - mean, to_unit);
        values[i] = saturate_int16(
            multiply_fixed(shift_rounding(unit * integer_at(gain, i) + integer_at(bias, i), 10), to_gate));
    }
}

static void integer_gate(const Cell *cell, Gate gate) {
    const Node *node = cell->node;
    const Tensor *weights = node->inputs[WEIGHTS + gate], *recurrent = node->inputs[RECURRENT + gate];
    const Tensor *peephole = peephole_of(node, gate), *gain = node_input(node, GAINS + (int)gate);
    const Tensor *bias = node->inputs[BIASES + gate];
    const float scale = gain ? node->lstm.intermediates[gate].scale : 0x1p-12f;
    const Multiplier from_x = make_multiplier(weights->quant.scale * node->inputs[0]->quant.scale / scale);
    const Multiplier from_h =
        make_multiplier(recurrent->quant.scale * node->inputs[OUTPUT_STATE]->quant.scale / scale);
    const Multiplier from_c =
        make_multiplier(peephole ? ldexpf(peephole->quant.scale, -cell_fraction_bits(node)) / scale : 0);
    const int16_t *c = cell->cell;
    float *values = cell->gates[gate];
    for (int64_t i = 0; i < cell->cells; i++) {
        const int64_t x_sum = integer_row_times(weights, i, cell->x) + (gain ? 0 : integer_at(bias, i));
        int64_t value = saturate_int16(multiply_fixed(x_sum, from_x));
        value = saturate_int16(value + multiply_fixed(integer_row_times(recurrent, i, cell->h), from_h));
        // TFLite reads the cells of all the sequences as rows of the output's length, which a projection
        // changes.
        const int64_t place = cell->sequence * cell->cells + i, row_length = MIN(cell->outputs, cell->cells);
        if (peephole && place < cell->sequences * row_length)
            value = saturate_int16(value +
                                   multiply_fixed(integer_at(peephole, place % row_length) * c[i], from_c));
        values[i] = (float)value;
    }
    if (gain) integer_layer_norm(values, cell->cells, gain, bias);
    for (int64_t i = 0; i < cell->cells; i++)
        values[i] = (float)(gate == CELL_GATE ? tanh_fixed((int16_t)values[i], 12)
                                              : sigmoid_fixed((int16_t)values[i]));
}

// `limit` is a real number, or 0 for the type's own range, which ends at `most`.
static int64_t clip_integer(int64_t value, float limit, float scale, int32_t most) {
    const int64_t bound = limit > 0 ? (int64_t)fminf(limit / scale, (float)most) : 0;
    return bound > 0 ? CLAMP(value, -bound, bound) : CLAMP(value, -most - 1, most);
}

static void integer_projection(const Cell *cell, const int16_t *hidden) {
    const Node *node = cell->node;
    const Tensor *weights = node->inputs[PROJECTION], *bias = node->inputs[PROJECTION_BIAS];
    const Quantisation *state = &node->inputs[OUTPUT_STATE]->quant;
    const Multiplier multiplier =
        make_multiplier(weights->quant.scale * node->lstm.intermediates[HIDDEN].scale / state->scale);
    for (int64_t i = 0; i < cell->outputs; i++) {
        const int64_t sum = integer_row_times(weights, i, hidden) + (bias ? integer_at(bias, i) : 0);
        const int64_t value = (int64_t)multiply_fixed(sum, multiplier) + state->zero_point;
        ((int8_t *)cell->state)[i] =
            (int8_t)clip_integer(value, node->lstm.projection_clip, node->outputs[0]->quant.scale, INT8_MAX);
    }
}

static void integer_step(Cell *cell, const int8_t *x) {
    const Node *node = cell->node;
    const Quantisation *quant = &node->lstm.intermediates[HIDDEN];
    const bool coupled = !node->inputs[WEIGHTS + INPUT_GATE], projects = node->inputs[PROJECTION];
    const int fraction_bits = cell_fraction_bits(node);
    int16_t *c = cell->cell;
    int8_t *h = cell->state;
    cell->x = widen(x, cell->inputs, node->inputs[0]->quant.zero_point, cell->x_buffer);
    cell->h = widen(h, cell->outputs, node->inputs[OUTPUT_STATE]->quant.zero_point, cell->h_buffer);

    for (Gate gate = coupled ? FORGET_GATE : INPUT_GATE; gate < OUTPUT_GATE; gate++) integer_gate(cell, gate);
    for (int64_t i = 0; i < cell->cells; i++) {
        const int64_t forget = (int64_t)cell->gates[FORGET_GATE][i],
                      candidate = (int64_t)cell->gates[CELL_GATE][i];
        const int64_t input = coupled ? INT16_MAX - forget : (int64_t)cell->gates[INPUT_GATE][i];
        const int64_t sum =
            shift_rounding(forget * c[i], 15) + shift_rounding(input * candidate, 30 - fraction_bits);
        c[i] = (int16_t)clip_integer(sum, node->lstm.cell_clip, node->inputs[CELL_STATE]->quant.scale,
                                     INT16_MAX);
    }
    integer_gate(cell, OUTPUT_GATE);

    const Multiplier to_hidden = make_multiplier(0x1p-30f / quant->scale);
    const int64_t zero_point = projects ? -quant->zero_point : quant->zero_point; // as TFLite has it
    int16_t *hidden = cell->row_buffer;
    for (int64_t i = 0; i < cell->cells; i++) {
        const int64_t product = (int64_t)cell->gates[OUTPUT_GATE][i] * tanh_fixed(c[i], fraction_bits);
        const int64_t level = multiply_fixed(product, to_hidden) + zero_point,
                      stored = CLAMP(level, INT8_MIN, INT8_MAX);
        if (projects)
            hidden[i] = (int16_t)(stored - zero_point);
        else
            h[i] = (int8_t)stored;
    }
    if (projects) integer_projection(cell, hidden);
}

// ---- Sequences

static Cell measure(const Node *node) {
    return (Cell){.node = node,
                  .inputs = tensor_columns(node->inputs[0]),
                  .cells = node->inputs[WEIGHTS + OUTPUT_GATE]->shape.dim[0],
                  .outputs = tensor_columns(node->outputs[0])};
}

size_t ref_lstm_scratch(const Node *node) {
    const Cell cell = measure(node);
    return (size_t)(GATES * cell.cells + 2 * (cell.inputs + cell.outputs) + cell.cells) * sizeof(float);
}

bool ref_lstm(const Call *call) {
    const Node *node = call->node;
    Cell cell = measure(node);
    for (int gate = 0; gate < GATES; gate++) cell.gates[gate] = (float *)call->scratch + gate * cell.cells;
    cell.x_buffer = (float *)call->scratch + GATES * cell.cells;
    cell.h_buffer = (float *)cell.x_buffer + cell.inputs;
    cell.row_buffer = (float *)cell.h_buffer + cell.outputs;

    const Shape *shape = &call->x->shape;
    const bool time_major = shape->rank == 2 || node->lstm.time_major;
    const int64_t rows = tensor_rows(call->x), batches = shape->dim[time_major ? shape->rank - 2 : 0];
    for (int64_t row = 0; row < rows; row++) {
        const int64_t batch = time_major ? row % batches : row / shape->dim[1];
        cell.sequence = time_major ? batch : 0;
        cell.sequences = time_major ? batches : 1;
        cell.cell = element(node->inputs[CELL_STATE], batch * cell.cells);
        cell.state = element(node->inputs[OUTPUT_STATE], batch * cell.outputs);
        const void *x = element(call->x, row * cell.inputs);
        if (holds_floats(call->x))
            real_step(&cell, x);
        else
            integer_step(&cell, x);
        memcpy(element(call->out, row * cell.outputs), cell.state,
               (size_t)cell.outputs * type_size(call->out->type));
    }
    return true;
}

bool ref_assign(const Call *call) {
    memmove(call->node->inputs[1]->data, call->x->data, tensor_bytes(call->x));
    memmove(call->out->data, call->x->data, tensor_bytes(call->x));
    return true;
}
