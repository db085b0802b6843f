// Convolutions and matrix products: which weights go with which input, and the older forms of
// FULLY_CONNECTED.
#include "graph/constant.h"
#include "graph/shape/common.h"
#include "tflite/lower.h"

#include <string.h>

static uint32_t weight_forms(Op op, Type x) {
    if (x == TYPE_U8) return QUANTISED(TYPE_U8);
    const uint32_t narrow = QUANTISED(TYPE_I8) | QUANTISED(TYPE_I4);
    if (x == TYPE_F32) return narrow | PLAIN(TYPE_F32);
    return x == TYPE_I16 && (op == OP_FULLY_CONNECTED || op == OP_MATMUL) ? narrow | QUANTISED(TYPE_I16)
                                                                          : narrow;
}

static bool has_zero_point(const Tensor *tensor) {
    for (int i = 0; i < tensor->quant.channels; i++)
        if (channel_zero_point(&tensor->quant, i)) return true;
    return false;
}

// The axis along which the weights may have several scales, or -1.
static int channel_axis(const Operation *operation) {
    const Tensor *x = operation->inputs[0], *weights = operation->inputs[1];
    if (x->type == TYPE_U8) return -1;
    if (operation->row->op != OP_MATMUL) return operation->row->op == OP_DEPTHWISE ? 3 : 0;
    return x->type == TYPE_F32 && weights->constant
               ? weights->shape.rank - 1 - operation->settings->transpose_b
               : -1;
}

// Whether the weights and the bias, inputs 1 and 2, go with input 0.
static bool check_product(const Operation *operation) {
    const Op op = operation->row->op;
    const Tensor *x = operation->inputs[0], *weights = operation->inputs[1];
    const Tensor *output = operation->outputs[0],
                 *bias = operation->input_count > 2 ? operation->inputs[2] : NULL;
    if (!expect_form(operation, weights, weight_forms(op, x->type), "does not suit the input")) return false;
    const uint32_t bias_forms = x->type == TYPE_F32   ? PLAIN(TYPE_F32)
                                : x->type == TYPE_I16 ? PLAIN(TYPE_I32) | PLAIN(TYPE_I64)
                                                      : PLAIN(TYPE_I32);
    if (bias && !expect_form(operation, bias, bias_forms, "does not suit the input")) return false;

    const bool per_channel = weights->quant.channels > 1;
    if (per_channel && (weights->quant.axis < 0 || weights->quant.axis != channel_axis(operation)))
        return FAIL(operation->error, "its weights are quantised along axis %d", weights->quant.axis);
    // The host's other kernels take the zero point to be 0 without looking.
    const bool honoured = x->type == TYPE_U8 || (x->type == TYPE_I8 && !per_channel &&
                                                 (op == OP_FULLY_CONNECTED || op == OP_MATMUL));
    if (!honoured && has_zero_point(weights)) return FAIL(operation->error, "its weights have a zero point");
    if (output->type == TYPE_I16 && (has_zero_point(output) || (x->type == TYPE_I16 && has_zero_point(x))))
        return FAIL(operation->error, "an int16 tensor has a zero point");
    return true;
}

static bool sign_hybrid_weights(Operation *operation) {
    return operation->inputs[0]->type != TYPE_F32 || read_as_signed(operation, &operation->inputs[1]);
}

bool lower_conv(Operation *operation) {
    const bool ordinary = operation->row->op == OP_CONV;
    const bool may_be_old = ordinary && operation->inputs[1]->quant.channels == 1;
    return (!may_be_old || sign_hybrid_weights(operation)) && check_product(operation) && emit(operation);
}

// A constant output shape is also kept in the settings, so that the shape rule can move it after a resize.
bool lower_transpose_conv(Operation *operation) {
    Dims stored;
    Shape shape;
    if (read_dims(operation->inputs[3], &stored, NULL) && dims_to_shape(&stored, &shape, NULL))
        operation->settings->list = shape;
    return lower_conv(operation);
}

// One product gives each pixel's block of the output, and then the blocks are added up. The inputs are the
// weights, x, the bias and the output's shape.
bool lower_conv_3d_transpose(Operation *operation) {
    Tensor **in = operation->inputs;
    operation->settings->keep_dims = true;
    const Node *matrix = emit_step(operation, OP_VIEW, shape_rows_as_matrix, in, 1, &FLOATS);
    if (!matrix) return false;
    Tensor *const factors[] = {in[1], matrix->outputs[0], NULL};
    const Node *product =
        emit_step(operation, OP_FULLY_CONNECTED, shape_fully_connected, factors, 3, &FLOATS);
    if (!product) return false;
    Operation sum = *operation;
    sum.inputs = (Tensor *[]){product->outputs[0], in[2], in[3], in[0]};
    sum.shape_operands = 1U << 2;
    sum.measured_operands = 1U << 3;
    return emit(&sum);
}

enum { WEIGHTS_DEFAULT, WEIGHTS_SHUFFLED };

// Shuffled weights lie in tiles of 4 rows by 16 columns, and have their zero point of 128 taken off.
static bool unshuffle(Operation *operation) {
    enum { ROWS = 4, COLUMNS = 16, ZERO_POINT = 128 };
    const Tensor *shuffled = operation->inputs[1];
    const int64_t depth = tensor_columns(shuffled), count = tensor_count(shuffled);
    if (!shuffled->constant || shuffled->type != TYPE_U8 || depth % COLUMNS || tensor_rows(shuffled) % ROWS ||
        operation->inputs[0]->quant.zero_point != ZERO_POINT)
        return FAIL(operation->error, "its shuffled weights are not whole constant tiles around 128");
    const Tensor like = {.type = TYPE_I8, .quant = {.scale = shuffled->quant.scale}};
    Tensor *weights = operation->inputs[1] = add_tensor_like(operation, &like);
    int8_t *values = ARENA_NEW(&operation->graph->arena, int8_t, (size_t)count);
    if (!weights || !values) return OUT_OF_MEMORY(operation->error);
    const int8_t *stored = shuffled->constant->stored;
    for (int64_t first = 0; first < count; first += ROWS * depth)
        for (int64_t column = 0; column < depth; column += COLUMNS)
            for (int row = 0; row < ROWS; row++, stored += COLUMNS)
                memcpy(values + first + row * depth + column, stored, COLUMNS);
    weights->shape = shuffled->shape;
    return graph_set_constant(operation->graph, weights, values) || OUT_OF_MEMORY(operation->error);
}

// uint8 operands with an int16 result. With shuffled weights, a second output is the host's working copy of
// x.
static bool emit_widening_dense(Operation *operation) {
    Tensor **x = &operation->inputs[0];
    if (operation->settings->weights_format == WEIGHTS_SHUFFLED &&
        !(unshuffle(operation) && emit_node(operation, OP_VIEW, shape_same, x, 1, operation->outputs[1])))
        return false;
    operation->output_count = 1;
    *x = emit_widened(operation, *x);
    return *x && emit(operation);
}

static bool emit_dense_with_tanh(Operation *operation) {
    Tensor *output = operation->outputs[0],
           *sums = operation->outputs[0] = add_tensor_like(operation, output);
    return sums && emit(operation) &&
           emit_result(operation, emit_function(operation, FN_TANH, sums, NULL, &FLOATS), output);
}

bool lower_dense(Operation *operation) {
    const Settings *settings = operation->settings;
    const Type x = operation->inputs[0]->type, result = operation->outputs[0]->type;
    const bool widens = x == TYPE_U8 && result == TYPE_I16;
    const bool shuffled = widens && settings->weights_format == WEIGHTS_SHUFFLED;
    if ((!shuffled && settings->weights_format != WEIGHTS_DEFAULT) ||
        operation->output_count != 1 + shuffled || (shuffled && operation->outputs[1]->type != x) ||
        (result != x && !widens))
        return FAIL(operation->error, "its outputs do not suit its input and its weights' format");
    if (x == TYPE_F32 && !read_blocks(operation, &operation->inputs[1])) return false;
    if (!sign_hybrid_weights(operation) || !check_product(operation)) return false;
    if (settings->activation == ACTIVATION_TANH && x == TYPE_F32) return emit_dense_with_tanh(operation);
    if (settings->activation > ACTIVATION_RELU6)
        return FAIL(operation->error, "its fused activation is no clamp");
    return widens ? emit_widening_dense(operation) : emit(operation) != NULL;
}

// The result is like the input, or it is the int32 sums of int8 products.
bool lower_matmul(Operation *operation) {
    const Tensor *x = operation->inputs[0], *output = operation->outputs[0];
    const bool like_x = output->type == x->type && output->quant.channels == x->quant.channels;
    if (!like_x && (x->type != TYPE_I8 || output->type != TYPE_I32))
        return FAIL(operation->error, "its output does not suit its input");
    return check_product(operation) && emit(operation);
}
