// Rules for nodes that keep state.
#include "graph/lstm.h"
#include "graph/shape/common.h"

bool shape_assign(Node *node, Error *error) {
    return expect_count(node->inputs[1], tensor_count(node->inputs[0]), "state", error) &&
           shape_same(node, error);
}

// Every input among [first, first + count) that is present has this shape.
static bool expect_group(const Node *node, int first, int count, Dims dims, Error *error) {
    for (int i = first; i < first + count; i++)
        if (node->inputs[i] && !dims_match(&dims, input_shape(node, i)))
            return FAIL(error, "input %d has shape %s, which does not fit the others", i,
                        shape_text(input_shape(node, i)).text);
    return true;
}

// Each gate has a matrix like its other weights, or only the diagonal of one, in float32.
static bool expect_recurrent(const Node *node, int64_t cells, int64_t width, Error *error) {
    const Type type = node->inputs[LSTM_INPUT_WEIGHTS + OUTPUT_GATE]->type;
    for (int i = LSTM_RECURRENT_WEIGHTS; i < LSTM_PEEPHOLES; i++) {
        const Tensor *weights = node->inputs[i];
        const bool diagonal = weights && weights->type == TYPE_F32 && width == cells &&
                              (weights->shape.rank == 1 || type != TYPE_F32);
        if (!expect_group(node, i, 1, (Dims){diagonal ? 1 : 2, {cells, width}}, error)) return false;
        if (weights && !diagonal && weights->type != type) return FAIL(error, "input %d is no matrix", i);
    }
    return true;
}

static bool shape_lstm(Node *node, int rank, Error *error) {
    const Tensor *x = node->inputs[0], *weights = node->inputs[LSTM_INPUT_WEIGHTS + OUTPUT_GATE];
    if (!expect_rank(x, rank, "input", error) || !expect_rank(weights, 2, "weights", error)) return false;
    const int64_t batch = lstm_sequences(node), depth = tensor_columns(x);
    const int64_t cells = weights->shape.dim[0],
                  width = tensor_columns(node->inputs[LSTM_RECURRENT_WEIGHTS + OUTPUT_GATE]);
    if (!depth || !cells || !width) return FAIL(error, "the weights are empty");
    if (!node->inputs[LSTM_PROJECTION] && width != cells)
        return FAIL(error, "%d cells need a projection to give %d outputs", (int)cells, (int)width);

    const Dims each_cell = {1, {cells}};
    Dims dims = dims_of(&x->shape);
    dims.dim[rank - 1] = width;
    return expect_group(node, LSTM_INPUT_WEIGHTS, 4, (Dims){2, {cells, depth}}, error) &&
           expect_recurrent(node, cells, width, error) &&
           expect_group(node, LSTM_PEEPHOLES, 3, each_cell, error) &&
           expect_group(node, LSTM_BIASES, 4, each_cell, error) &&
           expect_group(node, LSTM_PROJECTION, 1, (Dims){2, {width, cells}}, error) &&
           expect_group(node, LSTM_PROJECTION_BIAS, 1, (Dims){1, {width}}, error) &&
           expect_group(node, LSTM_NORM_GAINS, 4, each_cell, error) &&
           expect_count(node->inputs[LSTM_OUTPUT_STATE], batch * width, "output state", error) &&
           expect_count(node->inputs[LSTM_CELL_STATE], batch * cells, "cell state", error) &&
           set_output(node, &dims, error);
}

bool shape_lstm_step(Node *node, Error *error) {
    return shape_lstm(node, 2, error);
}

bool shape_lstm_sequence(Node *node, Error *error) {
    return shape_lstm(node, 3, error);
}

static bool shape_rnn(Node *node, int rank, Error *error) {
    const Shape *sums = input_shape(node, 0);
    if (sums->rank != rank) return FAIL(error, "the input must have rank %d, not %d", rank, sums->rank);
    const int64_t units = sums->dim[rank - 1], batch = sums->dim[rank == 3 && node->recurrence.time_major];
    if (!dims_match(&(Dims){2, {units, units}}, input_shape(node, 1)))
        return FAIL(error, "recurrent weights of %s do not fit %d units",
                    shape_text(input_shape(node, 1)).text, (int)units);
    return expect_count(node->inputs[2], batch * units, "state", error) && shape_same(node, error);
}

bool shape_rnn_step(Node *node, Error *error) {
    return shape_rnn(node, 2, error);
}

bool shape_rnn_sequence(Node *node, Error *error) {
    return shape_rnn(node, 3, error);
}

bool shape_svdf(Node *node, Error *error) {
    const Shape *features = input_shape(node, 0), *weights = input_shape(node, 1);
    const int32_t rank = node->settings->svdf_rank;
    if (features->rank != 2) return FAIL(error, "the input must have rank 2, not %d", features->rank);
    if (weights->rank != 2 || weights->dim[0] != features->dim[1] || weights->dim[1] == 0 || rank < 1 ||
        features->dim[1] % rank)
        return FAIL(error, "time weights of %s and a rank of %d do not fit %d filters",
                    shape_text(weights).text, rank, features->dim[1]);
    const int64_t units = features->dim[1] / rank;
    return expect_count(node->inputs[2], units, "bias", error) &&
           expect_count(node->inputs[3], features->dim[0] * shape_count(weights), "state", error) &&
           set_output(node, &(Dims){2, {features->dim[0], units}}, error);
}
