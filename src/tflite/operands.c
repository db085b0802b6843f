// Checks an operator's tensors against its row.
#include "base/maths.h"
#include "tflite/operation.h"
#include "tflite/tensors.h"

#include <string.h>

// The order in which a node takes its inputs, by their letters in the signature.
static const char NODE_ORDER[] = "cjxyrvwbiasom";

// One side of a signature.
typedef struct {
    const char *letters;
    int count;
    bool repeats;
} Roles;

static Roles roles_of(const char *letters) {
    const int count = (int)strcspn(letters, "*>");
    return (Roles){letters, count, letters[count] == '*'};
}

static char role_at(const Roles *roles, int index) {
    return roles->letters[MIN(index, roles->count - 1)];
}

static uint32_t form_of(const Tensor *tensor) {
    return tensor_is_quantised(tensor) ? QUANTISED(tensor->type) : PLAIN(tensor->type);
}

static bool refuse_form(const Operation *operation, const Tensor *tensor, const char *problem) {
    const bool narrow = tensor->type >= TYPE_I4 && tensor->type <= TYPE_I16;
    const char *quantised = tensor->quant.channels > 1               ? "per-channel "
                            : narrow && !tensor_is_quantised(tensor) ? "unquantised "
                                                                     : "";
    return FAIL(operation->error, "tensor %d is %s%s, which %s", tensor->source, quantised,
                type_name(tensor->type), problem);
}

static uint32_t allowed_forms(const Operator *row, char role) {
    if (strchr("xyvr", role)) return row->forms;
    if (strchr("ijso", role))
        return PLAIN(TYPE_I16) | QUANTISED(TYPE_I16) | PLAIN(TYPE_I32) | PLAIN(TYPE_I64);
    return role == 'c' ? PLAIN(TYPE_BOOL) : role == 'f' ? PLAIN(TYPE_F32) : UINT32_MAX;
}

// `data` is the first tensor seen in the role of x, which sets the form of the others.
static bool check_tensor(const Operation *operation, const Tensor *tensor, char role, const Tensor **data) {
    const Operator *row = operation->row;
    if (!tensor) return strchr("vboa", role) || FAIL(operation->error, "a tensor that it needs is absent");
    if (!(form_of(tensor) & allowed_forms(row, role)))
        return refuse_form(operation, tensor, "is not supported");
    if (!strchr("xyvr", role)) return true;

    const bool converts = row->op == OP_ELEMENTWISE && (row->kind == FN_CONVERT || row->kind == FN_CAST);
    const bool moves = only_moves(row);
    if (tensor->quant.channels > 1 && !converts && !moves)
        return refuse_form(operation, tensor, "is not supported");
    if (role == 'y') return true;
    if (!*data) *data = tensor;
    return (moves ? tensor->type == (*data)->type : form_of(tensor) == form_of(*data)) ||
           refuse_form(operation, tensor, "differs from the others");
}

static bool check_side(const Operation *operation, const Roles *roles, Tensor *const *tensors, int count,
                       const Tensor **data) {
    if (count > roles->count && !roles->repeats) return FAIL(operation->error, "it has too many tensors");
    for (int i = 0; i < MAX(count, roles->count); i++)
        if (!check_tensor(operation, i < count ? tensors[i] : NULL, role_at(roles, i), data)) return false;
    return true;
}

static bool reorder_inputs(Operation *operation, const Roles *roles) {
    const int count = MAX(operation->input_count, roles->count);
    Tensor **ordered = ARENA_NEW(&operation->graph->arena, Tensor *, (size_t)count);
    if (!ordered) return OUT_OF_MEMORY(operation->error);
    int placed = 0;
    for (const char *role = NODE_ORDER; *role; role++)
        for (int i = 0; i < count; i++) {
            Tensor *tensor = i < operation->input_count ? operation->inputs[i] : NULL;
            if (role_at(roles, i) != *role || (!tensor && *role == 'o')) continue;
            if (strchr("sor", *role)) operation->shape_operands |= 1U << placed;
            if (*role == 'm') operation->measured_operands |= 1U << placed;
            ordered[placed++] = tensor;
        }
    operation->inputs = ordered;
    operation->input_count = placed;
    return true;
}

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
    const Tensor *bias = operation->input_count > 2 ? operation->inputs[2] : NULL;
    if (!(form_of(weights) & weight_forms(op, x->type)))
        return refuse_form(operation, weights, "does not suit the input");
    const uint32_t bias_forms = x->type == TYPE_F32   ? PLAIN(TYPE_F32)
                                : x->type == TYPE_I16 ? PLAIN(TYPE_I32) | PLAIN(TYPE_I64)
                                                      : PLAIN(TYPE_I32);
    if (bias && !(form_of(bias) & bias_forms)) return refuse_form(operation, bias, "does not suit the input");

    const bool per_channel = weights->quant.channels > 1;
    if (per_channel && (weights->quant.axis < 0 || weights->quant.axis != channel_axis(operation)))
        return FAIL(operation->error, "its weights are quantised along axis %d", weights->quant.axis);
    // The host's other kernels take the zero point to be 0 without looking.
    const bool honoured = x->type == TYPE_U8 || (x->type == TYPE_I8 && !per_channel &&
                                                 (op == OP_FULLY_CONNECTED || op == OP_MATMUL));
    if (!honoured && has_zero_point(weights)) return FAIL(operation->error, "its weights have a zero point");
    if (x->type == TYPE_I16 && (has_zero_point(x) || has_zero_point(operation->outputs[0])))
        return FAIL(operation->error, "an int16 tensor has a zero point");
    return true;
}

bool arrange_operands(Operation *operation) {
    const char *signature = operation->row->signature;
    const Roles inputs = roles_of(signature), outputs = roles_of(strchr(signature, '>') + 1);
    const Tensor *data = NULL;
    if (operation->output_count < outputs.count) return FAIL(operation->error, "it has too few outputs");
    return check_side(operation, &inputs, operation->inputs, operation->input_count, &data) &&
           check_side(operation, &outputs, operation->outputs, operation->output_count, &data) &&
           reorder_inputs(operation, &inputs) && (!strpbrk(signature, "wb") || check_product(operation));
}

bool stated_quantisation(const Operation *operation, int index, Quantisation *quant) {
    const SubgraphView *subgraph = operation->subgraph;
    TensorView view = {0};
    if (index < 0 || index >= subgraph->tensor_count)
        return FAIL(operation->error, "there is no tensor %d", index);
    return subgraph->tensor(subgraph, index, &view, operation->error) &&
           import_quantisation(&operation->graph->arena, &view, quant, operation->error);
}
