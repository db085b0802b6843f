// Adds an operation's nodes to the graph.
#include "tflite/operation.h"

#include "graph/constant.h"

#include <math.h>

enum { MAX_WINDOW_STEP = 1 << 24 };

const Tensor FLOATS = {.type = TYPE_F32};

void activation_bounds(int activation, float *low, float *high) {
    static const float BOUNDS[][2] = {
        [ACTIVATION_NONE] = {-INFINITY, INFINITY},
        [ACTIVATION_RELU] = {0, INFINITY},
        [ACTIVATION_RELU_N1_TO_1] = {-1, 1},
        [ACTIVATION_RELU6] = {0, 6},
    };
    if (activation < 0 || activation > ACTIVATION_RELU6) activation = ACTIVATION_NONE;
    *low = BOUNDS[activation][0];
    *high = BOUNDS[activation][1];
}

static void *no_memory(const Operation *operation) {
    error_out_of_memory(operation->error);
    return NULL;
}

Tensor *add_tensor_like(Operation *operation, const Tensor *like) {
    Tensor *tensor = graph_add_tensor(operation->graph, like->type);
    if (!tensor) return no_memory(operation);
    tensor->quant = like->quant;
    return tensor;
}

Tensor *add_number(Operation *operation, float number) {
    Tensor *tensor = add_tensor_like(operation, &FLOATS);
    const float *stored = arena_copy(&operation->graph->arena, &number, sizeof number);
    return tensor && stored && graph_set_constant(operation->graph, tensor, stored) ? tensor
                                                                                    : no_memory(operation);
}

static Node *add_node(Operation *operation, Op op, ShapeRule rule, Tensor *const *inputs, int input_count,
                      Tensor *const *outputs, int output_count) {
    Node *node = graph_add_node(operation->graph, NULL, op, input_count, output_count);
    if (!node) return no_memory(operation);
    node->name = operation->row->name;
    node->source = operation->index;
    node->infer = rule;
    node->settings = operation->settings;
    for (int i = 0; i < input_count; i++) node_set_input(node, i, inputs[i]);
    for (int i = 0; i < output_count; i++) node_set_output(node, i, outputs[i]);
    return node;
}

Node *emit_node(Operation *operation, Op op, ShapeRule rule, Tensor *const *inputs, int count,
                Tensor *output) {
    return output ? add_node(operation, op, rule, inputs, count, &output, 1) : NULL;
}

Node *emit_step(Operation *operation, Op op, ShapeRule rule, Tensor *const *inputs, int count,
                const Tensor *like) {
    return emit_node(operation, op, rule, inputs, count, add_tensor_like(operation, like));
}

Tensor *emit_function(Operation *operation, Function function, Tensor *a, Tensor *b, const Tensor *like) {
    const int count = function < FN_ADD ? 1 : 2;
    if (!a || (count == 2 && !b)) return NULL;
    Node *node = emit_step(operation, OP_ELEMENTWISE, shape_elementwise, (Tensor *[]){a, b}, count, like);
    if (!node) return NULL;
    node->function = function;
    return node->outputs[0];
}

Tensor *emit_floats(Operation *operation, Tensor *x) {
    return x && x->type == TYPE_F32 ? x : emit_function(operation, FN_CONVERT, x, NULL, &FLOATS);
}

Tensor *emit_widened(Operation *operation, Tensor *x) {
    const Tensor wide = {.type = TYPE_I16, .quant = {.scale = x->quant.scale}};
    return emit_function(operation, FN_CONVERT, x, NULL, &wide);
}

bool emit_result(Operation *operation, Tensor *x, Tensor *output) {
    Node *node = x ? emit_node(operation, OP_ELEMENTWISE, shape_elementwise, &x, 1, output) : NULL;
    if (node) node->function = FN_CONVERT;
    return node;
}

bool take_part(const Operation *operation, int index, int count, Operation *part) {
    *part = *operation;
    part->settings = arena_copy(&operation->graph->arena, operation->settings, sizeof(Settings));
    if (!part->settings) return OUT_OF_MEMORY(operation->error);
    part->settings->part = index;
    part->settings->parts = count;
    return true;
}

bool share_values(Operation *operation, Tensor *tensor, const Tensor *source) {
    tensor->shape = source->shape;
    if (!graph_set_constant(operation->graph, tensor, source->constant->stored))
        return OUT_OF_MEMORY(operation->error);
    tensor->constant->stored_type = source->constant->stored_type;
    tensor->constant->stored_quant = source->constant->stored_quant;
    tensor->constant->channel_stride = source->constant->channel_stride;
    return true;
}

bool read_as_signed(Operation *operation, Tensor **weights) {
    if (!*weights || (*weights)->type != TYPE_U8) return true;
    const Tensor like = {.type = TYPE_I8, .quant = (*weights)->quant};
    *weights = emit_function(operation, FN_CAST, *weights, NULL, &like);
    return *weights;
}

// Whether the host's kernel works on the stored numbers, whatever they stand for. Such a node's
// inputs get its output's quantisation, so that no later stage need know that they differed.
static bool ignores_quantisation(const Operator *row) {
    if (row->op == OP_ELEMENTWISE)
        return row->function == FN_MIN || row->function == FN_MAX || only_moves(row);
    if (row->op == OP_REDUCE) return row->reduction == REDUCE_MIN || row->reduction == REDUCE_MAX;
    if (row->op == OP_VIEW || row->op == OP_SHAPE) return false;
    return only_moves(row) || row->op == OP_POOL || row->op == OP_RESIZE;
}

// Views the data inputs of `like`'s type as having its quantisation.
static bool relabel_inputs(Operation *operation, const Tensor *like) {
    if (like->quant.channels > 1) return true; // its axis belongs to another shape
    for (int i = 0; i < operation->input_count; i++) {
        Tensor **input = &operation->inputs[i];
        const bool is_shape = i < 32 && operation->shape_operands >> i & 1;
        if (!*input || is_shape || (*input)->type != like->type || same_quantisation(*input, like)) continue;
        const Node *view = emit_step(operation, OP_VIEW, shape_same, input, 1, like);
        if (!view) return false;
        *input = view->outputs[0];
    }
    return true;
}

static bool check_window(const Settings *settings, Error *error) {
    if (settings->padding != PADDING_SAME && settings->padding != PADDING_VALID)
        return FAIL(error, "its padding is neither SAME nor VALID");
    static const char *const NAMES[] = {"window size", "stride", "dilation"};
    const int32_t *const values[] = {settings->size, settings->stride, settings->dilation};
    for (int i = 0; i < 3; i++)
        for (int axis = 0; axis < WINDOW_AXES; axis++)
            if (values[i][axis] < 1 || values[i][axis] > MAX_WINDOW_STEP)
                return FAIL(error, "it has a %s of %d", NAMES[i], values[i][axis]);
    return true;
}

static bool has_window(Op op) {
    return op == OP_CONV || op == OP_CONV_3D || op == OP_DEPTHWISE || op == OP_TRANSPOSE_CONV ||
           op == OP_POOL || op == OP_ARG_POOL || op == OP_UNPOOL || op == OP_COL2IM;
}

Node *emit(Operation *operation) {
    const Operator *row = operation->row;
    const Settings *settings = operation->settings;
    if (has_window(row->op) && !check_window(settings, operation->error)) return NULL;
    if (ignores_quantisation(row) && !relabel_inputs(operation, operation->outputs[0])) return NULL;
    Node *node = add_node(operation, row->op, row->rule, operation->inputs, operation->input_count,
                          operation->outputs, operation->output_count);
    if (!node) return NULL;
    node->shape_operands = operation->shape_operands;
    node->measured_operands = operation->measured_operands;
    node->function = row->function;
    node->reduction = row->reduction;
    activation_bounds(settings->activation, &node->low, &node->high);
    node->alpha = settings->alpha;
    node->asymmetric_inputs = settings->asymmetric_inputs;
    node->resize = (Resize){false, settings->align_corners, settings->half_pixel_centres};
    return node;
}

Node *emit_with_scale(Operation *operation, float scale) {
    Tensor *output = operation->outputs[0];
    if (output->type < TYPE_I8 || output->type > TYPE_I16 || tensor_is_quantised(output) == (scale != 0))
        return emit(operation);
    Tensor *result = add_tensor_like(operation, &(Tensor){.type = output->type, .quant = {.scale = scale}});
    operation->outputs[0] = result;
    Node *node = result && relabel_inputs(operation, result) ? emit(operation) : NULL;
    return node && emit_node(operation, OP_VIEW, shape_same, &result, 1, output) ? node : NULL;
}
