// Shape inference and constant folding. They are one walk, because shapes are computed from folded values
// and values from shapes.
#include "runtime/fold.h"

#include "backends/backend.h"
#include "backends/walk.h"
#include "base/digest.h"
#include "graph/derive.h"
#include "runtime/work.h"

#include <string.h>

enum { ALWAYS_FOLDED_BYTES = 64 << 10, LARGEST_GROWTH = 4, WORTH_STORING = 16 << 10 };
enum { MOST_PLANNED_WORK = 1 << 13 }; // multiply-adds: more would take CpuRef longer than the rest of a plan

bool *find_shape_deciders(Graph *graph) {
    bool *decides = ARENA_NEW(&graph->arena, bool, (size_t)graph->tensor_count);
    for (const Node *node = graph->last; decides && node; node = node->previous) {
        bool result_decides = false;
        for (int i = 0; i < node->output_count; i++)
            result_decides |= node->outputs[i] && decides[node->outputs[i]->id];
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i] &&
                (node_shaped_by(node, i) || (result_decides && !node_only_measures(node, i))))
                decides[node->inputs[i]->id] = true;
    }
    return decides;
}

static bool reads_only_constants(const Node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && !node->inputs[i]->constant) return false;
    return !node_reads_variable(node) && !node_is_control(node);
}

static bool apply_shape_rule(Node *node, Error *error) {
    if (!node->infer) return true;
    if (!node->infer(node, error)) return false;
    node->infer = NULL;
    return true;
}

// A FILL or a TILE can be far larger than what it is made from, and is then cheaper to run than to keep. A
// large product in a plan is left to the fast kernels, and then runs once: see steps.c.
static bool worth_folding(const Folding *folding, const Node *node, bool in_plan) {
    size_t read = 0, written = 0;
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i]) read += tensor_bytes(node->inputs[i]);
    for (int i = 0; i < node->output_count; i++) {
        if (!node->outputs[i]) continue;
        const int id = node->outputs[i]->id;
        if (id < folding->marked && folding->decides_shape[id]) return true;
        written += tensor_bytes(node->outputs[i]);
    }
    if (in_plan && multiply_adds(node) > MOST_PLANNED_WORK) return false;
    return written <= ALWAYS_FOLDED_BYTES || written / LARGEST_GROWTH <= read;
}

static bool build_and_run(Node *node, Planner *planner) {
    for (int i = 0; i < node->input_count; i++) {
        Tensor *input = node->inputs[i];
        if (!input) continue;
        input->pitch = tensor_columns(input);
        if (!planner_keep(planner, input)) return false;
    }
    for (int i = 0; i < node->output_count; i++)
        if (node->outputs[i]) node->outputs[i]->pitch = tensor_columns(node->outputs[i]);
    Step step = {.backend = &CPU_REF, .nodes = {node}, .node_count = 1};
    if (!CPU_REF.build(planner, &step)) return false;
    const Run run = {
        .shared_scratch = arena_alloc(planner->arena, step.shared_scratch + SCRATCH_SLACK, 1),
        .thread_scratch = arena_alloc(planner->arena, step.thread_scratch + SCRATCH_SLACK, 1),
        .error = planner->error,
    };
    return run.shared_scratch && run.thread_scratch ? step.run(&step, &run) : OUT_OF_MEMORY(planner->error);
}

static bool run_reference(const Folding *folding, Node *node) {
    Arena arena = {.budget = &folding->graph->budget};
    Planner planner = {.arena = &arena, .threads = 1, .options = folding->options, .error = folding->error};
    const bool done = build_and_run(node, &planner);
    arena_free(&arena);
    return done;
}

// Makes the node's outputs constants of the graph's own.
static bool evaluate(const Folding *folding, Node *node) {
    Graph *graph = folding->graph;
    bool empty = true;
    for (int i = 0; i < node->output_count; i++) {
        Tensor *output = node->outputs[i];
        if (!output) continue;
        output->data = arena_alloc(&graph->arena, tensor_bytes(output), 1);
        if (!output->data) return OUT_OF_MEMORY(folding->error);
        empty &= tensor_count(output) == 0;
    }
    if (!empty && !run_reference(folding, node)) return false;
    for (int i = 0; i < node->output_count; i++) {
        Tensor *output = node->outputs[i];
        if (output && !graph_set_constant(graph, output, output->data)) return OUT_OF_MEMORY(folding->error);
    }
    return true;
}

typedef struct {
    const Folding *folding;
    Node *node;
} Rearrangement;

static bool run_copy(const void *context, void *values) {
    const Rearrangement *job = context;
    job->node->outputs[0]->data = values;
    return run_reference(job->folding, job->node);
}

// Rearranged weights go into the weight store, where other plans and signatures find them.
static bool evaluate_copy(const Folding *folding, Node *node) {
    Tensor *output = node->outputs[0];
    if (tensor_bytes(output) < WORTH_STORING) return evaluate(folding, node);
    const StridedCopy *copy = &node->copy;
    uint64_t recipe =
        digest_bytes((uint64_t)copy->offset, copy->extent, (size_t)copy->rank * sizeof(int64_t));
    recipe = digest_bytes(recipe, copy->stride, (size_t)copy->rank * sizeof(int64_t));
    return derive_constant(folding->graph, output, node->inputs[0], recipe, tensor_bytes(output), run_copy,
                           &(Rearrangement){folding, node}) ||
           OUT_OF_MEMORY(folding->error);
}

// Transposes and slices weights as they are stored, so that fp16 or int8 ones do not become float32.
static bool copy_as_stored(const Folding *folding, Node *node) {
    Tensor *input = node->inputs[0], *output = node->outputs[0];
    const Type type = input->type;
    input->type = output->type = input->constant->stored_type;
    const bool done = evaluate_copy(folding, node);
    input->type = output->type = type;
    if (done) output->constant->stored_quant = input->constant->stored_quant;
    return done;
}

static bool is_compact(const Tensor *tensor) {
    const Constant *constant = tensor->constant;
    return !constant_is_plain(tensor) && type_bits(constant->stored_type) >= 8 &&
           constant->stored_quant.channels <= 1;
}

// A slice of adjacent elements, such as the first rows of a table, stays where it lies.
static const char *find_range(const Node *node) {
    const Tensor *input = node->inputs[0];
    if (input->type == TYPE_I4 || !constant_is_plain(input) || !tensor_count(node->outputs[0])) return NULL;
    const Walk walk = walk_copy(&node->copy);
    if (walk.rank > 1 || (walk_length(&walk) > 1 && walk_step(&walk, 1) != 1)) return NULL;
    return (const char *)input->constant->stored + (size_t)node->copy.offset * type_size(input->type);
}

static bool fold(const Folding *folding, Node *node, bool in_plan) {
    const char *range = node->op == OP_COPY ? find_range(node) : NULL;
    if (node->op == OP_VIEW) {
        node->outputs[0]->constant = node->inputs[0]->constant;
    } else if (range) {
        if (!graph_set_constant(folding->graph, node->outputs[0], range))
            return OUT_OF_MEMORY(folding->error);
    } else {
        if (!worth_folding(folding, node, in_plan) || !CPU_REF.supports(NULL, node, NULL)) return true;
        const bool done = node->op != OP_COPY           ? evaluate(folding, node)
                          : is_compact(node->inputs[0]) ? copy_as_stored(folding, node)
                                                        : evaluate_copy(folding, node);
        if (!done) return false;
        for (int i = 0; i < node->output_count; i++) // CpuRef gives int4 as one int8 each
            if (node->outputs[i] && node->outputs[i]->type == TYPE_I4)
                node->outputs[i]->constant->stored_type = TYPE_I8;
    }
    graph_remove_node(folding->graph, node);
    return true;
}

static bool fail_again(Node *node, Error *error) {
    return FAIL(error, "%s", node->failure);
}

// A node that fails here may never run. It is left for any plan that needs it to fail.
bool fold_constants(const Folding *folding) {
    Error *error = folding->error;
    FOR_EACH_NODE (node, folding->graph) {
        if (!reads_only_constants(node)) continue;
        if (apply_shape_rule(node, error)) {
            if (!fold(folding, node, false) && error->cause == CAUSE_MEMORY) return blame(node, error);
            continue;
        }
        node->infer = fail_again;
        node->failure = arena_copy(&folding->graph->arena, error->text, strlen(error->text) + 1);
        if (!node->failure) node->failure = "out of memory";
    }
    return true;
}

bool infer_shapes(const Folding *folding) {
    FOR_EACH_NODE (node, folding->graph)
        if (!apply_shape_rule(node, folding->error) ||
            (reads_only_constants(node) && !fold(folding, node, true)))
            return blame(node, folding->error);
    graph_remove_dead_nodes(folding->graph);
    return true;
}
