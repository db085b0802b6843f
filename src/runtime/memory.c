// Allocates each alias set: in the buffer of a port, or in the workspace on the host or on the device.
#include "base/maths.h"
#include "runtime/layout.h"
#include "runtime/plan.h"

typedef struct {
    PortUse *port;    // if it lies in a port's buffer
    LiveRange *range; // otherwise, once a step has written it
    int last_step;    // that touches the set
} Allocation;

typedef struct {
    Plan *plan;
    Allocation *allocations; // by the id of the root
    LiveRange *ranges[2];    // on the host, and on the device
    int range_count[2];
    LiveRange **scratch; // by step
} Allocator;

static Allocation *allocation_of(const Allocator *allocator, const Tensor *tensor) {
    return &allocator->allocations[allocator->plan->places[tensor->id].root->id];
}

static bool fills_its_root(const Plan *plan, const Tensor *tensor) {
    return tensor_count(tensor) == tensor_count(plan->places[tensor->id].root);
}

static void find_last_steps(Allocator *allocator) {
    const Plan *plan = allocator->plan;
    for (int s = 0; s < plan->step_count; s++)
        for (int i = 0; i < plan->steps[s].tensor_count; i++)
            allocation_of(allocator, plan->steps[s].tensors[i])->last_step = s;
    for (int i = 0; i < plan->graph->output_count; i++)
        allocation_of(allocator, plan->graph->outputs[i])->last_step = plan->step_count;
}

// An output that cannot be bound, such as an input, a constant or a repeat, is copied after the last step.
static void bind_ports(Allocator *allocator) {
    const Plan *plan = allocator->plan;
    const Graph *graph = plan->graph;
    for (int i = 0; i < graph->input_count + graph->output_count; i++) {
        const Tensor *tensor =
            i < graph->input_count ? graph->inputs[i] : graph->outputs[i - graph->input_count];
        Allocation *allocation = allocation_of(allocator, tensor);
        plan->port_uses[i] = (PortUse){plan->step_count, allocation->last_step, -1};
        if (!allocation->port && fills_its_root(plan, tensor)) allocation->port = &plan->port_uses[i];
    }
}

static LiveRange *add_range(Allocator *allocator, bool on_device, size_t bytes, int first, int last) {
    LiveRange *range = &allocator->ranges[on_device][allocator->range_count[on_device]++];
    *range =
        (LiveRange){.size = (size_t)round_up((int64_t)bytes, BUFFER_ALIGNMENT), .first = first, .last = last};
    return range;
}

// What a step computes once must outlast every run.
static void keep_settled_results(Allocator *allocator) {
    const Plan *plan = allocator->plan;
    for (PlannedStep *planned = plan->steps; planned < plan->steps + plan->step_count; planned++) {
        if (!planned->runs_once) continue;
        const Tensor *root = plan->places[step_output(&planned->step)->id].root;
        Allocation *allocation = allocation_of(allocator, root);
        planned->runs_once = !allocation->port && !root->on_device;
        if (!planned->runs_once || allocation->range) continue;
        allocation->last_step = plan->step_count;
        allocation->range = add_range(allocator, false, tensor_bytes(root), 0, plan->step_count);
    }
}

// That of the input which the step offers to overwrite, if nothing else needs it.
static const Allocation *allocation_to_reuse(const Allocator *allocator, int index) {
    const Plan *plan = allocator->plan;
    const PlannedStep *planned = &plan->steps[index];
    const Tensor *input = planned->step.overwrites, *output = step_output(&planned->step);
    if (!input || tensor_bytes(input) != tensor_bytes(output)) return NULL;
    if (!fills_its_root(plan, input) || !fills_its_root(plan, output)) return NULL;
    if (plan->places[input->id].root->on_device != plan->places[output->id].root->on_device) return NULL;
    const Allocation *allocation = allocation_of(allocator, input);
    for (int i = 0; i < planned->input_count; i++)
        if (planned->tensors[i] != input && allocation_of(allocator, planned->tensors[i]) == allocation)
            return NULL;
    return allocation->last_step == index ? allocation : NULL;
}

static void allocate_step(Allocator *allocator, int index, bool in_place) {
    const Plan *plan = allocator->plan;
    const PlannedStep *planned = &plan->steps[index];
    for (int i = planned->input_count; i < planned->tensor_count; i++) {
        const Tensor *output = planned->tensors[i], *root = plan->places[output->id].root;
        Allocation *allocation = allocation_of(allocator, output);
        if (allocation->range || (allocation->port && allocation->port->first_step < index)) continue;
        const Allocation *reused =
            in_place && output == step_output(&planned->step) ? allocation_to_reuse(allocator, index) : NULL;
        if (allocation->port) {
            allocation->port->first_step = index;
            if (reused && reused->port) allocation->port->overwrites = (int)(reused->port - plan->port_uses);
        } else if (reused && reused->range) {
            allocation->range = reused->range;
            allocation->range->last = allocation->last_step;
        } else {
            allocation->range =
                add_range(allocator, root->on_device, tensor_bytes(root), index, allocation->last_step);
        }
    }
    const size_t scratch = planned->step.shared_scratch;
    allocator->scratch[index] =
        scratch ? add_range(allocator, false, scratch + SCRATCH_SLACK, index, index) : NULL;
}

// Thread scratch comes first, and is the same for every step, so that it stays in its thread's cache.
static bool size_workspace(Plan *plan, size_t ranges_size) {
    size_t most = 0;
    for (int i = 0; i < plan->step_count; i++) most = MAX(most, plan->steps[i].step.thread_scratch);
    if (most > PTRDIFF_MAX / 2 / (size_t)plan->threads) return false;
    plan->thread_stride = (size_t)round_up((int64_t)most + SCRATCH_SLACK, (int64_t)2 * BUFFER_ALIGNMENT);
    plan->workspace_size = plan->thread_stride * (size_t)plan->threads + ranges_size;
    return budget_charge(&plan->graph->budget, plan->workspace_size);
}

static void set_offsets(const Allocator *allocator) {
    Plan *plan = allocator->plan;
    const size_t start = plan->thread_stride * (size_t)plan->threads;
    for (int i = 0; i < plan->step_count; i++)
        plan->steps[i].shared_scratch = allocator->scratch[i] ? start + allocator->scratch[i]->offset : 0;
    // One array holds both kinds of binding, one from each end.
    plan->in_workspace = plan->in_ports + plan->graph->tensor_count;
    for (int i = 0; i < plan->graph->tensor_count; i++) {
        Tensor *tensor = plan->graph->tensors[i];
        const Allocation *allocation = allocation_of(allocator, tensor);
        const size_t offset = (size_t)plan->places[i].offset * type_size(tensor->type);
        if (tensor->constant) continue;
        if (tensor_count(tensor) == 0)
            *--plan->in_workspace = (Binding){.tensor = tensor};
        else if (allocation->port)
            plan->in_ports[plan->in_ports_count++] =
                (Binding){tensor, offset, (int)(allocation->port - plan->port_uses)};
        else if (allocation->range && plan->places[i].root->on_device)
            tensor->device_offset = allocation->range->offset + offset;
        else if (allocation->range)
            *--plan->in_workspace =
                (Binding){.tensor = tensor, .offset = start + allocation->range->offset + offset};
    }
    plan->in_workspace_count = (int)(plan->in_ports + plan->graph->tensor_count - plan->in_workspace);
}

static bool allocate_all(Plan *plan, bool in_place, Arena *temporary) {
    const Graph *graph = plan->graph;
    const size_t tensors = (size_t)graph->tensor_count, steps = (size_t)plan->step_count;
    Allocator allocator = {
        .plan = plan,
        .allocations = ARENA_NEW(temporary, Allocation, tensors),
        .ranges = {ARENA_NEW(temporary, LiveRange, tensors + steps), ARENA_NEW(temporary, LiveRange, steps)},
        .scratch = ARENA_NEW(temporary, LiveRange *, steps)};
    plan->in_ports = ARENA_NEW(&plan->arena, Binding, tensors);
    plan->port_uses =
        ARENA_NEW(&plan->arena, PortUse, (size_t)graph->input_count + (size_t)graph->output_count);
    if (!allocator.allocations || !allocator.ranges[0] || !allocator.ranges[1] || !allocator.scratch ||
        !plan->in_ports || !plan->port_uses)
        return false;
    find_last_steps(&allocator);
    bind_ports(&allocator);
    keep_settled_results(&allocator);
    for (int i = 0; i < plan->step_count; i++) allocate_step(&allocator, i, in_place);
    size_t size = 0;
    if (!lay_out(allocator.ranges[0], allocator.range_count[0], temporary, &size) ||
        !lay_out(allocator.ranges[1], allocator.range_count[1], temporary, &plan->device_size) ||
        !size_workspace(plan, size))
        return false;
    set_offsets(&allocator);
    return true;
}

bool plan_memory(Plan *plan, bool optimise, Error *error) {
    Arena temporary = {0};
    const bool done = allocate_all(plan, optimise, &temporary);
    arena_free(&temporary);
    return done || OUT_OF_MEMORY(error);
}
