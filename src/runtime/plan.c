// Planning, from shapes to built steps.
#include "runtime/plan.h"

#include "base/float_mode.h"
#include "passes/passes.h"
#include "runtime/fold.h"
#include "runtime/work.h"

#include <stdlib.h>

static bool set_inputs(const PlanRequest *request, Graph *graph, Error *error) {
    for (int i = 0; i < graph->input_count; i++) {
        Tensor *input = graph->inputs[i];
        const Value *given = request->inputs[i];
        if (!shape_is_valid(&given->shape))
            return FAIL(error, "input %d has the shape %s, which is negative or too large",
                        request->region->inputs[i] - request->program->first_input,
                        shape_text(&given->shape).text);
        input->shape = given->shape;
        if (!region_needs_values(request->region, i)) continue;
        const void *copy = arena_copy(&graph->arena, given->data, tensor_bytes(input));
        if (!copy || !graph_set_constant(graph, input, copy)) return OUT_OF_MEMORY(error);
    }
    return true;
}

// Points the constants that need no conversion at their values, and returns the size of all that are read.
static size_t expose_constants(Graph *graph) {
    size_t total = 0;
    for (int i = 0; i < graph->tensor_count; i++) {
        Tensor *tensor = graph->tensors[i];
        tensor->data = tensor->constant && constant_is_plain(tensor) ? (void *)constant_data(tensor) : NULL;
        if (tensor->constant && tensor->readers) total += tensor_bytes(tensor);
    }
    return total;
}

static RunTotals run_totals(const Graph *graph) {
    RunTotals totals = {0};
    FOR_EACH_NODE (node, graph) {
        totals.multiply_adds += multiply_adds(node);
        const bool is_product = node->op == OP_CONV || node->op == OP_TRANSPOSE_CONV ||
                                node->op == OP_FULLY_CONNECTED || node->op == OP_MATMUL;
        if (!is_product || !node->inputs[1]->constant) continue;
        totals.weight_count += tensor_count(node->inputs[1]);
        totals.weight_bytes += tensor_bytes(node->inputs[1]);
    }
    return totals;
}

static bool build_steps(Plan *plan, Planner *planner) {
    const Graph *graph = plan->graph;
    weight_set_expect(graph->weights, expose_constants(plan->graph));
    planner->totals = run_totals(graph);
    for (int i = 0; i < plan->step_count; i++) {
        Step *step = &plan->steps[i].step;
        planner->device = plan->steps[i].device;
        if (step->backend->offload) continue;
        if (!step->backend->build(planner, step)) return blame(step->nodes[0], planner->error);
    }
    for (int i = 0; i < graph->output_count; i++)
        if (!planner_keep(planner, graph->outputs[i])) return false;
    return true;
}

// They are not the plan's memory, but it is the model that decides their size.
static size_t port_bytes(const Graph *graph) {
    size_t bytes = 0;
    for (int i = 0; i < graph->input_count; i++)
        if (!graph->inputs[i]->is_variable) bytes += tensor_bytes(graph->inputs[i]);
    for (int i = 0; i < graph->output_count; i++) bytes += tensor_bytes(graph->outputs[i]);
    return bytes;
}

static bool load_device(Plan *plan, Planner *planner) {
    Step **steps = ARENA_NEW(&plan->arena, Step *, (size_t)plan->step_count);
    if (!steps) return OUT_OF_MEMORY(planner->error);
    int count = 0;
    for (PlannedStep *planned = plan->steps; planned < plan->steps + plan->step_count; planned++) {
        if (!planned->step.backend->offload) continue;
        plan->offload = planned->step.backend->offload;
        planner->device = planned->device;
        steps[count++] = &planned->step;
    }
    if (!count) return true;
    plan->loaded = plan->offload->load(planner, steps, count, plan->device_size);
    if (!plan->loaded) error_prefix(planner->error, "%s", steps[0]->backend->name);
    return plan->loaded;
}

static int rank_on_host(const void *engine, const Node *node) {
    return node->op == OP_VIEW ? 0 : engine_choose_host(engine, node, NULL);
}

static int rank_node(const void *engine, const Node *node) {
    return node->op == OP_VIEW ? 0 : engine_choose(engine, node, NULL);
}

static bool make_plan(Plan *plan, const PlanRequest *request, bool offloads, const Plan *failed,
                      Error *error) {
    Engine *engine = request->program->engine;
    const bool optimise = engine->options.optimise;
    Planner planner = {.arena = &plan->arena,
                       .threads = plan->threads,
                       .options = &engine->options,
                       .is_lean = request->is_lean,
                       .error = error};
    plan->graph = graph_clone(request->region->graph, request->budget, error);
    if (!plan->graph) return false;
    plan->arena.budget = &plan->graph->budget;
    planner.weights = plan->graph->weights = weight_set_create(engine->weights);
    if (!planner.weights) return OUT_OF_MEMORY(error);
    const Folding folding = {plan->graph, &engine->options, request->region->decides_shape,
                             plan->graph->tensor_count, error};
    if (!set_inputs(request, plan->graph, error) || !infer_shapes(&folding)) return false;
    if (!budget_charge(&plan->graph->budget, port_bytes(plan->graph))) return false;
    plan->live = request->live;
    LiveRows *live = engine_offloader(engine) < 0 ? &plan->live : NULL;
    // Passes may rearrange weights with nodes of their own, which the second folding runs once and for all.
    if (optimise && !(passes_run(plan->graph, offloads ? rank_node : rank_on_host, engine, live, error) &&
                      infer_shapes(&folding)))
        return false;
    if (!mark_fragile_convolutions(plan->graph, error)) return false;
    if (offloads && !plan_places(plan, engine, failed, error)) return false;
    return plan_steps(plan, engine, &planner) && plan_views(plan, optimise, error) &&
           (!offloads || plan_sharing(plan, error)) && build_steps(plan, &planner) &&
           plan_memory(plan, optimise, error) && (!offloads || load_device(plan, &planner));
}

// Sets `*plan` even if it fails, unless there is no memory for that. `failed` is as for plan_places.
static bool try_plan(Plan **plan, const PlanRequest *request, bool offloads, const Plan *failed,
                     Error *error) {
    *plan = calloc(1, sizeof **plan);
    if (!*plan) return OUT_OF_MEMORY(error);
    (*plan)->threads = request->threads;
    const FloatMode mode = float_mode_enter(false);
    const bool made = make_plan(*plan, request, offloads, failed, error);
    float_mode_set(mode);
    Graph *graph = (*plan)->graph;
    if (!made) return graph && budget_explain(&graph->budget, error);
    weight_set_finish(graph->weights);
    (*plan)->held = graph->budget.used - request->budget.used - port_bytes(graph) - (*plan)->workspace_size;
    return true;
}

// The other backends get the steps that the device could not build, and if that is not enough, all of them.
static Plan *fall_back(const PlanRequest *request, const Plan *failed, const char *reason) {
    for (int offloads = 1; offloads >= 0; offloads--) {
        Plan *plan = NULL;
        if (try_plan(&plan, request, offloads, failed, NULL)) {
            log_message(request->program->engine->options.log_level, LOG_WARNING, "using the CPU %s %s",
                        plan->loaded ? "for the steps that failed on" : "instead of", reason);
            return plan;
        }
        plan_destroy(plan);
    }
    return NULL;
}

Plan *plan_create(const PlanRequest *request, Error *error) {
    Plan *first = NULL;
    if (try_plan(&first, request, engine_offloader(request->program->engine) >= 0, NULL, error)) return first;
    Plan *plan = first && first->offload ? fall_back(request, first, error->text) : NULL;
    plan_destroy(first);
    return plan;
}

void plan_destroy(Plan *plan) {
    if (!plan) return;
    if (plan->offload && plan->loaded) plan->offload->unload(plan->loaded);
    arena_free(&plan->arena); // before the graph, which has its budget
    graph_destroy(plan->graph);
    free(plan);
}
