#include "graph/graph.h"

#include "base/maths.h"
#include "graph/constant.h"
#include "weights/store.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

Graph *graph_create(Budget budget) {
    Graph *graph = malloc(sizeof *graph);
    if (graph) *graph = (Graph){.arena.budget = &graph->budget, .budget = budget};
    return graph;
}

void graph_release_constants(Graph *graph) {
    for (Constant *constant = graph->constants; constant; constant = constant->next)
        constant_release(constant);
}

void graph_destroy(Graph *graph) {
    if (!graph) return;
    graph_release_constants(graph);
    weight_set_release(graph->weights);
    arena_free(&graph->arena);
    free(graph->tensors);
    free(graph);
}

// The clone's counterparts of another graph's tensors.
static Tensor **counterparts(Graph *clone, Tensor *const *tensors, int count) {
    Tensor **list = ARENA_NEW(&clone->arena, Tensor *, (size_t)count);
    for (int i = 0; list && i < count; i++) list[i] = tensors[i] ? clone->tensors[tensors[i]->id] : NULL;
    return list;
}

static void link_node(Graph *graph, Node *node, Node *before) {
    node->next = before;
    node->previous = before ? before->previous : graph->last;
    *(node->previous ? &node->previous->next : &graph->first) = node;
    *(before ? &before->previous : &graph->last) = node;
    graph->node_count++;
}

static void unlink_node(Graph *graph, const Node *node) {
    *(node->previous ? &node->previous->next : &graph->first) = node->next;
    *(node->next ? &node->next->previous : &graph->last) = node->previous;
    graph->node_count--;
}

Tensor *graph_copy_tensor(Graph *graph, const Tensor *tensor) {
    Tensor *copy = graph_add_tensor(graph, TYPE_NONE);
    if (!copy) return NULL;
    *copy = *tensor;
    copy->id = graph->tensor_count - 1;
    copy->writer = NULL;
    copy->readers = 0;
    return copy;
}

Node *graph_copy_node(Graph *graph, Node *before, const Node *node) {
    Node *copy = arena_copy(&graph->arena, node, sizeof *node);
    Tensor **tensors =
        ARENA_NEW(&graph->arena, Tensor *, (size_t)node->input_count + (size_t)node->output_count);
    if (!copy || !tensors) return NULL;
    copy->inputs = tensors;
    copy->outputs = tensors + node->input_count;
    link_node(graph, copy, before);
    return copy;
}

static bool clone_contents(Graph *clone, const Graph *graph) {
    for (int i = 0; i < graph->tensor_count; i++)
        if (!graph_copy_tensor(clone, graph->tensors[i])) return false;
    FOR_EACH_NODE (node, graph) {
        Node *copy = graph_copy_node(clone, NULL, node);
        if (!copy) return false;
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i]) node_set_input(copy, i, clone->tensors[node->inputs[i]->id]);
        for (int i = 0; i < node->output_count; i++)
            if (node->outputs[i]) node_set_output(copy, i, clone->tensors[node->outputs[i]->id]);
    }
    clone->inputs = counterparts(clone, graph->inputs, graph->input_count);
    clone->outputs = counterparts(clone, graph->outputs, graph->output_count);
    clone->input_count = graph->input_count;
    clone->output_count = graph->output_count;
    return clone->inputs && clone->outputs;
}

Graph *graph_clone(const Graph *graph, Budget budget, Error *error) {
    Graph *clone = graph_create(budget);
    if (clone && clone_contents(clone, graph)) return clone;
    error_out_of_memory(error);
    if (clone) budget_explain(&clone->budget, error);
    graph_destroy(clone);
    return NULL;
}

Tensor *graph_add_tensor(Graph *graph, Type type) {
    if (graph->tensor_count == graph->tensor_capacity) {
        if (graph->tensor_capacity > INT32_MAX / 2) return NULL;
        const int capacity = MAX(64, 2 * graph->tensor_capacity);
        Tensor **tensors = realloc(graph->tensors, (size_t)capacity * sizeof(Tensor *));
        if (!tensors) return NULL;
        graph->tensors = tensors;
        graph->tensor_capacity = capacity;
    }
    Tensor *tensor = ARENA_NEW(&graph->arena, Tensor, 1);
    if (!tensor) return NULL;
    *tensor = (Tensor){.name = "", .id = graph->tensor_count, .source = -1, .type = type};
    graph->tensors[graph->tensor_count++] = tensor;
    return tensor;
}

bool graph_set_constant(Graph *graph, Tensor *tensor, const void *data) {
    Constant *constant = ARENA_NEW(&graph->arena, Constant, 1);
    if (!constant) return false;
    constant->stored = data;
    constant->stored_type = tensor->type;
    constant->stored_quant = tensor->quant;
    constant->count = tensor_count(tensor);
    constant->channel_stride = tensor->quant.channels > 1
                                   ? shape_span(&tensor->shape, tensor->quant.axis + 1, tensor->shape.rank)
                                   : 1;
    constant->next = graph->constants;
    graph->constants = tensor->constant = constant;
    return true;
}

Node *graph_add_node(Graph *graph, Node *before, Op op, int input_count, int output_count) {
    Node *node = ARENA_NEW(&graph->arena, Node, 1);
    Tensor **inputs = ARENA_NEW(&graph->arena, Tensor *, (size_t)input_count);
    Tensor **outputs = ARENA_NEW(&graph->arena, Tensor *, (size_t)output_count);
    if (!node || !inputs || !outputs) return NULL;
    node->name = "";
    node->source = -1;
    node->op = op;
    node->input_count = input_count;
    node->output_count = output_count;
    node->inputs = inputs;
    node->outputs = outputs;
    node->low = -INFINITY;
    node->high = INFINITY;
    link_node(graph, node, before);
    return node;
}

void graph_remove_node(Graph *graph, Node *node) {
    for (int i = 0; i < node->input_count; i++) node_set_input(node, i, NULL);
    for (int i = 0; i < node->output_count; i++) node_set_output(node, i, NULL);
    unlink_node(graph, node);
}

void graph_move_node(Graph *graph, Node *node, Node *before) {
    unlink_node(graph, node);
    link_node(graph, node, before);
}

// A rewrite may ignore bounds that only keep the result finite.
bool node_clamps(const Node *node) {
    return node->low > -FLT_MAX || node->high < FLT_MAX;
}

bool node_reads_variable(const Node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && node->inputs[i]->is_variable) return true;
    return false;
}

bool node_is_dead(const Node *node) {
    for (int i = 0; i < node->output_count; i++) {
        const Tensor *output = node->outputs[i];
        if (output && (output->readers || output->is_output)) return false;
    }
    return !node_reads_variable(node) && (node->op == OP_LOAD || !node_is_control(node));
}

void graph_remove_dead_nodes(Graph *graph) {
    for (Node *node = graph->last; node; node = node->previous)
        if (node_is_dead(node)) graph_remove_node(graph, node);
}

void node_set_input(Node *node, int index, Tensor *tensor) {
    if (node->inputs[index]) node->inputs[index]->readers--;
    if (tensor) tensor->readers++;
    node->inputs[index] = tensor;
}

void node_set_output(Node *node, int index, Tensor *tensor) {
    // Another node may have taken the old tensor over already.
    Tensor *old = node->outputs[index];
    if (old && old->writer == node) old->writer = NULL;
    if (tensor) tensor->writer = node;
    node->outputs[index] = tensor;
}

bool node_set_inputs(Graph *graph, Node *node, Tensor *const *inputs, int count) {
    Tensor **list = arena_copy(&graph->arena, inputs, (size_t)count * sizeof(Tensor *));
    if (!list) return false;
    for (int i = 0; i < node->input_count; i++) node_set_input(node, i, NULL);
    for (int i = 0; i < count; i++)
        if (list[i]) list[i]->readers++;
    node->inputs = list;
    node->input_count = count;
    return true;
}

bool blame(const Node *node, Error *error) {
    error_prefix(error, "%s%s%s (node %d)", node->name, node->caller ? " in " : "",
                 node->caller ? node->caller : "", node->source);
    return false;
}
