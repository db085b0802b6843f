// RNNs, SVDF and the bidirectional LSTM. What does not depend on the state becomes one product over all time
// steps, and a bidirectional layer becomes two layers.
#include "graph/lstm.h"
#include "tflite/lower.h"

#include <string.h>

static bool expect_inputs(const Operation *operation, int count) {
    return operation->input_count == count ||
           FAIL(operation->error, "it has %d inputs, not %d", operation->input_count, count);
}

// Passes on a tensor that is present and has one of these forms, with one scale and no zero point.
static Tensor *operand(Operation *operation, Tensor *tensor, uint32_t forms) {
    if (!tensor) return REFUSE(operation, "a tensor that it needs is absent");
    if (!expect_form(operation, tensor, forms, "does not suit the input")) return NULL;
    if (tensor->quant.channels > 1 || tensor->quant.zero_point)
        return REFUSE(operation, "tensor %d has a zero point or several scales", tensor->source);
    return tensor;
}

static Tensor *float_or_hybrid(Operation *operation, Tensor *weights) {
    return read_as_signed(operation, &weights)
               ? operand(operation, weights, PLAIN(TYPE_F32) | QUANTISED(TYPE_I8))
               : NULL;
}

static Tensor *state_of(Operation *operation, Tensor *state, uint32_t forms) {
    if (state && !state->is_variable) return REFUSE(operation, "its state is not a variable");
    return operand(operation, state, forms);
}

static Tensor *emit_product(Operation *operation, Tensor *x, Tensor *weights, Tensor *bias,
                            const Tensor *like) {
    if (!x || !weights) return NULL;
    operation->settings->keep_dims = true;
    const Node *node = emit_step(operation, OP_FULLY_CONNECTED, shape_fully_connected,
                                 (Tensor *[]){x, weights, bias}, 3, like);
    return node ? node->outputs[0] : NULL;
}

static bool set_activation(const Operation *operation, Node *node) {
    enum { SIGN_BIT = ACTIVATION_TANH + 1, SIGMOID };
    const int activation = operation->settings->activation;
    if (activation < 0 || activation == SIGN_BIT || activation > SIGMOID)
        return FAIL(operation->error, "its activation is not supported");
    node->function = activation == ACTIVATION_TANH ? FN_TANH : activation == SIGMOID ? FN_SIGMOID : FN_CLAMP;
    activation_bounds(activation, &node->low, &node->high);
    return true;
}

// ---- RNN

enum { RNN_WEIGHTS, RNN_RECURRENT, RNN_BIAS, RNN_STATE, RNN_OPERANDS };

// `extra`, which may be NULL, is added to each step's sums.
static bool emit_rnn(Operation *operation, Tensor *x, Tensor *const *layer, Tensor *extra, bool backwards,
                     Tensor *output) {
    Tensor *bias = operand(operation, layer[RNN_BIAS], PLAIN(TYPE_F32));
    Tensor *sums =
        bias ? emit_product(operation, x, float_or_hybrid(operation, layer[RNN_WEIGHTS]), bias, &FLOATS)
             : NULL;
    if (extra) sums = emit_function(operation, FN_ADD, sums, extra, &FLOATS);
    Tensor *recurrent = sums ? float_or_hybrid(operation, layer[RNN_RECURRENT]) : NULL;
    if (recurrent && recurrent->type == TYPE_I8) recurrent = emit_widened(operation, recurrent);
    Tensor *state = recurrent ? state_of(operation, layer[RNN_STATE], PLAIN(TYPE_F32)) : NULL;
    Node *node = state ? emit_node(operation, OP_RNN, operation->row->rule,
                                   (Tensor *[]){sums, recurrent, state}, 3, output)
                       : NULL;
    if (!node) return false;
    node->recurrence = (Recurrence){operation->settings->time_major, backwards};
    return set_activation(operation, node);
}

bool lower_rnn(Operation *operation) {
    Tensor **inputs = operation->inputs;
    return expect_inputs(operation, 1 + RNN_OPERANDS) &&
           emit_rnn(operation, inputs[0], inputs + 1, NULL, false, operation->outputs[0]);
}

// ---- SVDF

// In integers the features are int16, at the state's scale, and the host ignores the activation.
bool lower_svdf(Operation *operation) {
    enum { X, FEATURE_WEIGHTS, TIME_WEIGHTS, UNIT_BIAS, STATE, INPUTS };
    if (!expect_inputs(operation, INPUTS)) return false;
    Tensor **in = operation->inputs, *features, *taps;
    const bool integer = in[X]->type == TYPE_I8;
    Tensor *state = state_of(operation, in[STATE], integer ? QUANTISED(TYPE_I16) : PLAIN(TYPE_F32));
    if (!state || (in[UNIT_BIAS] && !operand(operation, in[UNIT_BIAS], PLAIN(integer ? TYPE_I32 : TYPE_F32))))
        return false;
    if (integer) {
        Tensor *weights = operand(operation, in[FEATURE_WEIGHTS], QUANTISED(TYPE_I8));
        features = emit_product(operation, emit_widened(operation, in[X]), weights, NULL, state);
        taps = operand(operation, in[TIME_WEIGHTS], QUANTISED(TYPE_I16));
    } else {
        features =
            emit_product(operation, in[X], float_or_hybrid(operation, in[FEATURE_WEIGHTS]), NULL, state);
        taps = emit_floats(operation, float_or_hybrid(operation, in[TIME_WEIGHTS]));
    }
    Tensor *const operands[] = {features, taps, in[UNIT_BIAS], state};
    Node *node = features && taps
                     ? emit_node(operation, OP_SVDF, shape_svdf, operands, 4, operation->outputs[0])
                     : NULL;
    return node && (integer || set_activation(operation, node));
}

// ---- Bidirectional layers
//
// A second input is read by both directions if there are weights for it. Without those, it takes the first
// one's place in the backward direction.

// Finds the tensors for the two directions' results: the outputs, or new ones to be merged.
static bool split_outputs(Operation *operation, Tensor *halves[2]) {
    const bool merged = operation->settings->merge_outputs;
    if (operation->output_count != 2 - merged)
        return FAIL(operation->error, "it has %d outputs, not %d", operation->output_count, 2 - merged);
    for (int i = 0; i < 2; i++)
        halves[i] = merged ? add_tensor_like(operation, &FLOATS) : operation->outputs[i];
    operation->settings->axis = -1; // of every concatenation
    return halves[0] && halves[1];
}

static bool merge_outputs(Operation *operation, Tensor *const halves[2]) {
    return !operation->settings->merge_outputs ||
           emit_node(operation, OP_CONCAT, shape_concat, halves, 2, operation->outputs[0]);
}

bool lower_bidirectional_rnn(Operation *operation) {
    enum { SECOND_INPUT = 1 + 2 * RNN_OPERANDS, SECOND_WEIGHTS, INPUTS = SECOND_WEIGHTS + 2 };
    Tensor **in = operation->inputs, *halves[2];
    if (!expect_inputs(operation, INPUTS) || !split_outputs(operation, halves)) return false;
    const bool shared = in[SECOND_WEIGHTS];
    if ((shared || in[SECOND_INPUT]) && !operand(operation, in[SECOND_INPUT], PLAIN(TYPE_F32))) return false;
    for (int backwards = 0; backwards < 2; backwards++) {
        Tensor *x = backwards && !shared && in[SECOND_INPUT] ? in[SECOND_INPUT] : in[0], *extra = NULL;
        if (shared) {
            Tensor *weights = float_or_hybrid(operation, in[SECOND_WEIGHTS + backwards]);
            extra = emit_product(operation, in[SECOND_INPUT], weights, NULL, &FLOATS);
            if (!extra) return false;
        }
        if (!emit_rnn(operation, x, backwards ? in + 1 + RNN_OPERANDS : in + 1, extra, backwards,
                      halves[backwards]))
            return false;
    }
    return merge_outputs(operation, halves);
}

// The inputs of BIDIRECTIONAL_SEQUENCE_LSTM: x, each direction's weights and biases, and then these.
enum {
    LAYER_OPERANDS = LSTM_OUTPUT_STATE - 1,
    BOTH_STATES = 1 + 2 * LAYER_OPERANDS,
    SECOND_X = BOTH_STATES + 4,
    SECOND_X_WEIGHTS,
    BIDIRECTIONAL_INPUTS = SECOND_X_WEIGHTS + 2 * GATES,
};

// Joins the second input to the first, and each gate's weights for it to those for the first.
static bool join_second_input(Operation *operation, Tensor **layer, Tensor *const *weights) {
    for (int i = 0; i <= GATES; i++) {
        Tensor *const parts[] = {layer[i], i ? weights[i - 1] : operation->inputs[SECOND_X]};
        if (!parts[0]) continue;
        if (!parts[1] || parts[0]->type != TYPE_F32 || parts[1]->type != TYPE_F32)
            return FAIL(operation->error, "its auxiliary input or weights are absent or not float32");
        const Node *join = emit_step(operation, OP_CONCAT, shape_concat, parts, 2, &FLOATS);
        if (!join) return false;
        layer[i] = join->outputs[0];
    }
    return true;
}

static bool emit_direction(Operation *operation, ptrdiff_t backwards, Tensor *output) {
    Tensor *const *in = operation->inputs, *layer[LSTM_NORM_GAINS] = {in[0]}, *result = output;
    memcpy(layer + 1, in + 1 + backwards * LAYER_OPERANDS, LAYER_OPERANDS * sizeof(Tensor *));
    memcpy(layer + LSTM_OUTPUT_STATE, in + BOTH_STATES + 2 * backwards, 2 * sizeof(Tensor *));
    if (in[SECOND_X_WEIGHTS + FORGET_GATE]) {
        if (!join_second_input(operation, layer, in + SECOND_X_WEIGHTS + backwards * GATES)) return false;
    } else if (backwards && in[SECOND_X]) {
        if (!(layer[0] = operand(operation, in[SECOND_X], PLAIN(TYPE_F32)))) return false;
    }
    if (backwards) {
        const Node *reverse = emit_step(operation, OP_COPY, shape_reverse_time, layer, 1, &FLOATS);
        if (!reverse || !(result = add_tensor_like(operation, &FLOATS))) return false;
        layer[0] = reverse->outputs[0];
    }
    Operation direction = *operation;
    direction.inputs = layer;
    direction.input_count = LSTM_NORM_GAINS;
    direction.outputs = &result;
    direction.output_count = 1;
    return lower_lstm(&direction) &&
           (!backwards || emit_node(operation, OP_COPY, shape_reverse_time, &result, 1, output));
}

bool lower_bidirectional_lstm(Operation *operation) {
    Tensor *halves[2];
    return expect_inputs(operation, BIDIRECTIONAL_INPUTS) && split_outputs(operation, halves) &&
           emit_direction(operation, false, halves[0]) && emit_direction(operation, true, halves[1]) &&
           merge_outputs(operation, halves);
}
