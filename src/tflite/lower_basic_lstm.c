// The basic kernel of LSTM: one time step, with all the weights in one matrix. It is spelt out in other
// nodes:
//
//     input, candidate, forget, output = weights [x, h] + bias
//     c = sigmoid(input) * tanh(candidate) + sigmoid(forget) * c
//     h = sigmoid(output) * tanh(c)
#include "tflite/lower.h"

enum { X, LAST_H, GATE_WEIGHTS, GATE_BIAS, LAST_C, INPUTS };
enum { H, C, JOINED, SUMS, OUTPUTS };
enum { INPUT_GATE, CANDIDATE, FORGET_GATE, OUTPUT_GATE, GATES };

// The host assumes these scales, and does not read them.
static const Tensor FRACTIONS = {.type = TYPE_U8, .quant = {.scale = 0x1p-7f, .zero_point = 128}},
                    CELLS = {.type = TYPE_I16, .quant = {.scale = 0x1p-11f}},
                    GATE_SUMS = {.type = TYPE_I16, .quant = {.scale = 0x1p-12f}};

static bool fits(const Tensor *tensor, const Tensor *like, bool quantised) {
    if (!tensor || tensor->quant.channels > 1) return false;
    return quantised ? tensor->type == like->type && same_quantisation(tensor, like)
                     : tensor->type == TYPE_F32;
}

static bool check_tensors(const Operation *operation) {
    if (operation->input_count != INPUTS || operation->output_count != OUTPUTS)
        return FAIL(operation->error, "the basic kernel has %d inputs and %d outputs", INPUTS, OUTPUTS);
    Tensor *const *in = operation->inputs, *const *out = operation->outputs;
    const bool quantised = in[X]->type != TYPE_F32;
    if (!fits(in[X], &FRACTIONS, quantised) || !fits(in[LAST_H], &FRACTIONS, quantised) ||
        !fits(out[H], &FRACTIONS, quantised) || !fits(in[LAST_C], &CELLS, quantised) ||
        !fits(out[C], &CELLS, quantised) || !in[GATE_WEIGHTS] || in[GATE_WEIGHTS]->type != in[X]->type ||
        in[GATE_WEIGHTS]->quant.channels != (int)quantised ||
        !fits(in[GATE_BIAS], &(Tensor){.type = TYPE_I32}, quantised) || out[JOINED]->type != in[X]->type ||
        out[SUMS]->type != out[C]->type)
        return FAIL(operation->error, "its types or scales are not those of the basic kernel");
    return (in[LAST_H]->is_variable && in[LAST_C]->is_variable && in[LAST_H] != in[LAST_C]) ||
           FAIL(operation->error, "its states are not two variables");
}

// The sums before the gates' activations. They and the joined input are outputs too, as the host's scratch.
static Tensor *emit_sums(Operation *operation) {
    Tensor *const *in = operation->inputs, *const *out = operation->outputs;
    const bool quantised = in[X]->type != TYPE_F32;
    out[JOINED]->quant = in[X]->quant;
    out[SUMS]->quant = quantised ? GATE_SUMS.quant : FLOATS.quant;
    if (!emit_node(operation, OP_CONCAT, shape_concat, in, 2, out[JOINED])) return NULL;
    Tensor *const factors[] = {quantised ? emit_widened(operation, out[JOINED]) : out[JOINED],
                               in[GATE_WEIGHTS], in[GATE_BIAS]};
    return factors[0] &&
                   emit_node(operation, OP_FULLY_CONNECTED, shape_fully_connected, factors, 3, out[SUMS])
               ? emit_floats(operation, out[SUMS])
               : NULL;
}

static Tensor *emit_gate(Operation *operation, Tensor *sums, int gate) {
    Operation part;
    if (!sums || !take_part(operation, gate, GATES, &part)) return NULL;
    const Node *split = emit_step(&part, OP_COPY, shape_split, &sums, 1, sums);
    const Function activation = gate == CANDIDATE ? FN_TANH : FN_SIGMOID;
    return split ? emit_function(operation, activation, split->outputs[0], NULL, &FLOATS) : NULL;
}

static Tensor *emit_gated(Operation *operation, Tensor *sums, int gate, Tensor *x) {
    return emit_function(operation, FN_MUL, emit_gate(operation, sums, gate), x, &FLOATS);
}

// Writes `x` to the output and to the variable.
static bool emit_state(Operation *operation, Tensor *x, Tensor *variable, Tensor *output) {
    Tensor *const operands[] = {emit_function(operation, FN_CONVERT, x, NULL, output), variable};
    return operands[0] && emit_node(operation, OP_ASSIGN, shape_assign, operands, 2, output);
}

bool lower_basic_lstm(Operation *operation) {
    if (!check_tensors(operation)) return false;
    Tensor *const *in = operation->inputs, *const *out = operation->outputs;
    operation->settings->axis = 1;
    Tensor *sums = emit_sums(operation);
    Tensor *added = emit_gated(operation, sums, INPUT_GATE, emit_gate(operation, sums, CANDIDATE));
    Tensor *kept = emit_gated(operation, sums, FORGET_GATE, emit_floats(operation, in[LAST_C]));
    if (!emit_state(operation, emit_function(operation, FN_ADD, added, kept, &FLOATS), in[LAST_C], out[C]))
        return false;
    Tensor *squashed = emit_function(operation, FN_TANH, emit_floats(operation, out[C]), NULL, &FLOATS);
    return emit_state(operation, emit_gated(operation, sums, OUTPUT_GATE, squashed), in[LAST_H], out[H]);
}
