// The composites that ablegate knows by name. Their decompositions have the shapes of one export built in,
// and those of attention repeat the keys, the values or the mask for each head of a group. Lowered directly
// they suit any length, and repeat nothing.
//
// An interpreter runs the decomposition, whatever the name. So one that has other arithmetic than its name
// implies, such as a cap on the scores, is inlined like any unknown composite.
#include "graph/shape/common.h"
#include "tflite/flexbuffer.h"
#include "tflite/operation.h"
#include "tflite/scope.h"

#include <math.h>
#include <string.h>

// ---- odml.rms_norm: x, gain

static bool shape_rms_norm(Node *node, Error *error) {
    return shape_rows(node, error) &&
           expect_count(node->inputs[1], tensor_columns(node->inputs[0]), "gain", error);
}

static bool lower_rms_norm(Operation *operation) {
    const Tensor *gain = operation->inputs[1];
    Node *node = gain->constant && gain->shape.rank == 1 && tensor_count(gain) > 1 ? emit(operation) : NULL;
    if (node) node->norm = NORM_RMS;
    return node;
}

// ---- Attention. Heads are cut into [key heads, group], and the keys and values are broadcast along the
// group.

enum { BATCH, HEADS, GROUP, ROWS, COLUMNS, GROUPED_RANK };

// x, keys. `settings.axis` is where they have their heads: 1, or 2 if the positions come first.
static bool shape_grouped(Node *node, Error *error) {
    const int heads_at = node->settings->axis, rows_at = 3 - heads_at;
    const Shape *x = input_shape(node, 0), *keys = input_shape(node, 1);
    if (!expect_rank(node->inputs[0], 4, "operand", error) || !expect_rank(node->inputs[1], 4, "keys", error))
        return false;
    const int64_t heads = keys->dim[heads_at], group = heads ? x->dim[heads_at] / heads : 0;
    if (!heads || heads * group != x->dim[heads_at])
        return FAIL(error, "%d heads cannot share %lld of keys", x->dim[heads_at], (long long)heads);
    const Dims dims = {GROUPED_RANK, {x->dim[0], heads, group, x->dim[rows_at], x->dim[3]}};
    const int64_t strides[] = {axis_stride(x, 0), group * axis_stride(x, heads_at), axis_stride(x, heads_at),
                               axis_stride(x, rows_at), 1};
    for (int d = 0; d < GROUPED_RANK; d++) copy_push(node, dims.dim[d], strides[d]);
    return set_output(node, &dims, error);
}

// The reverse, of the result.
static bool shape_ungrouped(Node *node, Error *error) {
    static const int ORDERS[2][GROUPED_RANK] = {{BATCH, HEADS, GROUP, ROWS, COLUMNS},
                                                {BATCH, ROWS, HEADS, GROUP, COLUMNS}};
    const int heads_at = node->settings->axis;
    const Shape *x = input_shape(node, 0);
    Dims dims = {4, {x->dim[BATCH], x->dim[ROWS], x->dim[ROWS], x->dim[COLUMNS]}};
    dims.dim[heads_at] = (int64_t)x->dim[HEADS] * x->dim[GROUP];
    for (const int *d = ORDERS[heads_at - 1]; d < ORDERS[heads_at - 1] + GROUPED_RANK; d++)
        copy_push(node, x->dim[*d], axis_stride(x, *d));
    return set_output(node, &dims, error);
}

// mask, scores. The mask has all the heads, or one for them all.
static bool shape_grouped_mask(Node *node, Error *error) {
    const Shape *mask = input_shape(node, 0), *scores = input_shape(node, 1);
    if (!expect_rank(node->inputs[0], 4, "mask", error)) return false;
    const bool shared = mask->dim[1] == 1;
    if (!shared && mask->dim[1] != (int64_t)scores->dim[HEADS] * scores->dim[GROUP])
        return FAIL(error, "a mask of %s does not suit the heads", shape_text(mask).text);
    const Dims dims = {GROUPED_RANK,
                       {mask->dim[0], shared ? 1 : scores->dim[HEADS], shared ? 1 : scores->dim[GROUP],
                        mask->dim[2], mask->dim[3]}};
    return set_output(node, &dims, error);
}

// These pass on a NULL operand, as emit_function does.
static Tensor *emit_measuring(Operation *operation, Op op, ShapeRule rule, Tensor *x, Tensor *measured) {
    Node *node = x && measured ? emit_step(operation, op, rule, (Tensor *[]){x, measured}, 2, x) : NULL;
    if (node) node->measured_operands = 1U << 1;
    return node ? node->outputs[0] : NULL;
}

static Tensor *emit_product(Operation *operation, Tensor *a, Tensor *b, bool transposes_b) {
    Operation part;
    if (!a || !b || !take_part(operation, 0, 1, &part)) return NULL;
    part.settings->transpose_b = transposes_b;
    const Node *node = emit_step(&part, OP_MATMUL, shape_matmul, (Tensor *[]){a, b}, 2, &FLOATS);
    return node ? node->outputs[0] : NULL;
}

// A float mask is added, after a scale of `settings.alpha`. A bool one puts that number in place of a score.
static Tensor *emit_masking(Operation *operation, Tensor *scores, Tensor *given) {
    Tensor *mask = emit_measuring(operation, OP_VIEW, shape_grouped_mask, given, scores);
    Tensor *number = add_number(operation, operation->settings->alpha);
    if (!mask || !number) return NULL;
    if (mask->type != TYPE_BOOL)
        return emit_function(operation, FN_ADD, emit_function(operation, FN_MUL, scores, number, &FLOATS),
                             mask, &FLOATS);
    Node *node = emit_step(operation, OP_ELEMENTWISE, shape_elementwise, (Tensor *[]){mask, scores, number},
                           3, &FLOATS);
    if (node) node->function = FN_SELECT;
    return node ? node->outputs[0] : NULL;
}

// q, k, v, mask. `settings.transpose_b` says whether the values have their positions last.
static bool lower_attention(Operation *operation) {
    Tensor *const *in = operation->inputs, *grouped[3];
    if (!in[3] || in[3]->type != (operation->settings->transpose_b ? TYPE_BOOL : TYPE_F32)) return false;
    for (int i = 0; i < 3; i++) grouped[i] = emit_measuring(operation, OP_COPY, shape_grouped, in[i], in[1]);
    Tensor *scores = emit_masking(operation, emit_product(operation, grouped[0], grouped[1], true), in[3]);
    Node *softmax = scores ? emit_step(operation, OP_SOFTMAX, shape_rows, &scores, 1, &FLOATS) : NULL;
    if (!softmax) return false;
    softmax->alpha = 1;
    Tensor *result =
        emit_product(operation, softmax->outputs[0], grouped[2], operation->settings->transpose_b);
    return result && emit_node(operation, OP_COPY, shape_ungrouped, &result, 1, operation->outputs[0]);
}

// ---- Telling whether a decomposition is the expected one

// The arithmetic that is counted, and the operators that only move values.
enum { SUMS, PRODUCTS, MEANS, ROOTS, MATMULS, SOFTMAXES, SELECTIONS, KINDS, MOVES = KINDS };
// clang-format off
static const struct { const char *name; int kind; } EXPECTED[] = {
    {"ADD", SUMS}, {"MUL", PRODUCTS}, {"SQUARE", PRODUCTS}, {"MEAN", MEANS}, {"SUM", MEANS}, {"RSQRT", ROOTS},
    {"BATCH_MATMUL", MATMULS}, {"SOFTMAX", SOFTMAXES}, {"SELECT_V2", SELECTIONS},
    {"RESHAPE", MOVES}, {"TRANSPOSE", MOVES}, {"BROADCAST_TO", MOVES}, {"TILE", MOVES}, {"CONCATENATION", MOVES},
    {"CAST", MOVES}, {"NOT_EQUAL", MOVES},
};
// clang-format on

typedef struct {
    int counts[KINDS + 1]; // a product with a constant counts towards `factor` instead
    float factor;          // NAN if such a constant is not one number
    float last_scalar;     // the constant that the last ADD or SELECT_V2 reads, or NAN
} Census;

static bool view_input(const SubgraphView *view, const NodeView *node, int input, TensorView *tensor) {
    return input < node->input_count && node->inputs[input] >= 0 &&
           view->tensor(view, node->inputs[input], tensor, NULL);
}

// Whether the node reads a constant. `number` is its value, or NAN if it is not one float.
static bool reads_constant(const SubgraphView *view, const NodeView *node, float *number) {
    *number = NAN;
    for (int i = 0; i < node->input_count; i++) {
        TensorView tensor;
        if (!view_input(view, node, i, &tensor) || !tensor.is_constant) continue;
        if (tensor.type == TYPE_F32 && tensor.bytes == sizeof *number)
            memcpy(number, tensor.data, sizeof *number);
        return true;
    }
    return false;
}

// How many values a reduction takes together, or 0 unless they are those of the last axis.
static int32_t reduced_row(const SubgraphView *view, const NodeView *node) {
    TensorView tensor;
    int32_t axis = 0;
    if (!view_input(view, node, 1, &tensor) || !tensor.is_constant || tensor.type != TYPE_I32 ||
        tensor.bytes != sizeof axis)
        return 0;
    memcpy(&axis, tensor.data, sizeof axis);
    if (!view_input(view, node, 0, &tensor) || !tensor.shape.rank) return 0;
    return axis == -1 || axis == tensor.shape.rank - 1 ? tensor.shape.dim[tensor.shape.rank - 1] : 0;
}

static bool count_node(const SubgraphView *view, const NodeView *node, Census *census) {
    const Operator *row = node->builtin_code == BUILTIN_CUSTOM ? NULL : find_operator(node);
    int listed = 0;
    while (row && listed < COUNT_OF(EXPECTED) && strcmp(row->name, EXPECTED[listed].name) != 0) listed++;
    Settings settings = {0};
    if (!row || listed == COUNT_OF(EXPECTED) || !read_parameters(view, node, row->table, &settings, NULL) ||
        settings.activation)
        return false;
    const int kind = EXPECTED[listed].kind;
    float number = NAN;
    if (reads_constant(view, node, &number) && kind == PRODUCTS)
        census->factor *= number;
    else
        census->counts[kind]++;
    if (kind == SUMS || kind == SELECTIONS) census->last_scalar = number;
    if (kind != MEANS) return kind != SOFTMAXES || settings.alpha == 1;
    const int32_t length = reduced_row(view, node);
    if (!strcmp(row->name, "SUM")) census->factor *= (float)length;
    return length;
}

static bool take_census(const SubgraphView *view, Census *census) {
    enum { MOST_NODES = 64 };
    *census = (Census){.factor = 1, .last_scalar = NAN};
    if (!view || view->node_count > MOST_NODES) return false;
    for (int n = 0; n < view->node_count; n++) {
        NodeView node;
        if (!view->node(view, n, &node, NULL) || !count_node(view, &node, census)) return false;
    }
    return true;
}

// A decomposition may apply a scale in two halves, each rounded.
static bool scales_by(const Census *census, float scale) {
    return fabsf(census->factor - scale) <= 1e-6F * fabsf(scale);
}

// These fill in the settings, or turn the composite down.

static bool read_rms_norm(FlexValue attributes, const Census *census, Settings *settings) {
    settings->alpha = (float)flex_number(flex_get(attributes, "epsilon"), NAN);
    return settings->alpha == census->last_scalar && scales_by(census, 1);
}

static bool read_attention(FlexValue attributes, const Census *census, Settings *settings) {
    settings->axis = 2;
    settings->alpha = (float)flex_number(flex_get(attributes, "scale"), NAN);
    return scales_by(census, settings->alpha);
}

// The queries come scaled.
static bool read_transposed_attention(FlexValue attributes, const Census *census, Settings *settings) {
    settings->axis = 1;
    settings->transpose_b = true;
    settings->alpha = census->last_scalar;
    return settings->alpha < 0 && scales_by(census, 1) &&
           flex_number(flex_get(attributes, "k_ts_idx"), 0) == 2 &&
           flex_number(flex_get(attributes, "v_ts_idx"), 0) == 3;
}

// clang-format off
static const struct {
    Operator row;
    int counts[KINDS];
    bool (*read)(FlexValue attributes, const Census *census, Settings *settings);
} KNOWN[] = {
    {{.name = "odml.rms_norm", .forms = PLAIN(TYPE_F32), .inputs = {DATA, DATA}, .outputs = {DATA},
      .op = OP_NORMALISE, .rule = shape_rms_norm, .lower = lower_rms_norm},
     {[SUMS] = 1, [PRODUCTS] = 3, [MEANS] = 1, [ROOTS] = 1}, read_rms_norm},
    {{.name = "odml.scaled_dot_product_attention", .forms = PLAIN(TYPE_F32), .inputs = {DATA, DATA, DATA, UNCHECKED},
      .outputs = {DATA}, .op = OP_ATTENTION, .lower = lower_attention},
     {[SUMS] = 1, [MATMULS] = 2, [SOFTMAXES] = 1}, read_attention},
    {{.name = "odml.sdpa_transposed", .forms = PLAIN(TYPE_F32), .inputs = {DATA, DATA, DATA, UNCHECKED, UNCHECKED},
      .outputs = {DATA}, .op = OP_ATTENTION, .lower = lower_attention},
     {[MATMULS] = 2, [SOFTMAXES] = 1, [SELECTIONS] = 1}, read_transposed_attention},
};
// clang-format on

// The rules above would fail a plan on operands of other ranks, which the decomposition may well take.
static bool has_usual_ranks(const SubgraphView *callee, const Operator *row) {
    for (int i = 0; row->op == OP_ATTENTION && i < 4; i++) {
        TensorView tensor;
        if (i >= callee->ports.input_count || callee->ports.inputs[i] < 0 ||
            !callee->tensor(callee, callee->ports.inputs[i], &tensor, NULL) || tensor.shape.rank != 4)
            return false;
    }
    return true;
}

bool lower_composite(Scope *scope, const NodeView *node, const ControlOptions *options) {
    Graph *graph = scope->importer->graph;
    const int node_count = graph->node_count, tensor_count = graph->tensor_count;
    for (int i = 0; i < COUNT_OF(KNOWN); i++) {
        const Operator *row = &KNOWN[i].row;
        if (strlen(row->name) != (size_t)options->name.length ||
            memcmp(row->name, options->name.text, strlen(row->name)) != 0)
            continue;
        const SubgraphView *callee = scope->view->open_subgraph(scope->view, options->callees[0], NULL);
        Settings *settings = ARENA_NEW(&graph->arena, Settings, 1);
        Census census;
        if (settings && take_census(callee, &census) &&
            !memcmp(census.counts, KNOWN[i].counts, sizeof KNOWN[i].counts) &&
            KNOWN[i].read(flex_root(options->attributes.text, (size_t)options->attributes.length), &census,
                          settings) &&
            has_usual_ranks(callee, row) && scope_add_row(scope, node, row, settings, NULL))
            return true;
        scope_undo(scope, node_count, tensor_count);
    }
    return false;
}
