// LSTM and UNIDIRECTIONAL_SEQUENCE_LSTM, whose many optional inputs must agree with one another.
#include "base/maths.h"
#include "graph/lstm.h"
#include "tflite/lower.h"

#include <string.h>

// Which inputs there must be, as the first input gate's weights and each optional group's last input imply.
static bool is_wanted(Tensor *const *inputs, int index) {
    static const int GROUPS[] = {LSTM_INPUT_WEIGHTS, LSTM_RECURRENT_WEIGHTS, LSTM_PEEPHOLES, LSTM_BIASES,
                                 LSTM_NORM_GAINS};
    for (int i = 0; i < COUNT_OF(GROUPS); i++)
        if (index == GROUPS[i] + INPUT_GATE && !inputs[LSTM_INPUT_WEIGHTS + INPUT_GATE]) return false;
    if (index >= LSTM_NORM_GAINS) return inputs[LSTM_NORM_GAINS + FORGET_GATE];
    if (index >= LSTM_PEEPHOLES && index < LSTM_BIASES) return inputs[LSTM_PEEPHOLES + FORGET_GATE];
    if (index == LSTM_PROJECTION || index == LSTM_PROJECTION_BIAS)
        return inputs[LSTM_PROJECTION] && inputs[index];
    return true;
}

static Type wanted_type(int index, bool integer, Type weights) {
    if (index >= LSTM_CELL_STATE) return integer ? TYPE_I16 : TYPE_F32;
    if (index == LSTM_OUTPUT_STATE) return integer ? TYPE_I8 : TYPE_F32;
    if (index < LSTM_PEEPHOLES || index == LSTM_PROJECTION) return weights;
    if (index < LSTM_BIASES) return integer ? TYPE_I16 : weights;
    return integer ? TYPE_I32 : TYPE_F32;
}

static bool check_inputs(Tensor *const *inputs, Error *error) {
    for (int i = 1; i < LSTM_INPUT_COUNT; i++)
        if (is_wanted(inputs, i) != (inputs[i] != NULL))
            return FAIL(error, "input %d is %s", i, inputs[i] ? "out of place" : "absent");
    const bool integer = inputs[0]->type == TYPE_I8;
    const Type weights =
        integer || inputs[LSTM_INPUT_WEIGHTS + FORGET_GATE]->type == TYPE_I8 ? TYPE_I8 : TYPE_F32;
    for (int i = 1; i < LSTM_INPUT_COUNT; i++) {
        const Tensor *input = inputs[i];
        if (!input) continue;
        const bool diagonal =
            !integer && i >= LSTM_RECURRENT_WEIGHTS && i < LSTM_PEEPHOLES && input->shape.rank == 1;
        const Type type = diagonal ? TYPE_F32 : wanted_type(i, integer, weights);
        if (input->type != type)
            return FAIL(error, "input %d is %s, not %s", i, type_name(input->type), type_name(type));
        if ((type == TYPE_I8 || type == TYPE_I16) && input->quant.channels != 1)
            return FAIL(error, "input %d is not quantised per tensor", i);
        if (input->is_variable != (i == LSTM_OUTPUT_STATE || i == LSTM_CELL_STATE))
            return FAIL(error, "input %d %s a variable", i, input->is_variable ? "is" : "is not");
    }
    return inputs[LSTM_OUTPUT_STATE] != inputs[LSTM_CELL_STATE] ||
           FAIL(error, "its two states are one tensor");
}

// The scales of an integer LSTM's gates and hidden state.
static bool read_intermediates(const Operation *operation, Node *node) {
    const int count = COUNT_OF(node->lstm.intermediates);
    if (operation->view->intermediate_count != count)
        return FAIL(operation->error, "it has %d intermediate tensors, not %d",
                    operation->view->intermediate_count, count);
    for (int i = 0; i < count; i++) {
        Quantisation *quant = &node->lstm.intermediates[i];
        if (!stated_quantisation(operation, operation->view->intermediates[i], quant)) return false;
        const bool needed = i == count - 1 || node->inputs[LSTM_NORM_GAINS + i];
        if (needed && quant->scale == 0) return FAIL(operation->error, "intermediate %d has no scale", i);
    }
    return true;
}

bool lower_lstm(Operation *operation) {
    const Settings *settings = operation->settings;
    const Tensor *x = operation->inputs[0], *output = operation->outputs[0];
    if (settings->is_basic_lstm) return lower_basic_lstm(operation);
    if (x->type == TYPE_U8 || operation->output_count != 1 || output->type != x->type ||
        output->quant.channels != x->quant.channels)
        return FAIL(operation->error, "its input or its output does not suit the full kernel");
    if (operation->input_count != LSTM_NORM_GAINS && operation->input_count != LSTM_INPUT_COUNT)
        return FAIL(operation->error, "it has %d inputs, not 20 or 24", operation->input_count);
    if (!(settings->cell_clip >= 0 && settings->projection_clip >= 0))
        return FAIL(operation->error, "it has a negative clip");
    const bool integer = x->type == TYPE_I8;
    if (!integer && (settings->activation < 0 || settings->activation > ACTIVATION_TANH))
        return FAIL(operation->error, "its activation is not supported");

    Tensor *inputs[LSTM_INPUT_COUNT] = {0};
    memcpy(inputs, operation->inputs, (size_t)operation->input_count * sizeof(Tensor *));
    for (int i = 1; i <= LSTM_PROJECTION && !integer; i++)
        if (!read_as_signed(operation, &inputs[i])) return false;
    Operation full = *operation;
    full.inputs = inputs;
    full.input_count = LSTM_INPUT_COUNT;
    Node *node = check_inputs(inputs, operation->error) ? emit(&full) : NULL;
    if (!node) return false;

    // The activation is the cell's, not the result's.
    node->lstm = (Lstm){settings->activation == ACTIVATION_TANH ? FN_TANH : FN_CLAMP,
                        node->low,
                        node->high,
                        settings->cell_clip,
                        settings->projection_clip,
                        .time_major = settings->time_major};
    activation_bounds(ACTIVATION_NONE, &node->low, &node->high);
    return !integer || read_intermediates(operation, node);
}
