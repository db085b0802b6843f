// Assigns nodes to backends and groups them into steps.
#include "base/maths.h"
#include "runtime/plan.h"
#include "runtime/work.h"

#include <string.h>

static bool run_view(const Step *step, const Run *run) {
    (void)run;
    memcpy(step_output(step)->data, step->nodes[0]->inputs[0]->data, tensor_bytes(step_output(step)));
    return true;
}

static bool build_view(Planner *planner, Step *step) {
    step->kernel = "copy";
    step->run = run_view;
    return planner_keep(planner, step->nodes[0]->inputs[0]);
}

// Views are the runtime's own. The only one that is left to run is that of a variable.
static const Backend VIEWS = {.name = "Runtime", .build = build_view};

typedef struct {
    Plan *plan;
    Planner *planner;
    // By tensor id:
    int *position; // one more than the index of the step that writes it
    bool *settled; // it follows from constants, but was too much work to fold
} Grouping;

static bool is_settled(const Grouping *grouping, const Node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && !node->inputs[i]->constant && !grouping->settled[node->inputs[i]->id])
            return false;
    return true;
}

// Only products: keeping the result of anything else costs more than it saves.
static bool can_run_once(const Grouping *grouping, const Step *step) {
    return !step->backend->offload && grouping->settled[step_output(step)->id] &&
           multiply_adds(step->nodes[0]) > 0;
}

static bool can_join(const Grouping *grouping, const Step *step, const Backend *backend, const Node *next) {
    if (step->backend != backend || step->node_count == MAX_STEP_NODES) return false;
    if (can_run_once(grouping, step) && !is_settled(grouping, next)) return false;
    // Joining makes the step run later, when a variable might have changed.
    const Node *last = step->nodes[step->node_count - 1];
    return last->output_count == 1 && !node_reads_variable(last) &&
           backend->joins(grouping->planner, step, next);
}

// The step that the node joins, or NULL. Its newest input is the likeliest to be in the cache still.
static Step *find_step_to_join(const Grouping *grouping, const Backend *backend, const Node *node) {
    if (!grouping->planner->options->optimise || !backend->joins) return NULL;
    int tried = INT32_MAX;
    for (int attempt = 0; attempt < MAX_STEP_NODES; attempt++) {
        int newest = 0;
        for (int i = 0; i < node->input_count; i++) {
            const Tensor *input = node->inputs[i];
            if (input && tensor_is_private(input) && grouping->position[input->id] < tried)
                newest = MAX(newest, grouping->position[input->id]);
        }
        if (!newest) break;
        Step *step = &grouping->plan->steps[newest - 1].step;
        if (can_join(grouping, step, backend, node)) return step;
        tried = newest;
    }
    return NULL;
}

// A step that is joined moves to the end, and leaves an empty one behind.
static bool add_node(Grouping *grouping, const Engine *engine, Node *node) {
    PlannedStep *planned = &grouping->plan->steps[grouping->plan->step_count++];
    Step *step = &planned->step;
    step->backend = &VIEWS;
    const bool offloaded = (node->outputs[0] && node->outputs[0]->on_device) ||
                           (node->op == OP_VIEW && node->inputs[0]->on_device);
    if (offloaded || node->op != OP_VIEW) {
        const int choice =
            offloaded ? engine_offloader(engine) : engine_choose_host(engine, node, grouping->planner->error);
        if (choice < 0) return blame(node, grouping->planner->error);
        step->backend = engine->backends[choice];
        grouping->planner->device = planned->device = engine->devices[choice];
    }
    Step *joined = find_step_to_join(grouping, step->backend, node);
    if (joined) {
        *step = *joined;
        joined->node_count = 0;
    }
    step->nodes[step->node_count++] = node;
    for (int i = 0; i < node->output_count; i++) {
        if (!node->outputs[i]) continue;
        grouping->position[node->outputs[i]->id] = grouping->plan->step_count;
        grouping->settled[node->outputs[i]->id] = is_settled(grouping, node);
    }
    planned->runs_once = node->output_count == 1 && can_run_once(grouping, step);
    return true;
}

static bool list_tensors(PlannedStep *planned, Arena *arena) {
    const Step *step = &planned->step;
    const Node *last = step->nodes[step->node_count - 1];
    size_t most = (size_t)last->output_count;
    for (int n = 0; n < step->node_count; n++) most += (size_t)step->nodes[n]->input_count;
    planned->tensors = ARENA_NEW(arena, Tensor *, most);
    if (!planned->tensors) return false;

    for (int n = 0; n < step->node_count; n++)
        for (int i = 0; i < step->nodes[n]->input_count; i++) {
            Tensor *input = step->nodes[n]->inputs[i];
            if (input && (n == 0 || input->writer != step->nodes[n - 1]))
                planned->tensors[planned->tensor_count++] = input;
        }
    planned->input_count = planned->tensor_count;
    for (int i = 0; i < last->output_count; i++)
        if (last->outputs[i]) planned->tensors[planned->tensor_count++] = last->outputs[i];
    return true;
}

static bool writes_anything(const Step *step) {
    if (!step->node_count) return false;
    const Node *last = step->nodes[step->node_count - 1];
    for (int i = 0; i < last->output_count; i++)
        if (last->outputs[i] && tensor_count(last->outputs[i])) return true;
    return false;
}

bool plan_steps(Plan *plan, const Engine *engine, Planner *planner) {
    const Graph *graph = plan->graph;
    Grouping grouping = {plan, planner, ARENA_NEW(&plan->arena, int, (size_t)graph->tensor_count),
                         ARENA_NEW(&plan->arena, bool, (size_t)graph->tensor_count)};
    plan->steps = ARENA_NEW(&plan->arena, PlannedStep, (size_t)graph->node_count);
    if (!plan->steps || !grouping.position || !grouping.settled) return OUT_OF_MEMORY(planner->error);
    for (int i = 0; i < graph->tensor_count; i++)
        graph->tensors[i]->pitch = tensor_columns(graph->tensors[i]);
    FOR_EACH_NODE (node, graph)
        if (!add_node(&grouping, engine, node)) return false;

    int kept = 0;
    for (int i = 0; i < plan->step_count; i++) {
        if (!writes_anything(&plan->steps[i].step)) continue;
        plan->steps[kept] = plan->steps[i];
        if (!list_tensors(&plan->steps[kept++], &plan->arena)) return OUT_OF_MEMORY(planner->error);
    }
    plan->step_count = kept;
    return true;
}
