// Checks an operator's tensors against its row.
#include "base/maths.h"
#include "tflite/operation.h"
#include "tflite/tensors.h"

// The roles of a row's inputs, or of its outputs.
typedef struct {
    const Role *roles;
    int count;
    bool repeats;
} Roles;

static Roles roles_of(const Role *roles) {
    int count = 0;
    while (count < MAX_ROLES && roles[count] != NO_ROLE && roles[count] != AND_MORE) count++;
    return (Roles){roles, count, count < MAX_ROLES && roles[count] == AND_MORE};
}

static Role role_at(const Roles *roles, int index) {
    return roles->roles[MIN(index, roles->count - 1)];
}

static bool is_data(Role role) {
    return role == DATA || role == MIXED_DATA || role == SIZING_DATA || role == OPTIONAL_DATA;
}

static bool is_optional(Role role) {
    return role == OPTIONAL_DATA || role == BIAS || role == OPTIONAL_SIZES || role == UNCHECKED;
}

bool decides_shape(Role role) {
    return role == SIZING_DATA || role == SIZES || role == PAD_SIZES || role == OPTIONAL_SIZES;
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

bool expect_form(const Operation *operation, const Tensor *tensor, uint32_t forms, const char *problem) {
    return form_of(tensor) & forms || refuse_form(operation, tensor, problem);
}

static uint32_t allowed_forms(const Operator *row, Role role) {
    const uint32_t integers = PLAIN(TYPE_I16) | QUANTISED(TYPE_I16) | PLAIN(TYPE_I32) | PLAIN(TYPE_I64);
    switch (role) {
    case INDICES:
    case LEADING_INDICES:
    case SIZES:
    case OPTIONAL_SIZES: return integers;
    case PAD_SIZES: return integers | PLAIN(TYPE_I8) | QUANTISED(TYPE_I8) | PLAIN(TYPE_BOOL);
    case BOOLS: return PLAIN(TYPE_BOOL);
    case FLOAT32S: return PLAIN(TYPE_F32);
    case COMPLEXES: return PLAIN(TYPE_C64);
    default: return is_data(role) ? row->forms : UINT32_MAX;
    }
}

// `data` is the first tensor seen in the role of DATA, which sets the form of the others.
static bool check_tensor(const Operation *operation, const Tensor *tensor, Role role, const Tensor **data) {
    const Operator *row = operation->row;
    if (!tensor) return is_optional(role) || FAIL(operation->error, "a tensor that it needs is absent");
    if (!expect_form(operation, tensor, allowed_forms(row, role), "is not supported")) return false;
    if (!is_data(role)) return true;

    const bool converts =
        row->op == OP_ELEMENTWISE && (row->function == FN_CONVERT || row->function == FN_CAST);
    const bool moves = only_moves(row);
    if (tensor->quant.channels > 1 && !converts && !moves)
        return refuse_form(operation, tensor, "is not supported");
    if (role == MIXED_DATA) return true;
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
    for (Role role = NO_ROLE + 1; role < AND_MORE; role++)
        for (int i = 0; i < count; i++) {
            Tensor *tensor = i < operation->input_count ? operation->inputs[i] : NULL;
            if (role_at(roles, i) != role || (!tensor && role == OPTIONAL_SIZES)) continue;
            if (decides_shape(role)) operation->shape_operands |= 1U << placed;
            if (role == MEASURED) operation->measured_operands |= 1U << placed;
            ordered[placed++] = tensor;
        }
    operation->inputs = ordered;
    operation->input_count = placed;
    return true;
}

bool arrange_operands(Operation *operation) {
    const Roles inputs = roles_of(operation->row->inputs), outputs = roles_of(operation->row->outputs);
    const Tensor *data = NULL;
    if (operation->output_count < outputs.count) return FAIL(operation->error, "it has too few outputs");
    return check_side(operation, &inputs, operation->inputs, operation->input_count, &data) &&
           check_side(operation, &outputs, operation->outputs, operation->output_count, &data) &&
           reorder_inputs(operation, &inputs);
}

bool view_tensor_at(const Operation *operation, int index, TensorView *view) {
    const SubgraphView *subgraph = operation->subgraph;
    *view = (TensorView){0};
    if (index < 0 || index >= subgraph->tensor_count)
        return FAIL(operation->error, "there is no tensor %d", index);
    return subgraph->tensor(subgraph, index, view, operation->error);
}

bool stated_quantisation(const Operation *operation, int index, Quantisation *quant) {
    TensorView view;
    return view_tensor_at(operation, index, &view) &&
           import_quantisation(&operation->graph->arena, &view, quant, operation->error);
}
