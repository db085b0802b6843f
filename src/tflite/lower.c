#include "tflite/lower.h"

#include "graph/constant.h"
#include "graph/shape/common.h"

#include <float.h>
#include <math.h>

// ---- Constants, which need no node

bool lower_dequantize(Operation *operation) {
    if (operation->inputs[0]->constant)
        return share_values(operation, operation->outputs[0], operation->inputs[0]);
    return emit(operation);
}

// A sparse constant is expanded as it is imported.
bool lower_densify(Operation *operation) {
    Tensor *sparse = operation->inputs[0], *dense = operation->outputs[0];
    if (!sparse->constant || !constant_is_plain(sparse))
        return FAIL(operation->error, "its input is not a stored constant");
    dense->shape = sparse->shape;
    if (!expect_scales(dense, operation->error)) return false;
    return graph_set_constant(operation->graph, dense, sparse->constant->stored) ||
           OUT_OF_MEMORY(operation->error);
}

// ---- Moving data

bool lower_concat(Operation *operation) {
    const Tensor *output = operation->outputs[0];
    if (operation->settings->activation) return FAIL(operation->error, "it has a fused activation");
    // The host rescales uint8 parts, and no others.
    for (int i = 0; i < operation->input_count && output->type == TYPE_U8; i++) {
        Tensor **part = &operation->inputs[i];
        if (same_quantisation(*part, output)) continue;
        if (!tensor_is_quantised(*part) || !tensor_is_quantised(output))
            return FAIL(operation->error, "only some of its tensors are quantised");
        *part = emit_function(operation, FN_CONVERT, *part, NULL, output);
        if (!*part) return false;
    }
    return emit(operation);
}

// One copy for each output.
bool lower_parts(Operation *operation) {
    for (int i = 0; i < operation->output_count; i++) {
        Operation part;
        if (!take_part(operation, i, operation->output_count, &part)) return false;
        part.outputs += i;
        part.output_count = 1;
        if (!emit(&part)) return false;
    }
    return true;
}

// Makes input 1, which does not decide the shape, an operand that the kernel reads.
static bool emit_dynamic(Operation *operation, Op op, ShapeRule rule) {
    operation->shape_operands &= ~(1U << 1);
    Node *node = emit(operation);
    if (!node) return false;
    node->op = op;
    node->infer = rule;
    return true;
}

bool lower_reverse(Operation *operation) {
    if (operation->inputs[1]->is_known) return emit(operation);
    return emit_dynamic(operation, OP_DYNAMIC_REVERSE, shape_same);
}

bool lower_slice(Operation *operation) {
    // XNNPACK, which takes a slice that is stored in the model, lets it reach past the end of a resized
    // input.
    operation->settings->crops = operation->inputs[1]->constant && operation->inputs[2]->constant;
    List size;
    bool fixed_size = read_list(operation->inputs[2], ANY_COUNT, "size", &size, NULL);
    for (int i = 0; fixed_size && i < size.count; i++) fixed_size = list_at(&size, i) != -1;
    if (operation->inputs[1]->is_known || !fixed_size) return emit(operation);
    return emit_dynamic(operation, OP_DYNAMIC_SLICE, shape_dynamic_slice);
}

bool lower_mirror_pad(Operation *operation) {
    enum { REFLECT = 1, SYMMETRIC };
    const int mode = operation->settings->mirror_mode;
    if (mode != REFLECT && mode != SYMMETRIC) return FAIL(operation->error, "its mode is unknown");
    Node *node = emit(operation);
    if (node) node->pad.mode = mode == REFLECT ? PAD_REFLECT : PAD_SYMMETRIC;
    return node;
}

// The inputs are x, the block shape and the paddings.
bool lower_space_to_batch(Operation *operation) {
    Tensor *const padded[] = {operation->inputs[0], NULL, operation->inputs[2]};
    Node *pad = emit_step(operation, OP_PAD, shape_pad_space, padded, 3, operation->outputs[0]);
    if (!pad) return false;
    pad->shape_operands = 1U << 2;
    operation->inputs[0] = pad->outputs[0];
    operation->input_count = 2;
    operation->shape_operands = 1U << 1;
    return emit(operation);
}

// The inputs are x, the block shape and the crops.
bool lower_batch_to_space(Operation *operation) {
    Node *move =
        emit_step(operation, OP_COPY, shape_batch_to_space, operation->inputs, 2, operation->inputs[0]);
    if (!move) return false;
    operation->inputs[0] = move->outputs[0];
    operation->inputs[1] = operation->inputs[2];
    operation->input_count = 2;
    operation->shape_operands = move->shape_operands = 1U << 1;
    Node *crop = emit(operation);
    if (crop) crop->infer = shape_crop;
    return crop;
}

bool lower_zeros_like(Operation *operation) {
    static const int64_t ZERO = 0;
    Tensor *zero = add_tensor_like(operation, operation->outputs[0]);
    if (!zero) return false;
    if (zero->quant.channels > 1) return FAIL(operation->error, "its output is quantised per channel");
    if (!graph_set_constant(operation->graph, zero, &ZERO)) return OUT_OF_MEMORY(operation->error);
    Operation fill = *operation;
    fill.inputs = (Tensor *[]){zero, operation->inputs[0]};
    fill.input_count = 2;
    fill.measured_operands = 1U << 1;
    return emit(&fill);
}

// An int4 table gives int8 elements.
bool lower_gather(Operation *operation) {
    const Tensor *table = operation->inputs[0], *output = operation->outputs[0];
    if (output->type != (table->type == TYPE_I4 ? TYPE_I8 : table->type))
        return FAIL(operation->error, "it makes %s of %s", type_name(output->type), type_name(table->type));
    if (table->type != TYPE_I4) return emit(operation);
    operation->inputs[0] = add_tensor_like(operation, &(Tensor){.type = TYPE_I8, .quant = table->quant});
    return operation->inputs[0] && share_values(operation, operation->inputs[0], table) && emit(operation);
}

// A table of narrow integers can give float rows.
bool lower_embedding(Operation *operation) {
    Tensor **table = &operation->inputs[0], *output = operation->outputs[0];
    if (output->type != TYPE_F32 && output->type != TYPE_F16) return lower_gather(operation);
    if (!read_blocks(operation, table) || !read_as_signed(operation, table)) return false;
    if ((*table)->type != TYPE_F32 && !tensor_is_quantised(*table)) return lower_gather(operation);
    if ((*table)->constant && tensor_is_quantised(*table)) {
        Tensor *reals = add_tensor_like(operation, &FLOATS);
        if (!reals || !share_values(operation, reals, *table)) return false;
        *table = reals;
    } else if ((*table)->quant.channels > 1) {
        *table = emit_floats(operation, *table);
        if (!*table) return false;
    }
    if ((*table)->type == output->type) return emit(operation);
    operation->outputs[0] = add_tensor_like(operation, *table);
    return operation->outputs[0] && emit(operation) && emit_result(operation, operation->outputs[0], output);
}

// The host reads only an int32 shape, and otherwise the options.
bool lower_reshape(Operation *operation) {
    if (operation->input_count == 2 && operation->inputs[1]->type != TYPE_I32) {
        operation->input_count = 1;
        operation->shape_operands = 0;
    }
    return emit(operation);
}

bool lower_select(Operation *operation) {
    Node *view = emit_step(operation, OP_VIEW, shape_condition, operation->inputs, 2, operation->inputs[0]);
    if (!view) return false;
    view->measured_operands = 1U << 1;
    operation->inputs[0] = view->outputs[0];
    return emit(operation);
}

// ---- Arithmetic

static bool emit_clamp(Operation *operation, float low, float high) {
    Node *node = emit(operation);
    if (!node) return false;
    node->low = low;
    node->high = high;
    return true;
}

bool lower_relu(Operation *operation) {
    return emit_clamp(operation, 0, INFINITY);
}

bool lower_relu6(Operation *operation) {
    return emit_clamp(operation, 0, 6);
}

bool lower_relu_0_to_1(Operation *operation) {
    return emit_clamp(operation, 0, 1);
}

bool lower_relu_n1_to_1(Operation *operation) {
    return emit_clamp(operation, -1, 1);
}

// In the host's kernels, x / 0 is the largest float rather than an infinity.
bool lower_div(Operation *operation) {
    if (operation->outputs[0]->type != TYPE_F32) return emit(operation);
    float low, high;
    activation_bounds(operation->settings->activation, &low, &high);
    return emit_clamp(operation, MAX(low, -FLT_MAX), MIN(high, FLT_MAX));
}

// For types that the operation's kernels lack.
static bool emit_in_float(Operation *operation) {
    for (int i = 0; i < operation->input_count; i++) {
        operation->inputs[i] = emit_floats(operation, operation->inputs[i]);
        if (!operation->inputs[i]) return false;
    }
    Tensor *output = operation->outputs[0],
           *result = operation->outputs[0] = add_tensor_like(operation, &FLOATS);
    return result && emit(operation) && emit_result(operation, result, output);
}

// The host also makes 8 bits of two int16, but takes them all for fractions whatever their scales.
bool lower_mul(Operation *operation) {
    const Tensor *a = operation->inputs[0], *b = operation->inputs[1], *output = operation->outputs[0];
    if (output->type == a->type && tensor_is_quantised(output) == tensor_is_quantised(a))
        return emit(operation);
    if (a->type == TYPE_I16 && type_size(output->type) == 1 && tensor_is_quantised(output) &&
        fabsf(a->quant.scale * b->quant.scale / output->quant.scale * 0x1p23f - 1) < 0.005f)
        return emit_in_float(operation);
    return FAIL(operation->error, "its output does not suit its inputs");
}

// Under int16 the slopes are int8, like any other weights.
bool lower_prelu(Operation *operation) {
    const Type type = operation->inputs[0]->type;
    Tensor **slopes = &operation->inputs[1];
    if (type == TYPE_I16 && (*slopes)->type == TYPE_I8) *slopes = emit_widened(operation, *slopes);
    return *slopes &&
           expect_form(operation, *slopes, PLAIN(type) | QUANTISED(type), "does not suit the input") &&
           emit(operation);
}

bool lower_gelu(Operation *operation) {
    Node *node = emit(operation);
    if (node && operation->settings->approximate) node->function = FN_GELU_TANH;
    return node;
}

bool lower_add_n(Operation *operation) {
    for (; operation->input_count > 2; operation->input_count--) {
        Tensor **next = ++operation->inputs;
        *next = emit_function(operation, FN_ADD, next[-1], *next, operation->outputs[0]);
        if (!*next) return false;
    }
    return emit(operation);
}

static bool emit_part(Operation *operation, ComplexPart part) {
    Node *node = emit(operation);
    if (node) node->part = part;
    return node;
}

bool lower_imag(Operation *operation) {
    return emit_part(operation, PART_IMAGINARY);
}

bool lower_complex_abs(Operation *operation) {
    return emit_part(operation, PART_MAGNITUDE);
}

bool lower_cumsum(Operation *operation) {
    Node *node = emit(operation);
    if (node) node->cumsum = (Cumsum){operation->settings->exclusive, operation->settings->reverse};
    return node;
}

bool lower_softmax(Operation *operation) {
    const Type in = operation->inputs[0]->type, out = operation->outputs[0]->type;
    if (in == TYPE_F16 && out == in) return emit_in_float(operation);
    if (in != out && (type_size(in) != 1 || out != TYPE_I16))
        return FAIL(operation->error, "it makes %s of %s", type_name(out), type_name(in));
    if (in != TYPE_F32 && !(operation->settings->alpha >= 0 && operation->settings->alpha < INFINITY))
        return FAIL(operation->error, "it is quantised, with a beta of %g", operation->settings->alpha);
    return emit(operation);
}

bool lower_l2_norm(Operation *operation) {
    if (operation->settings->activation) return FAIL(operation->error, "it has a fused activation");
    Node *node = emit(operation);
    if (!node) return false;
    node->norm = NORM_L2;
    node->alpha = 1e-6f;
    return true;
}

bool lower_local_norm(Operation *operation) {
    const LocalNorm *norm = &operation->settings->local_norm;
    if (norm->radius < 0) return FAIL(operation->error, "it has a radius of %d", norm->radius);
    Node *node = emit(operation);
    if (node) node->local_norm = *norm;
    return node;
}

// The host works on the stored numbers, even if they have a scale.
bool lower_on_integers(Operation *operation) {
    return emit_with_scale(operation, 0);
}

// The kernels want a scale, even for plain integers.
bool lower_on_levels(Operation *operation) {
    return emit_with_scale(operation, 1);
}

bool lower_bilinear(Operation *operation) {
    if (operation->settings->align_corners && operation->settings->half_pixel_centres)
        return FAIL(operation->error, "it has both align_corners and half_pixel_centers");
    Node *node = emit_with_scale(operation, 1);
    if (node) node->resize.bilinear = true;
    return node;
}
