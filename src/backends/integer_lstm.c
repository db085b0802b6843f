// The LSTM of ref/lstm.c with int8 x, h and weights, and int16 gates and cell. It feeds its results back into
// itself, so it rounds exactly as TFLite does. Activations take 12 fractional bits and give 15.
#include "backends/integer_lstm.h"
#include "backends/fixed_point.h"

#include <math.h>
#include <string.h>

enum { HIDDEN = GATES }; // among the intermediates

typedef struct {
    Multiplier from_x, from_h, from_c;
    int16_t *values;
} GateState;

typedef struct {
    const Node *node;
    LstmMultiply *multiply;
    const void *context;
    int64_t inputs, cells, outputs;
    int cell_bits; // the cell's scale is a power of two
    GateState gates[GATES];
    Multiplier to_hidden, to_output;
    int16_t *x, *h, *hidden; // less their zero points
    int32_t *x_sums, *h_sums;

    // Of the current step:
    int64_t sequence;
    int16_t *cell;
    int8_t *state;
} Cell;

void lstm_multiply_plainly(const void *context, int input, const int16_t *levels, int32_t *sums) {
    const Tensor *weights = ((const Node *)context)->inputs[input];
    const int64_t length = tensor_columns(weights);
    const int8_t *values = weights->data;
    for (int64_t row = 0; row < weights->shape.dim[0]; row++, values += length) {
        uint32_t sum = 0;
        for (int64_t i = 0; i < length; i++) sum += (uint32_t)(values[i] * levels[i]);
        sums[row] = (int32_t)sum;
    }
}

// In fixed point, with ten extra bits for the mean.
static void layer_norm(int16_t *values, int64_t count, const Tensor *gain, const int32_t *bias) {
    int64_t sum = 0, squares = 0;
    for (int64_t i = 0; i < count; i++) {
        sum += values[i];
        squares += (int64_t)values[i] * values[i];
    }
    const int64_t mean = sum * 1024 / count;
    const int64_t variance = (squares * ((1 << 20) / count) - mean * mean) / (1 << 20);
    const int32_t least_variance = (int32_t)fminf(fmaxf(1, 10000 * gain->quant.scale), 1 << 30);
    const Multiplier to_unit = inverse_root(variance < 1 ? least_variance : (int32_t)variance);
    const Multiplier to_gate = make_multiplier(gain->quant.scale * 0x1p12);
    const int16_t *gains = gain->data;
    for (int64_t i = 0; i < count; i++) {
        const int64_t unit = multiply_fixed((int64_t)values[i] * 1024 - mean, to_unit);
        values[i] = saturate_int16(multiply_fixed(shift_rounding(unit * gains[i] + bias[i], 10), to_gate));
    }
}

// TFLite reads the cells of the sequences that take a step together as rows of the output's length, which a
// projection changes.
static void add_peephole(const Cell *cell, const GateState *gate, const int16_t *weights) {
    const bool together = lstm_is_time_major(cell->node);
    const int64_t length = MIN(cell->outputs, cell->cells),
                  first = together ? cell->sequence * cell->cells : 0;
    const int64_t count = MIN(cell->cells, (together ? lstm_sequences(cell->node) : 1) * length - first);
    for (int64_t i = 0, place = first % length; i < count; i++, place = place + 1 < length ? place + 1 : 0)
        gate->values[i] = saturate_int16(
            (int64_t)gate->values[i] + multiply_fixed((int64_t)weights[place] * cell->cell[i], gate->from_c));
}

static void make_gate(const Cell *cell, Gate index) {
    const Node *node = cell->node;
    const GateState gate = cell->gates[index];
    const Tensor *peephole = lstm_peephole(node, index),
                 *gain = node_input(node, LSTM_NORM_GAINS + (int)index);
    const int32_t *bias = node->inputs[LSTM_BIASES + index]->data;
    cell->multiply(cell->context, LSTM_INPUT_WEIGHTS + (int)index, cell->x, cell->x_sums);
    cell->multiply(cell->context, LSTM_RECURRENT_WEIGHTS + (int)index, cell->h, cell->h_sums);
    for (int64_t i = 0; i < cell->cells; i++) {
        const int64_t x_part =
            saturate_int16(multiply_fixed((int64_t)cell->x_sums[i] + (gain ? 0 : bias[i]), gate.from_x));
        gate.values[i] = saturate_int16(x_part + multiply_fixed(cell->h_sums[i], gate.from_h));
    }
    if (peephole) add_peephole(cell, &gate, peephole->data);
    if (gain) layer_norm(gate.values, cell->cells, gain, bias);
    if (index == CELL_GATE)
        tanh_fixed(gate.values, cell->cells, 12);
    else
        sigmoid_fixed(gate.values, cell->cells);
}

typedef struct {
    int32_t low, high;
} Bounds;

// `limit` is a real number, or 0 for the type's own range, which ends at `most`.
static Bounds clip_bounds(float limit, const Tensor *tensor, int32_t most) {
    const int32_t bound = limit > 0 ? (int32_t)fminf(limit / tensor->quant.scale, (float)most) : 0;
    return bound > 0 ? (Bounds){-bound, bound} : (Bounds){-most - 1, most};
}

// shift_rounding, in 32 bits so that it vectorises.
static inline int32_t shift_product(int32_t product, int bits) {
    return (product + (1 << bits >> 1) - (product < 0)) >> bits;
}

static void update_cell(const Cell *cell) {
    const Bounds bounds =
        clip_bounds(cell->node->lstm.cell_clip, cell->node->inputs[LSTM_CELL_STATE], INT16_MAX);
    const int16_t *forget = cell->gates[FORGET_GATE].values, *candidate = cell->gates[CELL_GATE].values;
    int16_t *input = cell->gates[INPUT_GATE].values, *c = cell->cell;
    make_gate(cell, FORGET_GATE);
    make_gate(cell, CELL_GATE);
    if (cell->node->inputs[LSTM_INPUT_WEIGHTS + INPUT_GATE])
        make_gate(cell, INPUT_GATE);
    else
        for (int64_t i = 0; i < cell->cells; i++) input[i] = (int16_t)(INT16_MAX - forget[i]);
    for (int64_t i = 0; i < cell->cells; i++) {
        const int32_t sum = shift_product(forget[i] * c[i], 15) +
                            shift_product(input[i] * candidate[i], 30 - cell->cell_bits);
        c[i] = (int16_t)CLAMP(sum, bounds.low, bounds.high);
    }
}

static void project(const Cell *cell) {
    const Node *node = cell->node;
    const Tensor *bias = node->inputs[LSTM_PROJECTION_BIAS];
    const Bounds bounds = clip_bounds(node->lstm.projection_clip, node->outputs[0], INT8_MAX);
    const int64_t zero_point = node->inputs[LSTM_OUTPUT_STATE]->quant.zero_point;
    cell->multiply(cell->context, LSTM_PROJECTION, cell->hidden, cell->h_sums);
    for (int64_t i = 0; i < cell->outputs; i++) {
        const int64_t sum = (int64_t)cell->h_sums[i] + (bias ? ((const int32_t *)bias->data)[i] : 0);
        const int64_t level = multiply_fixed(sum, cell->to_output) + zero_point;
        cell->state[i] = (int8_t)CLAMP(level, bounds.low, bounds.high);
    }
}

static void update_output(const Cell *cell) {
    const bool projects = cell->node->inputs[LSTM_PROJECTION];
    const int32_t stated = cell->node->lstm.intermediates[HIDDEN].zero_point;
    const int64_t zero_point = projects ? -stated : stated; // as TFLite has it
    const int16_t *gate = cell->gates[OUTPUT_GATE].values;
    int16_t *hidden = cell->hidden;
    make_gate(cell, OUTPUT_GATE);
    memcpy(hidden, cell->cell, (size_t)cell->cells * sizeof *hidden);
    tanh_fixed(hidden, cell->cells, cell->cell_bits);
    for (int64_t i = 0; i < cell->cells; i++) {
        const int64_t level = multiply_fixed((int64_t)gate[i] * hidden[i], cell->to_hidden) + zero_point;
        hidden[i] = (int16_t)(CLAMP(level, INT8_MIN, INT8_MAX) - zero_point);
    }
    if (projects)
        project(cell);
    else
        for (int64_t i = 0; i < cell->cells; i++) cell->state[i] = (int8_t)(hidden[i] + zero_point);
}

static void widen(const int8_t *values, int64_t count, const Tensor *tensor, int16_t *levels) {
    for (int64_t i = 0; i < count; i++) levels[i] = (int16_t)(values[i] - tensor->quant.zero_point);
}

static float scale_of(const Tensor *tensor) {
    return tensor ? tensor->quant.scale : 0;
}

static void find_multipliers(Cell *cell) {
    const Node *node = cell->node;
    Tensor *const *in = node->inputs;
    const float x = scale_of(in[0]), h = scale_of(in[LSTM_OUTPUT_STATE]);
    const float hidden = node->lstm.intermediates[HIDDEN].scale;
    const long bits = -lroundf(log2f(scale_of(in[LSTM_CELL_STATE])));
    cell->cell_bits = (int)CLAMP(bits, 3, 15);
    cell->to_hidden = make_multiplier(0x1p-30f / hidden);
    cell->to_output = make_multiplier(scale_of(in[LSTM_PROJECTION]) * hidden / h);
    for (Gate i = INPUT_GATE; i < GATES; i++) {
        const float sum =
            node_input(node, LSTM_NORM_GAINS + (int)i) ? node->lstm.intermediates[i].scale : 0x1p-12f;
        cell->gates[i].from_x = make_multiplier(scale_of(in[LSTM_INPUT_WEIGHTS + i]) * x / sum);
        cell->gates[i].from_h = make_multiplier(scale_of(in[LSTM_RECURRENT_WEIGHTS + i]) * h / sum);
        cell->gates[i].from_c =
            make_multiplier(ldexpf(scale_of(lstm_peephole(node, i)), -cell->cell_bits) / sum);
    }
}

// The scratch is two rows of sums, then rows of int16 for x, h, the hidden state and each gate.
static int64_t row_length(const Node *node) {
    const int32_t longest = MAX(tensor_columns(node->inputs[0]), tensor_columns(node->outputs[0]));
    return round_up(MAX(longest, lstm_cells(node)), LSTM_PADDING);
}

size_t integer_lstm_scratch(const Node *node) {
    return (size_t)row_length(node) * (2 * sizeof(int32_t) + (3 + GATES) * sizeof(int16_t));
}

void run_integer_lstm(const Node *node, void *scratch, LstmMultiply *multiply, const void *context) {
    const Tensor *x = node->inputs[0], *out = node->outputs[0], *h = node->inputs[LSTM_OUTPUT_STATE];
    const int64_t length = row_length(node);
    Cell cell = {
        node, multiply, context, tensor_columns(x), lstm_cells(node), tensor_columns(out), .x_sums = scratch};
    cell.h_sums = cell.x_sums + length;
    cell.x = (int16_t *)(cell.h_sums + length);
    cell.h = cell.x + length;
    cell.hidden = cell.h + length;
    for (int gate = 0; gate < GATES; gate++) cell.gates[gate].values = cell.hidden + (1 + gate) * length;
    find_multipliers(&cell);
    for (int64_t row = 0; row < tensor_rows(x); row++) {
        cell.sequence = lstm_sequence(node, row);
        cell.cell = (int16_t *)node->inputs[LSTM_CELL_STATE]->data + cell.sequence * cell.cells;
        cell.state = (int8_t *)h->data + cell.sequence * cell.outputs;
        widen((const int8_t *)x->data + row * cell.inputs, cell.inputs, x, cell.x);
        widen(cell.state, cell.outputs, h, cell.h);
        update_cell(&cell);
        update_output(&cell);
        memcpy((int8_t *)out->data + row * cell.outputs, cell.state, (size_t)cell.outputs);
    }
}
