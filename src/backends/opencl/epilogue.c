// Elementwise functions, written as source into the end of whichever kernel starts their step.
// Between nodes, `v` holds what the tensor would store, so a quantised chain rounds just as it would unfused.
// A bool is 0 or 1.
#include "backends/lookup.h"
#include "backends/opencl/ops.h"
#include "backends/scalar.h"

// Of the float4 `a` and `b`. The exact ones round as backends/scalar.c does, on any device.
static const struct {
    const char *text;
    bool exact;
} FUNCTIONS[FN_COUNT] = {
    [FN_CONVERT] = {"a", true},
    [FN_CLAMP] = {"a", true},
    [FN_ABS] = {"fabs(a)", true},
    [FN_NEG] = {"-a", true},
    [FN_SQUARE] = {"a * a", true},
    [FN_SQRT] = {"sqrt(a)", false},
    [FN_RSQRT] = {"rsqrt(a)", false},
    [FN_EXP] = {"exp(a)", false},
    [FN_TANH] = {"tanh(a)", false},
    [FN_SIGMOID] = {"1 / (1 + exp(-a))", false},
    [FN_SILU] = {"a / (1 + exp(-a))", false},
    [FN_GELU] = {"0.5f * a * erfc(-a * M_SQRT1_2_F)", false},
    [FN_GELU_TANH] = {"0.5f * a * (1 + tanh(0.7978845608f * (a + 0.044715f * a * a * a)))", false},
    [FN_HARD_SWISH] = {"a * clamp_result(a + 3, 0, 6) * (1.0f / 6)", false},
    [FN_LEAKY_RELU] = {"a > 0 ? a : a * b", true},
    [FN_ELU] = {"a < 0 ? expm1(a) : a", false},
    [FN_LOG] = {"log(a)", false},
    // Lane by lane, since in PoCL's vector forms one huge angle spoils its neighbours.
    [FN_SIN] = {"(float4)(sin(a.x), sin(a.y), sin(a.z), sin(a.w))", false},
    [FN_COS] = {"(float4)(cos(a.x), cos(a.y), cos(a.z), cos(a.w))", false},
    [FN_FLOOR] = {"floor(a)", true},
    [FN_CEIL] = {"ceil(a)", true},
    [FN_ROUND] = {"rint(a)", true},
    [FN_SIGN] = {"sign(a)", true},
    [FN_ADD] = {"a + b", true},
    [FN_SUB] = {"a - b", true},
    [FN_MUL] = {"a * b", true},
    [FN_DIV] = {"a / b", false},
    [FN_MIN] = {"a < b ? a : b", true},
    [FN_MAX] = {"a > b ? a : b", true},
    [FN_SQUARED_DIFFERENCE] = {"(a - b) * (a - b)", true},
    [FN_PRELU] = {"a >= 0 ? a : a * b", true},
    [FN_POW] = {"pow(a, b)", false},
    // These give a bool. A comparison of vectors is -1 where it holds.
    [FN_NOT] = {"a == 0", true},
    [FN_AND] = {"a != 0 && b != 0", true},
    [FN_OR] = {"a != 0 || b != 0", true},
    [FN_EQUAL] = {"a == b", true},
    [FN_NOT_EQUAL] = {"a != b", true},
    [FN_LESS] = {"a < b", true},
    [FN_LESS_EQUAL] = {"a <= b", true},
    [FN_GREATER] = {"a > b", true},
    [FN_GREATER_EQUAL] = {"a >= b", true},
};

static bool uses_table(const Node *node) {
    return node->input_count == 1 && !is_real(node->inputs[0]) && !is_real(node->outputs[0]);
}

// Casts, selections, comparisons and logic: they take the stored numbers, and round nothing.
static bool is_plain(const Node *node) {
    return node->function == FN_CAST || node->function == FN_SELECT || node->outputs[0]->type == TYPE_BOOL;
}

static bool map_supports(const Node *node, Error *reason) {
    if (node->function == FN_CAST)
        return is_number(node->inputs[0], reason) && is_number(node->outputs[0], reason);
    if (node->function == FN_SELECT) return true;
    if (!FUNCTIONS[node->function].text) return FAIL(reason, "no GPU kernel for this function");
    if (is_plain(node))
        return !tensor_is_quantised(node->inputs[0]) ||
               FAIL(reason, "no GPU kernel compares quantised values");
    bool all_real = is_real(node->outputs[0]);
    for (int i = 0; i < node->input_count; i++) {
        if (!is_computable(node->inputs[i], reason)) return false;
        all_real &= is_real(node->inputs[i]);
    }
    return is_computable(node->outputs[0], reason) &&
           (all_real || uses_table(node) || FUNCTIONS[node->function].exact ||
            FAIL(reason, "a GPU would round this quantised function differently"));
}

void pass_operand(Kernel *kernel, const char *name, const char *type, const Node *node, int index,
                  bool whole) {
    const Tensor *tensor = node->inputs[index];
    const Shape *shape = &node->outputs[0]->shape;
    Walk rows = walk_point();
    int64_t stride = tensor->pitch;
    for (int depth = 2; depth <= shape->rank; depth++) {
        const int32_t size = depth <= tensor->shape.rank ? tensor->shape.dim[tensor->shape.rank - depth] : 1;
        walk_extend(&rows, shape->dim[shape->rank - depth], (int64_t[WALK_OPERANDS]){size > 1 ? stride : 0});
        stride *= size;
    }
    const Name values = name_of("%s_values", name), axes = name_of("%s_rows", name);
    pass_input(kernel, values.text, tensor, whole);
    if (rows.rank > 1) pass_axes(kernel, axes.text, &rows, 0, 0);
    const Name start = rows.rank > 1
                           ? name_of("locate(%s, row)", axes.text)
                           : name_of("(row) * %s", pass_int(kernel, NULL, walk_step(&rows, 0)).text);
    if (tensor_columns(tensor) == 1)
        DEFINE(kernel, "%s(row, c, n) (%s4)((%s)%s1(%s))", name, type, type, values.text, start.text);
    else
        DEFINE(kernel, "%s(row, c, n) convert_%s4(%s4(%s + (c), n))", name, type, values.text, start.text);
}

static void write_real(Kernel *kernel, Source *body, char variable, const char *stored, const Tensor *tensor,
                       float scale) {
    if (is_real(tensor)) {
        write_source(kernel, body, "%c = %s; ", variable, stored);
        return;
    }
    const Name zero = pass_float(kernel, NULL, (float)tensor->quant.zero_point);
    write_source(kernel, body, "%c = (%s - %s) * %s; ", variable, stored, zero.text,
                 pass_float(kernel, NULL, scale).text);
}

static void write_rounding(Kernel *kernel, Source *body, const Node *node) {
    if (node->outputs[0]->type == TYPE_BOOL) return;
    const bool real = is_real(node->outputs[0]);
    const Rounding rounding = real ? (Rounding){node->low, node->high, 0} : output_rounding(node);
    const Name low = pass_float(kernel, NULL, rounding.low), high = pass_float(kernel, NULL, rounding.high);
    if (real)
        write_source(kernel, body, "v = clamp_result(v, %s, %s); ", low.text, high.text);
    else
        write_source(kernel, body, "v = round_to(v, %s, %s, %s); ", low.text, high.text,
                     pass_float(kernel, NULL, (float)rounding.zero_point).text);
}

static void write_table(Kernel *kernel, Source *body, Node *node, const char *name) {
    uint8_t bytes[256];
    table_fill(node->inputs[0], &node, 1, bytes);
    float *table = pass_table(kernel, name, "float", sizeof bytes * sizeof *table);
    for (int i = 0; table && i < COUNT_OF(bytes); i++)
        table[i] = (float)byte_value(node->outputs[0]->type, bytes[i]);
    write_source(kernel, body, "v = look_up(%s, v); ", name);
}

// The source of the node's input, given that `v` holds the values of `chained`.
static Name plain_operand(Kernel *kernel, const Node *node, int index, const Tensor *chained, bool whole) {
    if (node->inputs[index] == chained) return name_of("v");
    const Name name = name_of("operand%d", kernel->argument_count);
    pass_operand(kernel, name.text, "float", node, index, whole);
    return name_of("%s(row, c, n)", name.text);
}

static void write_plain(Kernel *kernel, Source *body, const Node *node, const Tensor *chained, bool whole) {
    const int first = node->function == FN_SELECT;
    for (int i = first; i < node->input_count; i++)
        write_source(kernel, body, "%c = %s; ", "ab"[i - first],
                     plain_operand(kernel, node, i, chained, whole).text);
    if (node->function == FN_SELECT)
        write_source(kernel, body, "v = %s != 0 ? a : b; ",
                     plain_operand(kernel, node, 0, chained, whole).text);
    else if (node->outputs[0]->type == TYPE_BOOL)
        write_source(kernel, body, "v = convert_float4(-(%s)); ",
                     node->function == FN_CAST ? "a != 0" : FUNCTIONS[node->function].text);
    write_rounding(kernel, body, node);
}

// `v` holds the values of `chained`.
static void write_node(Kernel *kernel, Source *body, Node *node, const Tensor *chained, bool whole) {
    const Name name = name_of("operand%d", kernel->argument_count);
    if (uses_table(node)) {
        write_table(kernel, body, node, name.text);
        return;
    }
    const Scaling scaling = node_scaling(node);
    for (int i = 0; i < node->input_count; i++) {
        const bool is_other = node->inputs[i] != chained;
        if (is_other) pass_operand(kernel, name.text, "float", node, i, whole);
        write_real(kernel, body, "ab"[i], is_other ? name_of("%s(row, c, n)", name.text).text : "v",
                   node->inputs[i], scaling.scale[i]);
    }
    if (node->function == FN_LEAKY_RELU)
        write_source(kernel, body, "b = (float4)(%s); ", pass_float(kernel, NULL, node->alpha).text);
    write_source(kernel, body, "v = %s; ", FUNCTIONS[node->function].text);
    if (!is_real(node->outputs[0]))
        write_source(kernel, body, "v *= %s; ", pass_float(kernel, NULL, scaling.multiplier).text);
    write_rounding(kernel, body, node);
}

void pass_epilogue(Kernel *kernel, bool whole) {
    const Step *step = kernel->job->step;
    const Tensor *chained = step->nodes[0]->inputs[0];
    bool quantised = !is_real(chained);
    define_flag(kernel, "INTEGERS", quantised);
    Source *body = &kernel->epilogue;
    body->text[body->length = 0] = 0;
    for (int i = 0; i < step->node_count; i++) {
        Node *node = step->nodes[i];
        if (node->op != OP_ELEMENTWISE)
            write_rounding(kernel, body, node);
        else if (is_plain(node))
            write_plain(kernel, body, node, chained, whole);
        else
            write_node(kernel, body, node, chained, whole);
        chained = node->outputs[0];
        quantised |= !is_real(chained);
    }
    DEFINE(kernel, "QUANTISED %d\n#define EPILOGUE(v, row, c, n) float4 a, b; %s", quantised, body->text);
    pass_output(kernel, whole);
}

static bool map_build(Kernel *kernel, const Node *node) {
    const Tensor *y = node->outputs[0];
    pass_operand(kernel, "FIRST_OPERAND", "float", node, 0, true);
    pass_int(kernel, "columns", tensor_columns(y));
    pass_epilogue(kernel, true);
    return kernel_launch(kernel, OPENCL_MAP, divide_up(tensor_columns(y), 4), tensor_rows(y), 1);
}

const GpuOp GPU_MAP = {"map", map_supports, map_build, .has_epilogue = true, .takes_pitch = true};
