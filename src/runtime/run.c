// Runs a plan's steps.
#include "runtime/observe.h"

#include <string.h>

static void bind_tensors(Plan *plan, const Launch *launch) {
    for (const Binding *at = plan->in_ports; at < plan->in_ports + plan->in_ports_count; at++)
        at->tensor->data = (char *)launch->ports[at->port] + at->offset;
    if (plan->workspace == launch->workspace) return;
    plan->workspace = launch->workspace;
    for (const Binding *at = plan->in_workspace; at < plan->in_workspace + plan->in_workspace_count; at++)
        at->tensor->data = plan->workspace + at->offset;
}

bool check_cancelled(const Launch *launch) {
    if (!atomic_load_explicit(launch->cancelled, memory_order_relaxed)) return true;
    error_set(launch->run.error, "the run was cancelled");
    return error_set_cause(launch->run.error, CAUSE_CANCELLED);
}

static bool run_steps(const Plan *plan, Launch *launch) {
    Run *run = &launch->run;
    run->thread_scratch = plan->workspace;
    run->thread_stride = plan->thread_stride;
    for (const PlannedStep *planned = plan->steps; planned < plan->steps + plan->step_count; planned++) {
        const Step *step = &planned->step;
        if (planned->runs_once && launch->is_repeat && !plan->observer) continue;
        if (!check_cancelled(launch)) return false;
        if (plan->loaded && !step->backend->offload && !hand_to_host(plan, planned, run->error)) return false;
        run->shared_scratch = plan->workspace + planned->shared_scratch;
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

bool plan_run(Plan *plan, Launch *launch) {
    bind_tensors(plan, launch);
    bool done = run_steps(plan, launch);
    // Even after a failure, as the device may be using the buffers.
    if (plan->loaded) done &= plan->offload->wait(plan->loaded, NULL, done ? launch->run.error : NULL);
    if (done) copy_unbound_outputs(plan->graph, launch->ports + plan->graph->input_count);
    return done;
}
