// Shape inference and constant folding. They are one walk, because shapes are computed from folded values
// and values from shapes.
#include "runtime/plan.h"

enum { ALWAYS_FOLDED_BYTES = 64 << 10, LARGEST_GROWTH = 4 };

static bool reads_only_constants(const Node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && !node->inputs[i]->constant) return false;
    return !node_reads_variable(node);
}

static bool apply_shape_rule(Node *node, Error *error) {
    if (!node->infer) return true;
    if (!node->infer(node, error)) return false;
    node->infer = NULL;
    return true;
}

// A FILL or a TILE can be far larger than what it is made from, and is then cheaper to run than to keep.
static bool worth_folding(const Program *program, const Node *node) {
    size_t read = 0, written = 0;
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i]) read += tensor_bytes(node->inputs[i]);
    for (int i = 0; i < node->output_count; i++) {
        if (!node->outputs[i]) continue;
        const int id = node->outputs[i]->id; // beyond the program's if a pass has added the tensor
        if (id < program->graph->tensor_count && program->decides_shape[id]) return true;
        written += tensor_bytes(node->outputs[i]);
    }
    return written <= ALWAYS_FOLDED_BYTES || written / LARGEST_GROWTH <= read;
}

static bool run_reference(Node *node, Planner *planner) {
    for (int i = 0; i < node->input_count; i++) {
        Tensor *input = node->inputs[i];
        if (input) input->pitch = tensor_columns(input);
        if (!planner_keep(planner, input)) return false;
    }
    Step step = {.backend = &CPU_REF, .nodes = {node}, .node_count = 1};
    if (!CPU_REF.build(planner, &step)) return false;
    const Run run = {
        .shared_scratch = arena_alloc(planner->arena, step.shared_scratch + SCRATCH_SLACK, 1),
        .thread_scratch = arena_alloc(planner->arena, step.thread_scratch + SCRATCH_SLACK, 1),
        .error = planner->error,
    };
    return run.shared_scratch && run.thread_scratch ? step.run(&step, &run) : OUT_OF_MEMORY(planner->error);
}

// Makes the node's outputs constants.
static bool evaluate(const Program *program, Graph *graph, Node *node, Error *error) {
    bool empty = true;
    for (int i = 0; i < node->output_count; i++) {
        Tensor *output = node->outputs[i];
        if (!output) continue;
        output->pitch = tensor_columns(output);
        output->data = arena_alloc(&graph->arena, tensor_bytes(output), 1);
        if (!output->data) return OUT_OF_MEMORY(error);
        empty &= tensor_count(output) == 0;
    }
    Arena arena = {.budget = &graph->budget};
    Planner planner = {.arena = &arena, .threads = 1, .options = &program->engine->options, .error = error};
    const bool done = empty || run_reference(node, &planner);
    arena_free(&arena);
    if (!done) return false;

    for (int i = 0; i < node->output_count; i++) {
        Tensor *output = node->outputs[i];
        if (!output) continue;
        if (!graph_set_constant(graph, output, output->data)) return OUT_OF_MEMORY(error);
        if (output->type == TYPE_I4) output->constant->stored_type = TYPE_I8;
    }
    return true;
}

// Transposes and slices weights as they are stored, so that fp16 or int8 ones do not become float32.
static bool copy_as_stored(const Program *program, Graph *graph, Node *node, Error *error) {
    Tensor *input = node->inputs[0], *output = node->outputs[0];
    const Type type = input->type;
    input->type = output->type = input->constant->stored_type;
    const bool done = evaluate(program, graph, node, error);
    input->type = output->type = type;
    if (done) output->constant->stored_quant = input->constant->stored_quant;
    return done;
}

static bool is_compact(const Tensor *tensor) {
    const Constant *constant = tensor->constant;
    return !constant_is_plain(tensor) && constant->stored_type != TYPE_I4 &&
           constant->stored_quant.channels <= 1;
}

static bool fold(const Program *program, Graph *graph, Node *node, Error *error) {
    if (node->op == OP_VIEW) {
        node->outputs[0]->constant = node->inputs[0]->constant;
    } else {
        if (!worth_folding(program, node) || !CPU_REF.supports(NULL, node, NULL)) return true;
        const bool as_stored = node->op == OP_COPY && is_compact(node->inputs[0]);
        if (!(as_stored ? copy_as_stored : evaluate)(program, graph, node, error)) return false;
    }
    graph_remove_node(graph, node);
    return true;
}

bool fold_constants(const Program *program, Error *error) {
    FOR_EACH_NODE (node, program->graph) {
        if (!reads_only_constants(node)) continue;
        if (!apply_shape_rule(node, error) || !fold(program, program->graph, node, error))
            return blame(node, error);
    }
    return true;
}

bool infer_shapes(const Program *program, Graph *graph, Error *error) {
    FOR_EACH_NODE (node, graph) {
        if (!apply_shape_rule(node, error)) return blame(node, error);
        if (reads_only_constants(node) && !fold(program, graph, node, error)) return blame(node, error);
    }
    graph_remove_dead_nodes(graph);
    return true;
}
