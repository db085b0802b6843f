// Inlines the subgraphs of IF, WHILE, CALL_ONCE, composites and CASE, and imports the operators on variables.
//
// A value that a loop changes, or that comes out of a branch, goes through a holder. A loop tests its
// condition once before it starts and then at the end of each trip, so that a trip is one run of nodes:
//
//     STORE each holder; the condition; IF
//         LOOP
//             LOAD each holder; the body; STORE each holder; the condition
//         END_LOOP
//     END_IF; LOAD each holder
//
// Everything else is passed as it is. So weights that a loop only hands on are constants in its body.
#include "graph/shape/common.h"
#include "tflite/scope.h"

#include <stdio.h>
#include <string.h>

enum { MOST_INLINED = 40 * MAX_NODES }; // subgraphs that each call the next twice would never end

// What is passed to a subgraph or back: a tensor, or the handle of a variable as in TensorFacts.
typedef struct {
    Tensor *tensor;
    int handle;
} Value;

typedef struct {
    Value *at;
    int count;
} Values;

typedef struct {
    Scope *scope;
    Graph *graph;
    const NodeView *node;
    const char *name;
    ControlOptions options;
    Error *error;
} CallSite;

static const Holder NO_HOLDER;

static bool make_values(const CallSite *site, int count, Values *values) {
    *values = (Values){ARENA_NEW(&site->graph->arena, Value, (size_t)count), count};
    return values->at || OUT_OF_MEMORY(site->error);
}

static Node *add_node(const CallSite *site, Op op, Tensor *input, Tensor *output, Holder holder) {
    Node *node = graph_add_node(site->graph, NULL, op, input != NULL, output != NULL);
    if (!node) {
        error_out_of_memory(site->error);
        return NULL;
    }
    node->name = site->name;
    node->source = site->scope->importer->source;
    node->caller = site->scope->caller;
    node->holder = holder;
    if (input) node_set_input(node, 0, input);
    if (output) node_set_output(node, 0, output);
    if (output) output->is_known = input && (input->is_known || input->constant);
    return node;
}

static bool mark(const CallSite *site, Op op) {
    return add_node(site, op, NULL, NULL, NO_HOLDER);
}

static Tensor *add_tensor(const CallSite *site, Type type) {
    Tensor *tensor = graph_add_tensor(site->graph, type);
    if (!tensor) error_out_of_memory(site->error);
    return tensor;
}

static Tensor *add_scalar(const CallSite *site, int32_t number) {
    Tensor *tensor = add_tensor(site, TYPE_I32);
    const void *stored = arena_copy(&site->graph->arena, &number, sizeof number);
    if (tensor && stored && graph_set_constant(site->graph, tensor, stored)) return tensor;
    error_out_of_memory(site->error);
    return NULL;
}

// ---- Passing values

static bool read_values(const CallSite *site, Scope *scope, const int32_t *tensors, int count,
                        Values *values) {
    if (!make_values(site, count, values)) return false;
    for (int i = 0; i < count; i++) {
        Value *value = &values->at[i];
        if (tensors[i] >= 0 && tensors[i] < scope->view->tensor_count)
            value->handle = scope->facts[tensors[i]].handle;
        if (value->handle) continue;
        value->tensor = scope_read(scope, tensors[i], site->error);
        if (!value->tensor) return false;
        if (value->tensor->is_variable)
            return FAIL(site->error, "tensor %d is an operator's state", tensors[i]);
    }
    return true;
}

static bool read_inputs(const CallSite *site, Values *values) {
    return read_values(site, site->scope, site->node->inputs, site->node->input_count, values);
}

static bool same_scales(const Quantisation *a, const Quantisation *b) {
    for (int i = 0; a->channels == b->channels && i < a->channels; i++)
        if (channel_scale(a, i) != channel_scale(b, i) ||
            channel_zero_point(a, i) != channel_zero_point(b, i))
            return false;
    return a->channels == b->channels && a->axis == b->axis;
}

static bool expect_type(const CallSite *site, Value value, Type type) {
    if (!value.tensor) return FAIL(site->error, "a handle is passed where %s is wanted", type_name(type));
    return (value.tensor->type == type && type != TYPE_I4) ||
           FAIL(site->error, "%s is passed where %s is wanted", type_name(value.tensor->type),
                type_name(type));
}

// The host copies bytes between subgraphs, so each side reads them by its own quantisation.
static bool define(const CallSite *site, Scope *scope, int index, Value value) {
    if (value.handle) {
        if (index < 0 || index >= scope->view->tensor_count || scope->tensors[index])
            return FAIL(site->error, "tensor %d cannot become the handle of a variable", index);
        scope->facts[index].handle = value.handle;
        return true;
    }
    Tensor *tensor = scope_write(scope, index, site->error), *given = value.tensor;
    if (!tensor) return false;
    // The top scope may be cut into partitions, and a result would be a constant in only one of them.
    if (scope->outer && given->constant && given->type == tensor->type &&
        same_scales(&given->quant, &tensor->quant)) {
        tensor->constant = given->constant;
        tensor->shape = given->shape;
        tensor->is_known = true;
        return true;
    }
    Node *view =
        expect_type(site, value, tensor->type) ? add_node(site, OP_VIEW, given, tensor, NO_HOLDER) : NULL;
    if (view) view->infer = shape_same;
    return view;
}

// The handles come last, as a refusal could not take them back.
static bool write_outputs(const CallSite *site, Values values) {
    for (int handles = 0; handles <= 1; handles++)
        for (int i = 0; i < values.count; i++)
            if ((values.at[i].handle != 0) == handles &&
                !define(site, site->scope, site->node->outputs[i], values.at[i]))
                return false;
    return true;
}

// ---- Inlining

static bool open_scope(const CallSite *site, int subgraph, Scope *inner) {
    Scope *outer = site->scope;
    const SubgraphView *view = outer->view->open_subgraph(outer->view, subgraph, site->error);
    if (!view) return false;
    for (const Scope *scope = outer; scope; scope = scope->outer)
        if (scope->view == view) return FAIL(site->error, "subgraph %d calls itself", subgraph);
    if (outer->depth == MAX_NESTING)
        return FAIL(site->error, "subgraphs are nested more than %d deep", MAX_NESTING);
    outer->importer->inlined += 1 + (int64_t)view->node_count + view->tensor_count;
    if (outer->importer->inlined > MOST_INLINED)
        return FAIL(site->error, "the subgraphs that are called have more than %d nodes and tensors",
                    MOST_INLINED);
    Arena *arena = &site->graph->arena;
    *inner = (Scope){.importer = outer->importer,
                     .view = view,
                     .tensors = ARENA_NEW(arena, Tensor *, (size_t)view->tensor_count),
                     .facts = ARENA_NEW(arena, TensorFacts, (size_t)view->tensor_count),
                     .outer = outer,
                     .caller = site->name,
                     .depth = outer->depth + 1};
    return (inner->tensors && inner->facts) || OUT_OF_MEMORY(site->error);
}

static bool add_nodes(Scope *scope, int subgraph, Error *error) {
    for (int i = 0; i < scope->view->node_count; i++) {
        NodeView node = {0};
        if (!scope->view->node(scope->view, i, &node, error)) return false;
        if (scope_add(scope, &node, error)) continue;
        if (!scope->importer->has_blamed)
            error_prefix(error, "%s (node %d of subgraph %d)", operator_name(&node), i, subgraph);
        scope->importer->has_blamed = true;
        return false;
    }
    return true;
}

static bool is_self_contained(const Scope *scope, int subgraph, Error *error) {
    for (int i = 0; i < scope->view->tensor_count; i++) {
        const Tensor *tensor = scope->tensors[i];
        if (tensor && (tensor->is_variable || (!tensor->writer && !tensor->constant && tensor_count(tensor))))
            return FAIL(error, "tensor %d of subgraph %d %s", i, subgraph,
                        tensor->is_variable ? "is an operator's state" : "is read, but has no value");
    }
    return true;
}

static bool inline_callee(const CallSite *site, int which, Values arguments, int result_count,
                          Values *results) {
    const int subgraph = site->options.callees[which];
    Scope scope;
    if (!open_scope(site, subgraph, &scope)) return false;
    const Ports *ports = &scope.view->ports;
    if (ports->input_count != arguments.count || ports->output_count != result_count)
        return FAIL(site->error, "subgraph %d has %d inputs and %d outputs, not %d and %d", subgraph,
                    ports->input_count, ports->output_count, arguments.count, result_count);
    for (int i = 0; i < arguments.count; i++)
        if (ports->inputs[i] != -1 && !define(site, &scope, ports->inputs[i], arguments.at[i])) return false;
    return add_nodes(&scope, subgraph, site->error) &&
           read_values(site, &scope, ports->outputs, result_count, results) &&
           is_self_contained(&scope, subgraph, site->error);
}

// ---- Holders

// One holder for each of several values, from `first` on. `like` are the first that were stored.
typedef struct {
    int first;
    Values like;
    const bool *is_invariant; // for each value, or NULL: a loop hands it on unchanged, so it needs no holder
} Holders;

static Holders make_holders(const CallSite *site, int count) {
    site->graph->holder_count += count;
    return (Holders){.first = site->graph->holder_count - count};
}

static bool store(const CallSite *site, Holders *holders, Values values) {
    if (!holders->like.at) holders->like = values;
    for (int i = 0; i < values.count; i++) {
        const Value like = holders->like.at[i];
        if (like.handle != values.at[i].handle) return FAIL(site->error, "it chooses a variable as it runs");
        if (like.handle || (holders->is_invariant && holders->is_invariant[i])) continue;
        if (!expect_type(site, values.at[i], like.tensor->type) ||
            !add_node(site, OP_STORE, values.at[i].tensor, NULL, (Holder){.index = holders->first + i}))
            return false;
    }
    return true;
}

static bool load(const CallSite *site, const Holders *holders, Values *values) {
    if (!make_values(site, holders->like.count, values)) return false;
    for (int i = 0; i < values->count; i++) {
        const Value like = values->at[i] = holders->like.at[i];
        if (like.handle || (holders->is_invariant && holders->is_invariant[i])) continue;
        Tensor *tensor = values->at[i].tensor = add_tensor(site, like.tensor->type);
        if (!tensor || !add_node(site, OP_LOAD, NULL, tensor, (Holder){.index = holders->first + i}))
            return false;
        tensor->quant = like.tensor->quant;
    }
    return true;
}

// ---- Branches and loops

static bool mark_if(const CallSite *site, Op op, Value condition) {
    return expect_type(site, condition, TYPE_BOOL) && add_node(site, op, condition.tensor, NULL, NO_HOLDER);
}

static bool mark_if_equal(const CallSite *site, Value index, int32_t number) {
    const Node *previous = site->graph->last;
    Tensor *wanted = add_scalar(site, number), *equal = add_tensor(site, TYPE_BOOL);
    if (!wanted || !equal || !expect_type(site, index, TYPE_I32)) return false;
    Node *node = add_node(site, OP_ELEMENTWISE, NULL, equal, NO_HOLDER);
    if (!node || !node_set_inputs(site->graph, node, (Tensor *[]){index.tensor, wanted}, 2))
        return OUT_OF_MEMORY(site->error);
    node->function = FN_EQUAL;
    node->infer = shape_elementwise;
    return scope_accept(site->scope, previous, site->error) && mark_if(site, OP_IF, (Value){.tensor = equal});
}

// IF has two branches. CASE has any number, and takes the last for an index that is out of range.
static bool import_branches(const CallSite *site) {
    Values inputs, results;
    if (!read_inputs(site, &inputs)) return false;
    if (!inputs.count) return FAIL(site->error, "it has no inputs");
    const Values arguments = {inputs.at + 1, inputs.count - 1};
    const int last = site->options.callee_count - 1, count = site->node->output_count;
    const bool is_if = site->node->builtin_code == BUILTIN_IF;
    Holders holders = make_holders(site, count);
    for (int branch = 0; branch <= last; branch++) {
        if (branch < last &&
            !(is_if ? mark_if(site, OP_IF, inputs.at[0]) : mark_if_equal(site, inputs.at[0], branch)))
            return false;
        if (!inline_callee(site, branch, arguments, count, &results) || !store(site, &holders, results))
            return false;
        if (branch < last && !mark(site, OP_ELSE)) return false;
    }
    for (int branch = 0; branch < last; branch++)
        if (!mark(site, OP_END_IF)) return false;
    return load(site, &holders, &results) && write_outputs(site, results);
}

enum { CONDITION, BODY };

static bool find_invariants(const CallSite *site, Holders *holders) {
    const SubgraphView *view = site->scope->view;
    const SubgraphView *body = view->open_subgraph(view, site->options.callees[BODY], site->error);
    if (!body) return false;
    const Ports *ports = &body->ports;
    const int count = site->node->input_count;
    bool *is_invariant = ARENA_NEW(&site->graph->arena, bool, (size_t)count);
    for (int i = 0; is_invariant && i < count && i < ports->input_count && i < ports->output_count; i++)
        is_invariant[i] = ports->inputs[i] == ports->outputs[i];
    holders->is_invariant = is_invariant;
    return is_invariant || OUT_OF_MEMORY(site->error);
}

static bool may_take_loop(const CallSite *site, Value condition, Values start, Values before, Values after) {
    if (!site->scope->importer->rules.defers_to_host) return true;
    for (int i = 0; i < start.count; i++)
        if (start.at[i].tensor &&
            counts_trips(condition.tensor, start.at[i].tensor, before.at[i].tensor, after.at[i].tensor))
            return true;
    return FAIL(site->error, "no counter bounds its trips, and only the interpreter could cancel it");
}

static bool import_while(const CallSite *site) {
    const int count = site->node->input_count;
    if (site->node->output_count != count) return FAIL(site->error, "it has not as many outputs as inputs");
    Values start, before, after, condition, results;
    Holders holders = make_holders(site, count);
    return read_inputs(site, &start) && find_invariants(site, &holders) && store(site, &holders, start) &&
           inline_callee(site, CONDITION, start, 1, &condition) && mark_if(site, OP_IF, *condition.at) &&
           mark(site, OP_LOOP) && load(site, &holders, &before) &&
           inline_callee(site, BODY, before, count, &after) && store(site, &holders, after) &&
           inline_callee(site, CONDITION, after, 1, &condition) &&
           mark_if(site, OP_END_LOOP, *condition.at) && mark(site, OP_END_IF) &&
           may_take_loop(site, *condition.at, start, before, after) && load(site, &holders, &results) &&
           write_outputs(site, results);
}

static bool import_composite(CallSite *site) {
    const Name name = site->options.name;
    char text[96];
    snprintf(text, sizeof text, "composite %.*s", name.length, name.length ? name.text : "");
    site->name = arena_copy(&site->graph->arena, text, strlen(text) + 1);
    if (!site->name) return OUT_OF_MEMORY(site->error);
    Values inputs, results;
    if (lower_composite(site->scope, site->node, &site->options) ||
        (read_inputs(site, &inputs) && inline_callee(site, 0, inputs, site->node->output_count, &results) &&
         write_outputs(site, results)))
        return true;
    error_prefix(site->error, "%s", site->name);
    return false;
}

// ---- Variables

static bool expect_counts(const CallSite *site, int inputs, int outputs) {
    return (site->node->input_count == inputs && site->node->output_count == outputs) ||
           FAIL(site->error, "it must have %d inputs and %d outputs", inputs, outputs);
}

static bool import_call_once(const CallSite *site, VariableNames *names) {
    if (!expect_counts(site, 0, 0)) return false;
    const Holder done = {number_initialiser(names, site->options.callees[0], site->error), true};
    Tensor *anything = add_scalar(site, 1);
    Values results;
    return done.index >= 0 && anything && add_node(site, OP_IF, NULL, NULL, done) &&
           inline_callee(site, 0, (Values){0}, 0, &results) &&
           add_node(site, OP_STORE, anything, NULL, done) && mark(site, OP_END_IF);
}

static bool import_handle(const CallSite *site, VariableNames *names) {
    if (!expect_counts(site, 0, 1)) return false;
    const int variable = number_variable(names, site->options.container, site->options.name, site->error);
    return variable >= 0 &&
           define(site, site->scope, site->node->outputs[0], (Value){.handle = variable + 1});
}

// A resource has no type in the graph. That tells it from the handles of old models, which are numbers.
static bool is_untyped(const Scope *scope, int index) {
    TensorView tensor;
    return index >= 0 && index < scope->view->tensor_count &&
           scope->view->tensor(scope->view, index, &tensor, NULL) && tensor.type == TYPE_NONE;
}

static bool find_variable(const CallSite *site, VariableNames *names, Holder *holder) {
    const Scope *scope = site->scope;
    const int index = site->node->inputs[0];
    *holder =
        (Holder){index >= 0 && index < scope->view->tensor_count ? scope->facts[index].handle - 1 : -1, true};
    if (holder->index >= 0) return true;
    if (!scope->importer->rules.takes_any_handle || !is_untyped(scope, index))
        return FAIL(site->error, "its handle is not from VAR_HANDLE");
    holder->index = number_initialiser(names, 0, site->error); // the main graph initialises nothing
    return holder->index >= 0;
}

// The host's kernel keeps the shape that the model gives its output, unless that has rank 0.
static bool shape_as_declared(Node *node, Error *error) {
    const Tensor *stored = node->inputs[0], *declared = node->outputs[0];
    if (!declared->shape.rank) return shape_same(node, error);
    if (tensor_count(stored) < tensor_count(declared))
        return FAIL(error, "it reads %s of a variable of %s", shape_text(&declared->shape).text,
                    shape_text(&stored->shape).text);
    if (tensor_count(stored) > tensor_count(declared)) {
        node->op = OP_COPY;
        node->copy = (StridedCopy){.rank = 1, .extent = {tensor_count(declared)}, .stride = {1}};
    }
    return true;
}

static bool import_read(const CallSite *site, VariableNames *names) {
    Holder holder;
    if (!expect_counts(site, 1, 1) || !find_variable(site, names, &holder)) return false;
    Tensor *output = scope_write(site->scope, site->node->outputs[0], site->error);
    Tensor *stored = output ? add_tensor(site, output->type) : NULL;
    if (!stored || !expect_type(site, (Value){.tensor = stored}, output->type) ||
        !expect_scales(output, site->error) || !add_node(site, OP_LOAD, NULL, stored, holder))
        return false;
    stored->shape = output->shape;
    if (output->quant.channels <= 1) stored->quant = output->quant;
    Node *view = add_node(site, OP_VIEW, stored, output, NO_HOLDER);
    if (view) view->infer = shape_as_declared;
    return view;
}

static bool import_assign(const CallSite *site, VariableNames *names) {
    Holder holder;
    Values value;
    return expect_counts(site, 2, 0) && find_variable(site, names, &holder) &&
           read_values(site, site->scope, site->node->inputs + 1, 1, &value) &&
           expect_type(site, *value.at, value.at->tensor ? value.at->tensor->type : TYPE_F32) &&
           add_node(site, OP_STORE, value.at->tensor, NULL, holder);
}

bool import_control(Scope *scope, const NodeView *node, Error *reason) {
    CallSite site = {scope, scope->importer->graph, node, operator_name(node), .error = reason};
    if (node->version > 1)
        return FAIL(reason, "version %d is newer than 1, the last supported", node->version);
    if (!read_control_options(scope->view, node, &site.options, reason)) return false;
    switch (node->builtin_code) {
    case BUILTIN_IF:
    case BUILTIN_CASE: return import_branches(&site);
    case BUILTIN_WHILE: return import_while(&site);
    case BUILTIN_COMPOSITE: return import_composite(&site);
    }
    VariableNames *names = scope->importer->rules.variables;
    if (!names) return FAIL(reason, "the model's variables stay with the interpreter");
    switch (node->builtin_code) {
    case BUILTIN_CALL_ONCE: return import_call_once(&site, names);
    case BUILTIN_VAR_HANDLE: return import_handle(&site, names);
    case BUILTIN_READ_VARIABLE: return import_read(&site, names);
    default: return import_assign(&site, names);
    }
}
