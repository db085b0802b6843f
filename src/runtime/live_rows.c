// Skips padding. A plan whose graph has gates (see passes/live_rows.h) has others beside it: a probe, which
// computes just the gates, and a short plan for each rounded length that has come up. They share its packed
// weights, and go when it goes. If one cannot be made, the whole plan runs.
#include "base/maths.h"
#include "runtime/execution.h"
#include "runtime/gates.h"
#include "runtime/observe.h"

#include <string.h>

// Fewer rows would wait for their weights all the same, and might want them packed in another way.
enum { LEAST_ROWS = 16, LEAST_STEP = 8, STEPS_PER_DOUBLING = 4 };

struct ShortPlan {
    ShortPlan *next;
    int32_t rows; // 0 for the probe
    Plan *plan;   // NULL if it could not be made
};

// 16, 24, ... 64, 80, 96, 112, 128, 160 and so on: few enough to keep them all, and seldom a fifth too long.
static int64_t round_rows(int32_t rows) {
    int64_t step = LEAST_STEP;
    while (2 * STEPS_PER_DOUBLING * step < rows) step *= 2;
    return round_up(MAX(rows, LEAST_ROWS), step);
}

static Plan *find_plan(Execution *execution, int region, int32_t rows) {
    const Program *program = execution->program;
    const RegionState *state = &execution->regions[region];
    KeptPlan *kept = state->current;
    for (const ShortPlan *known = kept->short_plans; known; known = known->next)
        if (known->rows == rows) return known->plan;
    ShortPlan *added = ARENA_NEW(&kept->plan->arena, ShortPlan, 1);
    if (!added) return NULL;

    // It is charged for the weights that it shares, so the whole plan is not.
    const PlanRequest request = {program,
                                 &program->regions[region],
                                 state->inputs,
                                 execution->threads,
                                 budget_after(program, execution->held - kept->plan->held),
                                 .live = {.only_gates = !rows, .rows = rows},
                                 .is_lean = state->is_lean};
    Error error = {0};
    Plan *plan = plan_create(&request, &error);
    *added = (ShortPlan){kept->short_plans, rows, plan};
    kept->short_plans = added;
    const LogLevel level = program->engine->options.log_level;
    if (!plan) {
        log_message(level, LOG_INFO, "padding is not skipped: %s", error.text);
        return NULL;
    }
    if (rows) log_message(level, LOG_INFO, "planned for %d of %d positions", rows, plan->live.length);
    const size_t size = arena_size(&plan->arena) + arena_size(&plan->graph->arena);
    kept->size += size;
    execution->kept_size += size;
    return plan;
}

static size_t aligned(size_t bytes) {
    return (size_t)round_up((int64_t)bytes, BUFFER_ALIGNMENT);
}

// The probe has its own memory, so that the workspace stays as the last run left it. It holds the probe's
// workspace, its list of ports, and the gates. Returns the gates, or NULL.
static void *const *run_probe(Execution *execution, int region, Plan *probe, Launch launch) {
    const Graph *graph = probe->graph;
    const size_t ports_at = aligned(probe->workspace_size),
                 gates_at =
                     ports_at + aligned((size_t)(graph->input_count + graph->output_count) * sizeof(void *));
    size_t size = gates_at;
    for (int i = 0; i < graph->output_count; i++) size += aligned(tensor_bytes(graph->outputs[i]));
    Error error = {0};
    if (!buffer_reserve(execution, &execution->probe_memory, &execution->bytes, size, &error)) return NULL;

    launch.workspace = execution->probe_memory.data;
    void **ports = (void **)(launch.workspace + ports_at), **gates = ports + graph->input_count;
    memcpy(ports, execution->regions[region].buffers, (size_t)graph->input_count * sizeof *ports);
    char *at = launch.workspace + gates_at;
    for (int i = 0; i < graph->output_count; at += aligned(tensor_bytes(graph->outputs[i++]))) gates[i] = at;
    launch.ports = ports;
    launch.is_repeat = false;
    launch.run.error = &error;
    return plan_run(probe, &launch) ? gates : NULL;
}

static Plan *find_short_plan(Execution *execution, int region, const Launch *launch) {
    Plan *probe = find_plan(execution, region, 0);
    void *const *gates = probe ? run_probe(execution, region, probe, *launch) : NULL;
    if (!gates) return NULL;
    const int64_t rows =
        round_rows(count_live_rows(&probe->live, gates, execution->program->engine->options.fast_math));
    return rows < probe->live.length ? find_plan(execution, region, (int32_t)rows) : NULL;
}

Plan *skip_padding(Execution *execution, int region, const Launch *launch) {
    KeptPlan *kept = execution->regions[region].current;
    Plan *plan = find_short_plan(execution, region, launch);
    if (!plan) plan = kept->plan;
    if (kept->latest->observer && !plan->observer)
        plan->observer = observer_create(plan, execution->program->engine);
    kept->latest = plan;
    return reserve_workspace(execution, plan, launch->run.error) ? plan : NULL;
}

void drop_short_plans(Execution *execution, const KeptPlan *kept) {
    for (const ShortPlan *known = kept->short_plans; known; known = known->next) {
        if (!known->plan) continue;
        if (execution->last_run == known->plan) execution->last_run = NULL;
        observe_end_of_plan(known->plan->observer);
        plan_destroy(known->plan);
    }
}
