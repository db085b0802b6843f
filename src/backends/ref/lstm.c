// LSTM. Each step makes four gates from the input x and the last output h, then updates the cell c:
//
//     gate = activation(norm(W x + R h + peephole * c) * gain + bias)
//     c = forget * c + input * candidate
//     h = projection (output * activation(c))
//
// Without weights for the input gate, it is 1 - forget. Peepholes, the norm and the projection are optional.
// An R of rank 1 is a diagonal.
#include "backends/integer_lstm.h"
#include "backends/ref/kernels.h"
#include "backends/ref/values.h"

#include <string.h>

// One step of one sequence.
typedef struct {
    const Node *node;
    int64_t inputs, cells, outputs;
    const float *x, *h;  // as the weights meet them
    float *cell, *state; // this sequence's part of the variables
    float *gates[GATES], *x_buffer, *h_buffer, *row_buffer;
} Cell;

static float real_row_times(const Cell *cell, const Tensor *weights, int64_t row, const float *vector) {
    const int64_t length = tensor_columns(weights);
    const float *levels = read_levels(weights, 0, run_of(row * length, length), cell->row_buffer);
    return (float)dot(levels, vector, length) *
           (holds_floats(weights) ? 1 : channel_scale(&weights->quant, row));
}

// A vector as the weights meet it: 8-bit weights meet it quantised.
static const float *as_operand(const Cell *cell, const float *vector, int64_t count, float *buffer) {
    if (holds_floats(cell->node->inputs[LSTM_INPUT_WEIGHTS + OUTPUT_GATE])) return vector;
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
    const Tensor *peephole = lstm_peephole(node, gate), *gain = node_input(node, LSTM_NORM_GAINS + (int)gate);
    const float *bias = node->inputs[LSTM_BIASES + gate]->data, *c = cell->cell;
    float *values = cell->gates[gate];
    const Tensor *recurrent = node->inputs[LSTM_RECURRENT_WEIGHTS + gate];
    const float *diagonal = recurrent->shape.rank == 1 ? recurrent->data : NULL, *h = cell->state;
    for (int64_t i = 0; i < cell->cells; i++)
        values[i] = real_row_times(cell, node->inputs[LSTM_INPUT_WEIGHTS + gate], i, cell->x) +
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
    const Tensor *projection = node->inputs[LSTM_PROJECTION], *bias = node->inputs[LSTM_PROJECTION_BIAS];
    const bool coupled = !node->inputs[LSTM_INPUT_WEIGHTS + INPUT_GATE];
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

static Cell measure(const Node *node) {
    return (Cell){.node = node,
                  .inputs = tensor_columns(node->inputs[0]),
                  .cells = lstm_cells(node),
                  .outputs = tensor_columns(node->outputs[0])};
}

size_t ref_lstm_scratch(const Node *node) {
    if (!holds_floats(node->inputs[0])) return integer_lstm_scratch(node);
    const Cell cell = measure(node);
    return (size_t)(GATES * cell.cells + 2 * (cell.inputs + cell.outputs) + cell.cells) * sizeof(float);
}

bool ref_lstm(const Call *call) {
    const Node *node = call->node;
    if (!holds_floats(call->x)) {
        run_integer_lstm(node, call->scratch, lstm_multiply_plainly, node);
        return true;
    }
    Cell cell = measure(node);
    for (int gate = 0; gate < GATES; gate++) cell.gates[gate] = (float *)call->scratch + gate * cell.cells;
    cell.x_buffer = (float *)call->scratch + GATES * cell.cells;
    cell.h_buffer = cell.x_buffer + cell.inputs;
    cell.row_buffer = cell.h_buffer + cell.outputs;
    for (int64_t row = 0; row < tensor_rows(call->x); row++) {
        const int64_t sequence = lstm_sequence(node, row);
        cell.cell = element(node->inputs[LSTM_CELL_STATE], sequence * cell.cells);
        cell.state = element(node->inputs[LSTM_OUTPUT_STATE], sequence * cell.outputs);
        real_step(&cell, element(call->x, row * cell.inputs));
        memcpy(element(call->out, row * cell.outputs), cell.state, (size_t)cell.outputs * sizeof(float));
    }
    return true;
}

bool ref_assign(const Call *call) {
    memmove(call->node->inputs[1]->data, call->x->data, tensor_bytes(call->x));
    memmove(call->out->data, call->x->data, tensor_bytes(call->x));
    return true;
}
