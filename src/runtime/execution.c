#include "base/cpus.h"
#include "base/float_mode.h"
#include "base/maths.h"
#include "runtime/observe.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

Execution *execution_create(Program *program, Error *error) {
    Execution *execution = calloc(1, sizeof *execution);
    if (execution)
        execution->program = program;
    else
        error_out_of_memory(error);
    return execution;
}

static void retire(Plan *plan) {
    if (plan) observe_end_of_plan(plan->observer);
    plan_destroy(plan);
}

void execution_destroy(Execution *execution) {
    if (execution) retire(execution->plan);
    free(execution);
}

static bool plan_fits(const Plan *plan, const Shape *shapes, void *const *values) {
    for (int i = 0; i < plan->graph->input_count; i++) {
        const Tensor *input = plan->graph->inputs[i];
        if (!shape_equal(&input->shape, &shapes[i])) return false;
        if (!input->constant || tensor_count(input) == 0) continue;
        if (!values || !values[i] || memcmp(input->constant->stored, values[i], tensor_bytes(input)) != 0)
            return false;
    }
    return true;
}

// More threads than CPUs only get in each other's way, so it takes the option to have them.
static int choose_threads(const Options *options, int asked) {
    if (options->threads > 0) return options->threads;
    const int cpus = allowed_cpus();
    return CLAMP(asked, 1, cpus);
}

// Only the first plan is drawn, or the drawing would grow with every resize.
static bool start_observing(Execution *execution, bool is_first_plan) {
    Plan *plan = execution->plan;
    plan->observer = observer_create(plan, execution->program->engine);
    if (plan->observer && is_first_plan) write_dot(plan->observer);
    return plan->observer != NULL;
}

bool execution_plan(Execution *execution, const Shape *shapes, void *const *values, int threads,
                    Error *error) {
    Plan *old = execution->plan;
    if (old && threads == execution->threads_asked && plan_fits(old, shapes, values)) return true;
    const Program *program = execution->program;
    execution->threads_asked = threads;
    execution->plan =
        plan_create(program, shapes, values, choose_threads(&program->engine->options, threads), error);
    retire(old); // only now, so that the new plan has found the old one's packs
    if (!execution->plan) return false;
    if (options_need_observer(&program->engine->options) && !start_observing(execution, !old)) {
        plan_destroy(execution->plan);
        execution->plan = NULL;
        return OUT_OF_MEMORY(error);
    }
    log_message(program->engine->options.log_level, LOG_INFO,
                "planned %d steps: threads %d, working memory %zu bytes", execution->plan->step_count,
                execution->plan->threads, execution->plan->memory_size);

    // Make the pool now, as a run allocates nothing. Without one, the caller does all the work.
    Loan *loan =
        execution->plan->threads > 1 ? engine_borrow(program->engine, execution->plan->threads) : NULL;
    if (loan) loan->taken = false;
    return true;
}

const Graph *execution_graph(const Execution *execution) {
    return execution->plan ? execution->plan->graph : NULL;
}

const StepReport *execution_steps(Execution *execution, int *count) {
    const Plan *plan = execution->plan;
    if (!plan || (!plan->observer && !start_observing(execution, false))) return NULL;
    *count = plan->step_count;
    return plan->observer->steps;
}

static void bind_buffers(const Plan *plan, void *const *inputs, void *const *outputs) {
    for (const Binding *binding = plan->bindings; binding < plan->bindings + plan->binding_count; binding++)
        binding->tensor->data =
            (char *)(binding->in_output ? outputs : inputs)[binding->buffer] + binding->offset;
}

static bool wait_for_device(const Plan *plan, Error *error) {
    return !plan->loaded || plan->offload->wait(plan->loaded, NULL, error);
}

static bool run_steps(const Plan *plan, Run *run) {
    for (const PlannedStep *planned = plan->steps; planned < plan->steps + plan->step_count; planned++) {
        const Step *step = &planned->step;
        if (plan->loaded && !step->backend->offload && !hand_to_host(plan, planned, run->error)) return false;
        run->shared_scratch = planned->shared_scratch;
        const bool ran = plan->observer ? observe_step(plan->observer, (int)(planned - plan->steps), run)
                                        : step->run(step, run);
        if (!ran) return blame(step->nodes[0], run->error);
    }
    if (plan->observer) observe_end_of_run(plan->observer);
    return true;
}

static void copy_unbound_outputs(const Graph *graph, void *const *outputs) {
    for (int i = 0; i < graph->output_count; i++) {
        const Tensor *output = graph->outputs[i];
        if (output->data != outputs[i] && tensor_count(output))
            memmove(outputs[i], output->data, tensor_bytes(output));
    }
}

bool execution_run(Execution *execution, void *const *inputs, void *const *outputs, Error *error) {
    const Plan *plan = execution->plan;
    if (!plan) return FAIL(error, "there is no plan to run");
    bind_buffers(plan, inputs, outputs);
    Loan *loan = plan->threads > 1 ? engine_borrow(execution->program->engine, plan->threads) : NULL;
    Run run = {.pool = loan ? loan->pool : NULL,
               .thread_scratch = plan->memory,
               .thread_stride = plan->thread_stride,
               .error = error};
    const FloatMode mode = float_mode_enter(true);
    bool done = run_steps(plan, &run);
    done &= wait_for_device(plan, done ? error : NULL); // even after a failure: it may be using the buffers
    float_mode_set(mode);
    if (loan) atomic_store_explicit(&loan->taken, false, memory_order_release);
    if (done) copy_unbound_outputs(plan->graph, outputs);
    return done;
}
