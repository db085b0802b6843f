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

static Tensor *emit_number(Operation *operation, float number) {
    Tensor *tensor = add_tensor_like(operation, &FLOATS);
    const void *stored = arena_copy(&operation->graph->arena, &number, sizeof number);
    return tensor && stored && graph_set_constant(operation->graph, tensor, stored) ? tensor : NULL;
}

// A float mask is added, after a scale of `settings.alpha`. A bool one puts that number in place of a score.
static Tensor *emit_masking(Operation *operation, Tensor *scores, Tensor *given) {
    Tensor *mask = emit_measuring(operation, OP_VIEW, shape_grouped_mask, given, scores);
    Tensor *number = emit_number(operation, operation->settings->alpha);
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

// How often each operator occurs that does arithmetic. The others only move values or scale them.
static const char *const COUNTED[] = {"ADD", "RSQRT", "BATCH_MATMUL", "SOFTMAX", "SELECT_V2"};
static const char FREE[] =
    " MUL SQUARE MEAN SUM RESHAPE TRANSPOSE BROADCAST_TO TILE CONCATENATION CAST NOT_EQUAL ";

typedef struct {
    int counts[COUNT_OF(COUNTED)];
    float last_scalar; // the constant that the last ADD or SELECT_V2 reads, or NAN
} Census;

static float scalar_in(const SubgraphView *view, const NodeView *node) {
    float number = NAN;
    for (int i = 0; i < node->input_count; i++) {
        TensorView tensor;
        if (node->inputs[i] >= 0 && view->tensor(view, node->inputs[i], &tensor, NULL) &&
            tensor.is_constant && tensor.type == TYPE_F32 && tensor.bytes == sizeof number)
            memcpy(&number, tensor.data, sizeof number);
    }
    return number;
}

static bool take_census(const SubgraphView *view, Census *census) {
    enum { MOST_NODES = 64 };
    *census = (Census){.last_scalar = NAN};
    for (int n = 0; view && n < view->node_count && n < MOST_NODES; n++) {
        NodeView node;
        if (!view->node(view, n, &node, NULL) || node.builtin_code == BUILTIN_CUSTOM) return false;
        const char *name = operator_name(&node), *listed = strstr(FREE, name);
        if (listed && listed[-1] == ' ' && listed[strlen(name)] == ' ') continue;
        int kind = 0;
        while (kind < COUNT_OF(COUNTED) && strcmp(name, COUNTED[kind]) != 0) kind++;
        if (kind == COUNT_OF(COUNTED)) return false;
        census->counts[kind]++;
        if (!strcmp(name, "ADD") || !strcmp(name, "SELECT_V2")) census->last_scalar = scalar_in(view, &node);
    }
    return view && view->node_count <= MOST_NODES;
}

// These fill in the settings, or turn the composite down.

static bool read_rms_norm(FlexValue attributes, const Census *census, Settings *settings) {
    settings->alpha = (float)flex_number(flex_get(attributes, "epsilon"), NAN);
    return settings->alpha == census->last_scalar;
}

static bool read_attention(FlexValue attributes, const Census *census, Settings *settings) {
    (void)census;
    settings->axis = 2;
    settings->alpha = (float)flex_number(flex_get(attributes, "scale"), NAN);
    return !isnan(settings->alpha);
}

// The queries come scaled.
static bool read_transposed_attention(FlexValue attributes, const Census *census, Settings *settings) {
    settings->axis = 1;
    settings->transpose_b = true;
    settings->alpha = census->last_scalar;
    return settings->alpha < 0 && flex_number(flex_get(attributes, "k_ts_idx"), 0) == 2 &&
           flex_number(flex_get(attributes, "v_ts_idx"), 0) == 3;
}

// clang-format off
static const struct {
    Operator row;
    int counts[COUNT_OF(COUNTED)];
    bool (*read)(FlexValue attributes, const Census *census, Settings *settings);
} KNOWN[] = {
    {{.name = "odml.rms_norm", .forms = PLAIN(TYPE_F32), .inputs = {DATA, DATA}, .outputs = {DATA},
      .op = OP_NORMALISE, .rule = shape_rms_norm, .lower = lower_rms_norm}, {1, 1, 0, 0, 0}, read_rms_norm},
    {{.name = "odml.scaled_dot_product_attention", .forms = PLAIN(TYPE_F32), .inputs = {DATA, DATA, DATA, UNCHECKED},
      .outputs = {DATA}, .op = OP_ATTENTION, .lower = lower_attention}, {1, 0, 2, 1, 0}, read_attention},
    {{.name = "odml.sdpa_transposed", .forms = PLAIN(TYPE_F32), .inputs = {DATA, DATA, DATA, UNCHECKED, UNCHECKED},
      .outputs = {DATA}, .op = OP_ATTENTION, .lower = lower_attention}, {0, 0, 2, 1, 1}, read_transposed_attention},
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
            !memcmp(census.counts, KNOWN[i].counts, sizeof census.counts) &&
            KNOWN[i].read(flex_root(options->attributes.text, (size_t)options->attributes.length), &census,
                          settings) &&
            has_usual_ranks(callee, row) && scope_add_row(scope, node, row, settings, NULL))
            return true;
        scope_undo(scope, node_count, tensor_count);
    }
    return false;
}
