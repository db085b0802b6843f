#include "tflite/operation.h"
#include "tflite/scope.h"
#include "tflite/tensors.h"

#include <stdlib.h>

Importer *importer_create(const SubgraphView *view, const ImportRules *rules, Error *error) {
    Importer *importer = malloc(sizeof *importer);
    if (importer) {
        const size_t count = (size_t)view->tensor_count + 1;
        TensorFacts *own = rules->facts ? NULL : calloc(count, sizeof *own);
        *importer = (Importer){.rules = *rules,
                               .graph = graph_create(rules->budget),
                               .top = {importer, view, calloc(count, sizeof(Tensor *)),
                                       .facts = rules->facts ? rules->facts : own},
                               .own_facts = own};
        if (importer->graph && importer->top.tensors && importer->top.facts) return importer;
    }
    importer_destroy(importer);
    error_out_of_memory(error);
    return NULL;
}

void importer_destroy(Importer *importer) {
    if (!importer) return;
    graph_destroy(importer->graph);
    free(importer->top.tensors);
    free(importer->own_facts);
    free(importer);
}

Tensor *scope_read(Scope *scope, int index, Error *error) {
    if (index < 0 || index >= scope->view->tensor_count) {
        error_set(error, "there is no tensor %d", index);
        return NULL;
    }
    if (scope->facts[index].handle) {
        error_set(error, "tensor %d is the handle of a variable", index);
        return NULL;
    }
    if (scope->tensors[index]) return scope->tensors[index];
    TensorView view = {0};
    Tensor *tensor = scope->view->tensor(scope->view, index, &view, error)
                         ? import_tensor(scope->importer->graph, &view, error)
                         : NULL;
    if (!tensor) {
        error_prefix(error, "tensor %d", index);
        return NULL;
    }
    tensor->source = index;
    // A model cannot mark an empty tensor, such as a scalar's shape, as constant.
    tensor->is_known = scope->facts[index].is_known || tensor->constant || tensor_count(tensor) == 0;
    return scope->tensors[index] = tensor;
}

Tensor *scope_write(Scope *scope, int index, Error *error) {
    const int next_id = scope->importer->graph->tensor_count;
    Tensor *tensor = scope_read(scope, index, error);
    if (!tensor || (tensor->id >= next_id && !tensor->constant && !tensor->is_variable)) return tensor;
    error_set(error, "it writes tensor %d, which has a value already", index);
    return NULL;
}

static bool find_operands(Scope *scope, Operation *operation) {
    const NodeView *node = operation->view;
    Arena *arena = &operation->graph->arena;
    operation->inputs = ARENA_NEW(arena, Tensor *, (size_t)node->input_count);
    operation->outputs = ARENA_NEW(arena, Tensor *, (size_t)node->output_count);
    if (!operation->inputs || !operation->outputs) return OUT_OF_MEMORY(operation->error);
    for (int i = 0; i < node->input_count; i++) {
        if (node->inputs[i] == -1) continue;
        operation->inputs[i] = scope_read(scope, node->inputs[i], operation->error);
        if (!operation->inputs[i]) return false;
    }
    for (int i = 0; i < node->output_count; i++) {
        const Tensor *output = operation->outputs[i] = scope_write(scope, node->outputs[i], operation->error);
        if (!output) return false;
        if (output->type == TYPE_I4)
            return FAIL(operation->error, "it writes tensor %d, which is int4", output->source);
    }
    operation->input_count = node->input_count;
    operation->output_count = node->output_count;
    return true;
}

// Nodes read an int4 tensor that is not constant as int8.
static bool unpack_inputs(Operation *operation) {
    for (Tensor **x = operation->inputs; x < operation->inputs + operation->input_count; x++) {
        if (!*x || (*x)->type != TYPE_I4 || (*x)->constant) continue;
        const Tensor like = {.type = TYPE_I8, .quant = (*x)->quant};
        const Node *unpack = emit_step(operation, OP_NIBBLES, shape_same, x, 1, &like);
        if (!unpack) return false;
        *x = unpack->outputs[0];
    }
    return true;
}

static void note_known_outputs(const Node *node) {
    bool known = !node_is_control(node);
    for (int i = 0; i < node->input_count; i++) {
        const Tensor *input = node->inputs[i];
        known &= !input || input->is_known || input->constant || node_only_measures(node, i);
    }
    for (int i = 0; i < node->output_count; i++)
        if (node->outputs[i]) node->outputs[i]->is_known = known;
}

// Whether the node can be planned once, rather than in every run.
static bool suits_a_delegate(Scope *scope, const Node *node, Error *reason) {
    for (int i = 0; i < node->input_count; i++) {
        const Tensor *input = node->inputs[i];
        if (node_shaped_by(node, i) && !input->is_known && !input->constant) {
            if (node->outputs[0]->source >= 0) scope->facts[node->outputs[0]->source].is_shifting = true;
            return FAIL(reason, "its output's shape depends on the values of tensor %d", input->source);
        }
        // A loop stores each result by joining it to slices of the others. Planning that anew outweighs the
        // copy.
        if (node->op == OP_CONCAT && input->source >= 0 && scope->facts[input->source].is_shifting)
            return FAIL(reason, "the shape of tensor %d may change in every run", input->source);
    }
    return true;
}

bool scope_accept(Scope *scope, const Node *previous, Error *reason) {
    const Importer *importer = scope->importer;
    const ImportRules *rules = &importer->rules;
    for (Node *node = previous ? previous->next : importer->graph->first; node; node = node->next) {
        node->caller = scope->caller;
        note_known_outputs(node);
        if (node_is_control(node)) continue;
        if (rules->defers_to_host && !scope->outer && !suits_a_delegate(scope, node, reason)) return false;
        if (rules->filter && !rules->filter(rules->context, node, reason)) return false;
    }
    return true;
}

bool scope_add_row(Scope *scope, const NodeView *view, const Operator *row, Settings *settings,
                   Error *reason) {
    Graph *graph = scope->importer->graph;
    Operation operation = {graph, scope->view, view, scope->importer->source, row, settings, .error = reason};
    const Node *previous = graph->last;
    return find_operands(scope, &operation) && unpack_inputs(&operation) && arrange_operands(&operation) &&
           (row->lower ? row->lower(&operation) : emit(&operation) != NULL) &&
           scope_accept(scope, previous, reason);
}

static bool add_operator(Scope *scope, const NodeView *view, Error *reason) {
    const Operator *row = find_operator(view);
    if (!row) return FAIL(reason, "%s", why_unsupported(view));
    if (row->version && view->version > row->version)
        return FAIL(reason, "version %d is newer than %d, the last supported", view->version, row->version);
    Settings *settings = ARENA_NEW(&scope->importer->graph->arena, Settings, 1);
    if (!settings) return OUT_OF_MEMORY(reason);
    return read_parameters(scope->view, view, row->table, settings, reason) &&
           scope_add_row(scope, view, row, settings, reason);
}

// NOLINTNEXTLINE(misc-no-recursion): MAX_NESTING bounds it
bool scope_add(Scope *scope, const NodeView *node, Error *reason) {
    if (scope->importer->graph->node_count >= MAX_NODES)
        return FAIL(reason, "the model has more than %d nodes", MAX_NODES);
    if (!(is_control(node) ? import_control : add_operator)(scope, node, reason)) return false;
    for (int i = 0; i < node->output_count; i++) {
        const Tensor *output = node->outputs[i] < 0 ? NULL : scope->tensors[node->outputs[i]];
        if (output) scope->facts[node->outputs[i]].is_known = output->is_known || output->constant;
    }
    return true;
}

void scope_undo(Scope *scope, int node_count, int tensor_count) {
    Graph *graph = scope->importer->graph;
    while (graph->node_count > node_count) graph_remove_node(graph, graph->last);
    while (graph->tensor_count > tensor_count) {
        const Tensor *tensor = graph->tensors[--graph->tensor_count];
        const int source = tensor->source; // perhaps in another subgraph
        if (source >= 0 && source < scope->view->tensor_count && scope->tensors[source] == tensor)
            scope->tensors[source] = NULL;
    }
}

bool importer_add(Importer *importer, int node, Error *reason) {
    Graph *graph = importer->graph;
    Scope *top = &importer->top;
    const int node_count = graph->node_count, tensor_count = graph->tensor_count;
    importer->source = node;
    importer->has_blamed = false;
    NodeView view = {0};
    if (top->view->node(top->view, node, &view, reason) && scope_add(top, &view, reason)) return true;
    scope_undo(top, node_count, tensor_count);
    return budget_explain(&graph->budget, reason);
}

static bool list_inputs(Importer *importer, const int32_t *inputs, int count, Error *error) {
    Graph *graph = importer->graph;
    graph->inputs = ARENA_NEW(&graph->arena, Tensor *, (size_t)count + (size_t)graph->tensor_count);
    if (!graph->inputs) return OUT_OF_MEMORY(error);
    for (int i = 0; i < count; i++) {
        // Hosts list a node's absent tensors too.
        if (inputs[i] == -1 || importer->top.facts[inputs[i]].handle) continue;
        Tensor *input = scope_read(&importer->top, inputs[i], error);
        if (!input) return false;
        if (input->writer) return FAIL(error, "tensor %d is an input, but a node writes it", inputs[i]);
        if (input->constant) continue;
        input->is_input = true;
        graph->inputs[graph->input_count++] = input;
    }
    for (int i = 0; i < graph->tensor_count; i++) {
        Tensor *tensor = graph->tensors[i];
        if (!tensor->is_variable || tensor->is_input) continue;
        tensor->is_input = true;
        graph->inputs[graph->input_count++] = tensor;
    }
    return true;
}

static bool list_outputs(Importer *importer, const int32_t *outputs, int count, Error *error) {
    Graph *graph = importer->graph;
    graph->outputs = ARENA_NEW(&graph->arena, Tensor *, (size_t)count);
    if (!graph->outputs) return OUT_OF_MEMORY(error);
    for (int i = 0; i < count; i++) {
        Tensor *output = scope_read(&importer->top, outputs[i], error);
        if (!output) return false;
        if (output->type == TYPE_I4) return FAIL(error, "tensor %d is an output, but is int4", outputs[i]);
        output->is_output = true;
        graph->outputs[graph->output_count++] = output;
    }
    return true;
}

// Each tensor must get its values from somewhere, unless it is empty.
static bool check_values(Graph *graph, Error *error) {
    for (int i = 0; i < graph->tensor_count; i++) {
        Tensor *tensor = graph->tensors[i];
        if (tensor->writer || tensor->constant || tensor->is_input) continue;
        if (tensor_count(tensor) > 0)
            return FAIL(error, "tensor %d is read, but has no value", tensor->source);
        tensor->quant.channels = 0; // of an empty tensor, they may not fit its shape
        if (!graph_set_constant(graph, tensor, tensor)) return OUT_OF_MEMORY(error);
    }
    return true;
}

Graph *importer_finish(Importer *importer, const int32_t *inputs, int input_count, const int32_t *outputs,
                       int output_count, Error *error) {
    Graph *graph = importer->graph;
    if (!list_inputs(importer, inputs, input_count, error) ||
        !list_outputs(importer, outputs, output_count, error) || !check_values(graph, error)) {
        budget_explain(&graph->budget, error);
        return NULL;
    }
    importer->graph = NULL;
    return graph;
}
