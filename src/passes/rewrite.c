#include "passes/rewrite.h"

#include "graph/constant.h"

#include <math.h>

enum { DEEPEST_PATTERN = 32 };

Node draft_node(const Node *node, Op op, Tensor **inputs, int input_count) {
    return (Node){.name = node->name,
                  .source = node->source,
                  .caller = node->caller,
                  .op = op,
                  .input_count = input_count,
                  .output_count = 1,
                  .inputs = inputs,
                  .outputs = node->outputs,
                  .low = -INFINITY,
                  .high = INFINITY};
}

// Removes what was there only to compute the tensor, so that later matches see the true counts of readers.
// NOLINTNEXTLINE(misc-no-recursion): the depth is bounded
static void prune(Graph *graph, const Tensor *tensor, int depth) {
    Node *writer = tensor ? tensor->writer : NULL;
    if (!writer || depth == DEEPEST_PATTERN || !node_is_dead(writer)) return;
    for (int i = 0; i < writer->input_count; i++) {
        const Tensor *input = writer->inputs[i];
        node_set_input(writer, i, NULL);
        prune(graph, input, depth + 1);
    }
    graph_remove_node(graph, writer);
}

bool allocated(Rewriter *rewriter, bool success) {
    rewriter->out_of_memory |= !success;
    return success;
}

bool may_replace(const Rewriter *rewriter, const Node *node, const Node *draft) {
    if (node_reads_variable(draft)) return false;
    const int rank = rewriter->rank(rewriter->context, draft);
    return rank >= 0 && rank <= rewriter->rank(rewriter->context, node);
}

static bool overwrite(Rewriter *rewriter, Node *node, Node draft) {
    // The old list of inputs is emptied when the new one is set, so hand it to a stand-in.
    Node old = *node;
    draft.previous = node->previous;
    draft.next = node->next;
    draft.outputs = node->outputs;
    *node = draft;
    node->input_count = 0;
    if (!allocated(rewriter, node_set_inputs(rewriter->graph, node, draft.inputs, draft.input_count))) {
        *node = old; // the pass may still look at it
        return false;
    }
    for (int i = 0; i < old.input_count; i++) {
        const Tensor *input = old.inputs[i];
        node_set_input(&old, i, NULL);
        prune(rewriter->graph, input, 0);
    }
    return true;
}

bool rewrite(Rewriter *rewriter, Node *node, Node draft) {
    draft.outputs = node->outputs;
    return may_replace(rewriter, node, &draft) && overwrite(rewriter, node, draft);
}

void rewrite_as_view(Rewriter *rewriter, Node *node, Tensor *input) {
    rewrite(rewriter, node, draft_node(node, OP_VIEW, &input, 1));
}

Tensor *add_blank_tensor(Rewriter *rewriter, const Tensor *like, const Shape *shape) {
    Tensor *tensor = graph_add_tensor(rewriter->graph, like->type);
    if (!allocated(rewriter, tensor)) return NULL;
    tensor->name = like->name;
    tensor->quant = like->quant;
    tensor->shape = *shape;
    return tensor;
}

static bool insert(Rewriter *rewriter, Node *before, Node draft, Tensor *output) {
    Node *node = graph_add_node(rewriter->graph, before, draft.op, 0, 1);
    if (!allocated(rewriter, node)) return false;
    node_set_output(node, 0, output);
    return overwrite(rewriter, node, draft);
}

bool rewrite_reshaped(Rewriter *rewriter, Node *node, Node draft, const Shape *shape) {
    if (shape_equal(shape, &node->outputs[0]->shape)) return rewrite(rewriter, node, draft);
    Tensor *result = add_blank_tensor(rewriter, node->outputs[0], shape);
    draft.outputs = &result;
    return result && may_replace(rewriter, node, &draft) && insert(rewriter, node, draft, result) &&
           overwrite(rewriter, node, draft_node(node, OP_VIEW, &result, 1));
}

Tensor *add_result_like(Rewriter *rewriter, Node *before, Node draft, const Tensor *like,
                        const Shape *shape) {
    Tensor *result = add_blank_tensor(rewriter, like, shape);
    draft.outputs = &result;
    const bool runs = result && rewriter->rank(rewriter->context, &draft) >= 0;
    return runs && insert(rewriter, before, draft, result) ? result : NULL;
}

Tensor *add_result(Rewriter *rewriter, Node *before, Node draft, const Shape *shape) {
    return add_result_like(rewriter, before, draft, draft.inputs[0], shape);
}

Tensor *add_constant(Rewriter *rewriter, const Tensor *like, const Shape *shape, char **stored) {
    Graph *graph = rewriter->graph;
    Tensor *tensor = add_blank_tensor(rewriter, like, shape);
    *stored = arena_alloc(&graph->arena, (size_t)shape_count(shape), type_size(like->constant->stored_type));
    if (!allocated(rewriter, tensor && *stored && graph_set_constant(graph, tensor, *stored))) return NULL;
    tensor->constant->stored_type = like->constant->stored_type;
    tensor->constant->stored_quant = like->constant->stored_quant;
    return tensor;
}

Tensor *add_view(Rewriter *rewriter, Node *before, Tensor *tensor, int64_t offset, const Shape *shape) {
    if (shape_equal(&tensor->shape, shape)) return tensor;
    const bool whole = shape_count(shape) == tensor_count(tensor);
    if (tensor->is_variable || (tensor->constant && !whole)) return NULL;
    if (tensor->constant) {
        Tensor *view = add_blank_tensor(rewriter, tensor, shape);
        if (view) view->constant = tensor->constant;
        return view;
    }
    Node draft = draft_node(before, whole ? OP_VIEW : OP_COPY, &tensor, 1);
    if (!whole) draft.copy = (StridedCopy){1, offset, {shape_count(shape)}, {1}};
    return add_result(rewriter, before, draft, shape);
}

Tensor *behind_views(Tensor *tensor) {
    while (privately_written_by(tensor, OP_VIEW) && same_encoding(tensor, tensor->writer->inputs[0]))
        tensor = tensor->writer->inputs[0];
    return tensor;
}

Tensor *behind_shared_views(Tensor *tensor) {
    while (written_by(tensor, OP_VIEW) && same_encoding(tensor, tensor->writer->inputs[0]) &&
           !node_reads_variable(tensor->writer))
        tensor = tensor->writer->inputs[0];
    return tensor;
}

bool same_encoding(const Tensor *a, const Tensor *b) {
    return a->type == b->type && same_quantisation(a, b) && a->quant.channels <= 1 && b->quant.channels <= 1;
}

bool is_float(const Node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && node->inputs[i]->type != TYPE_F32) return false;
    return node->outputs[0]->type == TYPE_F32;
}

bool computes(const Node *node, Function function) {
    return node && node->op == OP_ELEMENTWISE && node->function == function && is_float(node) &&
           !node_clamps(node);
}

bool read_scalar(const Tensor *tensor, float *value) {
    if (!tensor || !tensor->constant || tensor->type != TYPE_F32 || tensor_count(tensor) != 1) return false;
    constant_read_floats(tensor, 0, 1, value);
    return true;
}

Tensor *scaled_operand(const Node *node, double *factor) {
    const bool divides = computes(node, FN_DIV);
    if (!divides && !computes(node, FN_MUL)) return NULL;
    for (int i = divides; i < 2; i++) {
        float value = 0;
        if (!read_scalar(node->inputs[i], &value) || !isnormal(value)) continue;
        *factor = divides ? *factor / value : *factor * value;
        return node->inputs[1 - i];
    }
    return NULL;
}

bool nearly(double value, double wanted) {
    return fabs(value - wanted) <= 1e-5 * fabs(wanted);
}
