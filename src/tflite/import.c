#include "tflite/import.h"

#include "tflite/operation.h"
#include "tflite/tensors.h"

#include <stdlib.h>

struct Importer {
    const SubgraphView *view;
    NodeFilter filter;
    void *context;
    bool trusts_inputs;
    Graph *graph;
    // For each tensor of the view:
    Tensor **tensors; // NULL until a node names it
    bool *known;      // planning will know its values: it follows from constants and shapes alone
    bool *shifting;   // its shape follows values, so it may differ in every run
};

Importer *importer_create(const SubgraphView *view, Budget budget, NodeFilter filter, void *context,
                          Error *error) {
    Importer *importer = malloc(sizeof *importer);
    if (importer) {
        const size_t count = (size_t)view->tensor_count + 1;
        *importer = (Importer){view,
                               filter,
                               context,
                               .graph = graph_create(budget),
                               .tensors = calloc(count, sizeof(Tensor *)),
                               .known = calloc(count, sizeof(bool)),
                               .shifting = calloc(count, sizeof(bool))};
        if (importer->graph && importer->tensors && importer->known && importer->shifting) return importer;
    }
    importer_destroy(importer);
    error_out_of_memory(error);
    return NULL;
}

void importer_destroy(Importer *importer) {
    if (!importer) return;
    graph_destroy(importer->graph);
    free(importer->tensors);
    free(importer->known);
    free(importer->shifting);
    free(importer);
}

void importer_trust_inputs(Importer *importer) {
    importer->trusts_inputs = true;
}

static Tensor *tensor_at(Importer *importer, int index, Error *error) {
    if (index < 0 || index >= importer->view->tensor_count) {
        error_set(error, "there is no tensor %d", index);
        return NULL;
    }
    if (importer->tensors[index]) return importer->tensors[index];
    TensorView view = {0};
    Tensor *tensor = importer->view->tensor(importer->view, index, &view, error)
                         ? import_tensor(importer->graph, &view, error)
                         : NULL;
    if (!tensor) {
        error_prefix(error, "tensor %d", index);
        return NULL;
    }
    tensor->source = index;
    // A model cannot mark an empty tensor, such as a scalar's shape, as constant.
    importer->known[index] = tensor->constant || tensor_count(tensor) == 0;
    return importer->tensors[index] = tensor;
}

static bool find_operands(Importer *importer, Operation *operation) {
    const NodeView *node = operation->view;
    Arena *arena = &importer->graph->arena;
    operation->inputs = ARENA_NEW(arena, Tensor *, (size_t)node->input_count);
    operation->outputs = ARENA_NEW(arena, Tensor *, (size_t)node->output_count);
    if (!operation->inputs || !operation->outputs) return OUT_OF_MEMORY(operation->error);
    for (int i = 0; i < node->input_count; i++) {
        if (node->inputs[i] == -1) continue;
        operation->inputs[i] = tensor_at(importer, node->inputs[i], operation->error);
        if (!operation->inputs[i]) return false;
    }
    for (int i = 0; i < node->output_count; i++) {
        const int next_id = importer->graph->tensor_count;
        Tensor *output = operation->outputs[i] = tensor_at(importer, node->outputs[i], operation->error);
        if (!output) return false;
        if (output->id < next_id || output->constant || output->is_variable)
            return FAIL(operation->error, "it writes tensor %d, which has a value already", output->source);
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

static bool is_known(const Importer *importer, const Tensor *tensor) {
    return tensor->source >= 0 && importer->known[tensor->source];
}

static bool accepts(const Importer *importer, const Node *node, Error *reason) {
    for (uint32_t left = importer->trusts_inputs ? 0 : node->shape_operands; left; left &= left - 1) {
        const Tensor *operand = node->inputs[__builtin_ctz(left)];
        if (is_known(importer, operand)) continue;
        if (node->outputs[0]->source >= 0) importer->shifting[node->outputs[0]->source] = true;
        return FAIL(reason, "its output's shape depends on the values of tensor %d", operand->source);
    }
    // A loop stores each result by joining it to slices of the others. Planning that anew outweighs the copy.
    for (int i = 0; node->op == OP_CONCAT && i < node->input_count; i++) {
        const int source = node->inputs[i]->source;
        if (source >= 0 && importer->shifting[source])
            return FAIL(reason, "the shape of tensor %d may change in every run", source);
    }
    return !importer->filter || importer->filter(importer->context, node, reason);
}

static void note_known_outputs(Importer *importer, const Operation *operation) {
    bool known = true;
    for (int i = 0; i < operation->view->input_count && !operation->measured_operands; i++) {
        const int index = operation->view->inputs[i];
        known = known && (index == -1 || importer->known[index]);
    }
    for (int i = 0; i < operation->view->output_count; i++)
        importer->known[operation->view->outputs[i]] = known;
}

static bool add_operator(Importer *importer, const NodeView *view, int index, Error *reason) {
    Graph *graph = importer->graph;
    const Operator *row = find_operator(view);
    if (graph->node_count >= MAX_NODES) return FAIL(reason, "the model has more than %d nodes", MAX_NODES);
    if (!row) return FAIL(reason, "%s", why_unsupported(view));
    if (row->version && view->version > row->version)
        return FAIL(reason, "version %d is newer than %d, the last supported", view->version, row->version);
    Settings *settings = ARENA_NEW(&graph->arena, Settings, 1);
    if (!settings) return OUT_OF_MEMORY(reason);

    Operation operation = {graph,    importer->view,  view,           index, row,
                           settings, importer->known, .error = reason};
    const Node *previous = graph->last;
    if (!read_parameters(importer->view, view, row->table, settings, reason) ||
        !find_operands(importer, &operation) || !unpack_inputs(&operation) || !arrange_operands(&operation) ||
        !(row->lower ? row->lower(&operation) : emit(&operation) != NULL))
        return false;
    for (const Node *node = graph->last; node != previous; node = node->previous)
        if (!accepts(importer, node, reason)) return false;
    note_known_outputs(importer, &operation);
    return true;
}

bool importer_add(Importer *importer, int node, Error *reason) {
    Graph *graph = importer->graph;
    const int node_count = graph->node_count, tensor_count = graph->tensor_count;
    NodeView view = {0};
    if (importer->view->node(importer->view, node, &view, reason) &&
        add_operator(importer, &view, node, reason))
        return true;
    while (graph->node_count > node_count) graph_remove_node(graph, graph->last);
    while (graph->tensor_count > tensor_count) {
        const int source = graph->tensors[--graph->tensor_count]->source;
        if (source >= 0) importer->tensors[source] = NULL;
    }
    return budget_explain(&graph->budget, reason);
}

static bool list_inputs(Importer *importer, const int32_t *inputs, int count, Error *error) {
    Graph *graph = importer->graph;
    graph->inputs = ARENA_NEW(&graph->arena, Tensor *, (size_t)count + (size_t)graph->tensor_count);
    if (!graph->inputs) return OUT_OF_MEMORY(error);
    for (int i = 0; i < count; i++) {
        if (inputs[i] == -1) continue; // hosts list a node's absent tensors too
        Tensor *input = tensor_at(importer, inputs[i], error);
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
        Tensor *output = tensor_at(importer, outputs[i], error);
        if (!output) return false;
        if (output->type == TYPE_I4) return FAIL(error, "tensor %d is an output, but is int4", outputs[i]);
        output->is_output = true;
        graph->outputs[graph->output_count++] = output;
    }
    return true;
}

static bool check_sources(Graph *graph, Error *error) {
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
        !list_outputs(importer, outputs, output_count, error) || !check_sources(graph, error)) {
        budget_explain(&graph->budget, error);
        return NULL;
    }
    importer->graph = NULL;
    return graph;
}
