// Elementwise functions of plain integers, such as token ids and positions. Each is a kernel of its own.
#include "backends/opencl/ops.h"
#include "backends/scalar.h"

// Of the vectors `a` and `b`. Arithmetic is on their unsigned `bits`, so that it wraps. A comparison of
// vectors gives -1 for true.
static const char *const FUNCTIONS[FN_COUNT] = {
    [FN_CAST] = "a",
    [FN_ABS] = "abs(a)",
    [FN_NEG] = "-bits(a)",
    [FN_ADD] = "bits(a) + bits(b)",
    [FN_SUB] = "bits(a) - bits(b)",
    [FN_MUL] = "bits(a) * bits(b)",
    [FN_MIN] = "min(a, b)",
    [FN_MAX] = "max(a, b)",
    [FN_EQUAL] = "-(a == b)",
    [FN_NOT_EQUAL] = "-(a != b)",
    [FN_LESS] = "-(a < b)",
    [FN_LESS_EQUAL] = "-(a <= b)",
    [FN_GREATER] = "-(a > b)",
    [FN_GREATER_EQUAL] = "-(a >= b)",
    [FN_SELECT] = "CONDITION(row, c, n) != (Four)(0) ? a : b",
};

static bool is_integer(const Tensor *tensor) {
    return !is_real(tensor) && tensor->type != TYPE_BOOL;
}

bool needs_integers(const Node *node) {
    const Tensor *x = node->inputs[0], *y = node->outputs[0];
    if (node->function == FN_CAST || node->function == FN_SELECT) return is_integer(y);
    return is_integer(x) && !tensor_is_quantised(x);
}

static bool integers_supports(const Node *node, Error *reason) {
    if (node->function == FN_SELECT) return is_movable(node, reason);
    if (!FUNCTIONS[node->function] || has_bounds(node))
        return FAIL(reason, "no GPU kernel for this function of integers");
    return is_number(node->inputs[0], reason) && is_number(node->outputs[0], reason);
}

static bool integers_build(Kernel *kernel, const Node *node) {
    const Tensor *y = node->outputs[0];
    const int first = node->function == FN_SELECT;
    const Tensor *x = node->inputs[first];
    const char *type = is_real(x) ? "float" : stored_type(x->type);
    if (first) pass_operand(kernel, "CONDITION", type, node, 0, true);
    pass_operand(kernel, "A", type, node, first, true);
    pass_operand(kernel, "B", type, node, node->input_count - 1, true);
    DEFINE(kernel, "Four %s4", type);
    DEFINE(kernel, "bits as_u%s4", type + (type[0] == 'u'));
    if (is_real(x)) // a cast, which saturates, and gives the largest value for NaN
        DEFINE(kernel, "RESULT convert_%s4_sat(isnan(a) ? (float4)(INFINITY) : a)", stored_type(y->type));
    else
        DEFINE(kernel, "RESULT (%s)", FUNCTIONS[node->function]);
    pass_int(kernel, "columns", tensor_columns(y));
    pass_output(kernel, true);
    return kernel_launch(kernel, OPENCL_INTEGERS, divide_up(tensor_columns(y), 4), tensor_rows(y), 1);
}

const GpuOp GPU_INTEGERS = {"integers", integers_supports, integers_build, .takes_pitch = true};
