// Planning, from shapes to built steps.
#include "runtime/plan.h"

#include "base/float_mode.h"
#include "base/maths.h"

#include <stdlib.h>

bool blame(const Node *node, Error *error) {
    error_prefix(error, "%s (node %d)", node->name, node->source);
    return false;
}

bool check_size(const Shape *shape, Error *error) {
    if (shape->rank < 0 || shape->rank > MAX_RANK)
        return FAIL(error, "rank %d is not supported", shape->rank);
    int64_t count = 1;
    for (int d = 0; d < shape->rank; d++) {
        if (shape->dim[d] < 0) return FAIL(error, "the shape %s is negative", shape_text(shape).text);
        if (__builtin_mul_overflow(count, MAX(shape->dim[d], 1), &count) || count > PTRDIFF_MAX / 64)
            return FAIL(error, "the shape %s is too large", shape_text(shape).text);
    }
    return true;
}

static bool set_inputs(const Program *program, Graph *graph, const Shape *shapes, void *const *values,
                       Error *error) {
    for (int i = 0; i < graph->input_count; i++) {
        Tensor *input = graph->inputs[i];
        if (!check_size(&shapes[i], error)) {
            error_prefix(error, "input %d", i);
            return false;
        }
        input->shape = shapes[i];
        if (!program_needs_values(program, i)) continue;

        const void *given = values ? values[i] : NULL;
        if (!given && tensor_count(input))
            return FAIL(error, "input %d decides a shape, but has no values", i);
        const void *copy = arena_copy(&graph->arena, given, tensor_bytes(input));
        if (!copy || !graph_set_constant(graph, input, copy)) return OUT_OF_MEMORY(error);
        input->constant->per_plan = true;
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

static bool build_steps(Plan *plan, Planner *planner) {
    const Graph *graph = plan->graph;
    plan->packs.expected = expose_constants(plan->graph);
    for (int i = 0; i < plan->step_count; i++) {
        Step *step = &plan->steps[i].step;
        planner->device = plan->steps[i].device;
        if (!step->backend->build(planner, step)) return blame(step->nodes[0], planner->error);
    }
    pack_set_finish(&plan->packs);
    for (int i = 0; i < graph->output_count; i++)
        if (!planner_keep(planner, graph->outputs[i])) return false;
    return true;
}

static bool make_plan(Plan *plan, const Program *program, const Shape *shapes, void *const *values,
                      Error *error) {
    Engine *engine = program->engine;
    const bool optimise = engine->options.optimise;
    Planner planner = {.arena = &plan->arena,
                       .threads = plan->threads,
                       .options = &engine->options,
                       .packs = &plan->packs,
                       .error = error};
    plan->graph = graph_clone(program->graph);
    if (!plan->graph) return OUT_OF_MEMORY(error);
    if (!set_inputs(program, plan->graph, shapes, values, error)) return false;
    if (!infer_shapes(program, plan->graph, error)) return false;
    return plan_steps(plan, engine, &planner) && plan_views(plan, optimise, error) &&
           build_steps(plan, &planner) && plan_memory(plan, optimise, error);
}

Plan *plan_create(const Program *program, const Shape *shapes, void *const *values, int threads,
                  Error *error) {
    Plan *plan = calloc(1, sizeof *plan);
    if (!plan) {
        error_set(error, "out of memory");
        return NULL;
    }
    plan->threads = threads;
    plan->packs.cache = program->packs;
    const FloatMode mode = float_mode_enter(false);
    const bool made = make_plan(plan, program, shapes, values, error);
    float_mode_set(mode);
    if (made) return plan;
    plan_destroy(plan);
    return NULL;
}

void plan_destroy(Plan *plan) {
    if (!plan) return;
    pack_set_release(&plan->packs); // first, since packs are known by the addresses of the graph's constants
    buffer_free(plan->memory, plan->memory_size);
    graph_destroy(plan->graph);
    arena_free(&plan->arena);
    free(plan);
}
