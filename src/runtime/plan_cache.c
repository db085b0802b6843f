// Finds or makes the plan for a region's shapes, and keeps it for when they come again.
#include "base/maths.h"
#include "base/system.h"
#include "runtime/execution.h"
#include "runtime/observe.h"

#include <string.h>

// A region keeps a few plans whatever their size, and more while all of the execution's are small.
enum { FEW_PLANS = 4, KEPT_BYTES = 8 << 20, KEPT_SHARE_OF_LIMIT = 16 };

static bool plan_fits(const Plan *plan, const Value *const *inputs) {
    for (int i = 0; i < plan->graph->input_count; i++) {
        const Tensor *input = plan->graph->inputs[i];
        if (!shape_equal(&input->shape, &inputs[i]->shape)) return false;
        if (input->constant && tensor_count(input) &&
            memcmp(input->constant->stored, inputs[i]->data, tensor_bytes(input)) != 0)
            return false;
    }
    return true;
}

static uint64_t hash_shapes(const Value *const *inputs, int count) {
    uint64_t hash = 0;
    for (int i = 0; i < count; i++)
        for (int d = 0; d < inputs[i]->shape.rank; d++)
            hash = (hash + (uint64_t)inputs[i]->shape.dim[d]) * UINT64_C(0x9e3779b97f4a7c15);
    return hash;
}

static void make_current(Execution *execution, RegionState *state, KeptPlan *kept) {
    execution->held += (kept ? kept->plan->held : 0) - (state->current ? state->current->plan->held : 0);
    state->current = kept;
}

static void drop_plan(Execution *execution, RegionState *state, KeptPlan **link) {
    KeptPlan *kept = *link; // which lies in its plan's arena
    if (execution->last_run == kept->plan) execution->last_run = NULL;
    if (state->current == kept) make_current(execution, state, NULL);
    *link = kept->next;
    state->kept_count--;
    execution->kept_size -= kept->size;
    drop_short_plans(execution, kept);
    observe_end_of_plan(kept->plan->observer);
    plan_destroy(kept->plan);
}

void drop_plans(Execution *execution) {
    for (int i = 0; execution->regions && i < execution->program->region_count; i++)
        while (execution->regions[i].kept)
            drop_plan(execution, &execution->regions[i], &execution->regions[i].kept);
}

// A plan that was passed over without a run was for a placeholder, and one on a device has its own weights
// there. Otherwise any plan goes but the newest: dropping the oldest would miss every time on a long cycle.
static void make_room(Execution *execution, RegionState *state) {
    KeptPlan *newest = state->kept;
    if (newest->next && (!newest->next->has_run || newest->next->plan->offload))
        drop_plan(execution, state, &newest->next);
    const size_t most = MIN(KEPT_BYTES, execution->program->graph->budget.limit / KEPT_SHARE_OF_LIMIT);
    while (newest->next && state->kept_count > FEW_PLANS && execution->kept_size > most) {
        KeptPlan **link = &newest->next;
        for (uint64_t skip =
                 ((newest->hash >> 32) + (uintptr_t)newest / 64) % (uint64_t)(state->kept_count - 1);
             skip && (*link)->next; skip--)
            link = &(*link)->next;
        drop_plan(execution, state, link);
    }
}

// Only a region's first plan is drawn, or the drawing would grow with every resize.
static bool observe_if_asked(const Engine *engine, RegionState *state, Plan *plan) {
    if (!options_need_observer(&engine->options)) return true;
    plan->observer = observer_create(plan, engine);
    if (plan->observer && !state->was_drawn) write_dot(plan->observer);
    state->was_drawn = true;
    return plan->observer;
}

bool reserve_workspace(Execution *execution, const Plan *plan, Error *error) {
    if (plan->workspace_size <= execution->workspace.size) return true;
    execution->last_run = NULL;
    return buffer_reserve(execution, &execution->workspace, &execution->bytes, plan->workspace_size, error);
}

// If the fastest plan does not fit in memory, the region's other plans go, and the leanest is tried.
static Plan *make_fitting_plan(Execution *execution, int index, Error *error) {
    const Program *program = execution->program;
    Region *region = &program->regions[index];
    RegionState *state = &execution->regions[index];
    PlanRequest request = {program,
                           region,
                           state->inputs,
                           execution->threads,
                           budget_after(program, execution->held),
                           .is_lean = state->is_lean};
    for (;; request.is_lean = true) {
        Plan *plan = plan_create(&request, error);
        if (plan && reserve_workspace(execution, plan, error)) {
            if (request.is_lean && !state->is_lean)
                log_message(program->engine->options.log_level, LOG_INFO,
                            "memory is short, so the plan uses leaner algorithms");
            state->is_lean = request.is_lean;
            weight_set_release(atomic_exchange(&region->weights, weight_set_retain(plan->graph->weights)));
            return plan;
        }
        plan_destroy(plan);
        if (error->cause != CAUSE_MEMORY || request.is_lean) return NULL;
        while (state->kept) drop_plan(execution, state, &state->kept);
        weight_set_release(atomic_exchange(&region->weights, NULL));
    }
}

static KeptPlan *add_plan(Execution *execution, int region, uint64_t hash, Error *error) {
    const Program *program = execution->program;
    RegionState *state = &execution->regions[region];
    Plan *plan = make_fitting_plan(execution, region, error);
    if (!plan) return NULL;
    KeptPlan *kept = ARENA_NEW(&plan->arena, KeptPlan, 1);
    if (!kept || !observe_if_asked(program->engine, state, plan)) {
        error_out_of_memory(error);
        budget_explain(&plan->graph->budget, error);
        plan_destroy(plan);
        return NULL;
    }
    log_message(program->engine->options.log_level, LOG_INFO,
                "planned %d steps: threads %d, working memory %zu bytes", plan->step_count, plan->threads,
                plan->workspace_size);
    *kept = (KeptPlan){state->kept, hash, arena_size(&plan->arena) + arena_size(&plan->graph->arena),
                       .plan = plan, .latest = plan};
    state->kept = kept;
    state->kept_count++;
    execution->kept_size += kept->size;
    make_room(execution, state); // only now, so that the new plan has found the old ones' weights
    weight_store_save(program->engine->weights, SAVE_IF_GROWN);
    return kept;
}

static Plan *change_plan(Execution *execution, int region, Error *error) {
    RegionState *state = &execution->regions[region];
    // A resize ends a profile. In a loop, where shapes may change in every trip, the plans' ends do.
    if (state->current && execution->program->region_count == 1)
        observe_end_of_plan(state->current->latest->observer);
    make_current(execution, state, NULL);
    const uint64_t hash = hash_shapes(state->inputs, execution->program->regions[region].graph->input_count);
    KeptPlan *kept = state->kept;
    while (kept && (kept->hash != hash || !plan_fits(kept->plan, state->inputs))) kept = kept->next;
    if (!kept) kept = add_plan(execution, region, hash, error);
    make_current(execution, state, kept);
    return kept ? kept->plan : NULL;
}

Plan *choose_plan(Execution *execution, int region, Error *error) {
    const RegionState *state = &execution->regions[region];
    const bool fits = state->current && plan_fits(state->current->plan, state->inputs);
    Plan *plan = fits ? state->current->plan : change_plan(execution, region, error);
    return plan && reserve_workspace(execution, plan, error) ? plan : NULL;
}

// More threads than CPUs only get in each other's way, and slow CPUs hold up fast ones, so it takes the
// option to have them.
void set_threads(Execution *execution, int asked) {
    if (execution->threads && asked == execution->threads_asked) return;
    Engine *engine = execution->program->engine;
    const int cpus = asked > 1 && !engine->options.threads ? usable_cpus() : 1;
    const int threads = engine->options.threads ? engine->options.threads : CLAMP(asked, 1, cpus);
    if (threads != execution->threads) drop_plans(execution);
    execution->threads_asked = asked;
    execution->threads = threads;
    // Make the team now, so that a run need not. Without one, the caller does all the work.
    Team *team = threads > 1 ? engine_take_team(engine, threads) : NULL;
    if (team) team->taken = false;
}
