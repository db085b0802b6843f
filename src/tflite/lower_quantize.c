// QUANTIZE. In the graph an int32 is always a plain number, so one with a scale is spelt out in float
// arithmetic.
#include "tflite/lower.h"

static const Tensor FLOATS = {.type = TYPE_F32};

// Each of these replaces `*x` by a function of it.
static bool apply(Operation *operation, Function function, Tensor **x, Tensor *operand) {
    Tensor *const inputs[] = {*x, operand};
    Node *node = emit_step(operation, OP_ELEMENTWISE, shape_elementwise, inputs, operand ? 2 : 1, &FLOATS);
    if (!node) return false;
    node->function = function;
    *x = node->outputs[0];
    return true;
}

static bool apply_number(Operation *operation, Function function, Tensor **x, float number) {
    Tensor *operand = add_tensor_like(operation, &FLOATS);
    const float *value = arena_copy(&operation->graph->arena, &number, sizeof number);
    if (!operand || !value || !graph_set_constant(operation->graph, operand, value))
        return OUT_OF_MEMORY(operation->error);
    return apply(operation, function, x, operand);
}

static bool read_scale(const Operation *operation, const Tensor *tensor, Quantisation *quant) {
    return stated_quantisation(operation, tensor->source, quant) &&
           (quant->channels == 1 || FAIL(operation->error, "its int32 tensor is not quantised per tensor"));
}

bool lower_quantize(Operation *operation) {
    Tensor **x = &operation->inputs[0];
    Quantisation quant;
    if ((*x)->type == TYPE_I32 && !(read_scale(operation, *x, &quant) && apply(operation, FN_CAST, x, NULL) &&
                                    apply_number(operation, FN_SUB, x, (float)quant.zero_point) &&
                                    apply_number(operation, FN_MUL, x, quant.scale)))
        return false;
    if (operation->outputs[0]->type != TYPE_I32) return emit(operation);

    if (!(read_scale(operation, operation->outputs[0], &quant) && apply(operation, FN_CONVERT, x, NULL) &&
          apply_number(operation, FN_DIV, x, quant.scale) && apply(operation, FN_ROUND, x, NULL) &&
          apply_number(operation, FN_ADD, x, (float)quant.zero_point)))
        return false;
    Node *cast = emit(operation);
    if (cast) cast->function = FN_CAST;
    return cast;
}
