// Finds each root a home: one of the caller's buffers, or a block of the plan's one allocation on
// the host or on the device.
#include "base/maths.h"
#include "runtime/layout.h"
#include "runtime/plan.h"

typedef struct {
    bool bound, in_output; // to one of the caller's buffers
    int buffer;
    Block *block;  // otherwise, once a step has touched it
    int last_step; // that touches its family
} Home;

typedef struct {
    Plan *plan;
    Home *homes;      // by the id of the root
    Block *blocks[2]; // on the host, and on the device
    int block_count[2];
    Block **scratch; // by step
} Housing;

static Home *home_of(const Housing *housing, const Tensor *tensor) {
    return &housing->homes[housing->plan->places[tensor->id].root->id];
}

static bool fills_its_root(const Plan *plan, const Tensor *tensor) {
    return tensor_count(tensor) == tensor_count(plan->places[tensor->id].root);
}

// An output that cannot be bound, such as an input, a constant or a repeat, is copied after the last step.
static void bind_roots(Housing *housing) {
    const Graph *graph = housing->plan->graph;
    for (int i = 0; i < graph->input_count; i++)
        *home_of(housing, graph->inputs[i]) = (Home){.bound = true, .buffer = i};
    for (int i = 0; i < graph->output_count; i++) {
        const Tensor *output = graph->outputs[i];
        Home *home = home_of(housing, output);
        if (!home->bound && fills_its_root(housing->plan, output))
            *home = (Home){.bound = true, .in_output = true, .buffer = i};
    }
}

static void find_last_steps(Housing *housing) {
    const Plan *plan = housing->plan;
    for (int s = 0; s < plan->step_count; s++)
        for (int i = 0; i < plan->steps[s].tensor_count; i++)
            home_of(housing, plan->steps[s].tensors[i])->last_step = s;
    for (int i = 0; i < plan->graph->output_count; i++)
        home_of(housing, plan->graph->outputs[i])->last_step = plan->step_count;
}

static Block *add_block(Housing *housing, bool on_device, size_t bytes, int first, int last) {
    Block *block = &housing->blocks[on_device][housing->block_count[on_device]++];
    *block =
        (Block){.size = (size_t)round_up((int64_t)bytes, BUFFER_ALIGNMENT), .first = first, .last = last};
    return block;
}

// The block of the input that the step offers to overwrite, if nothing else needs it.
static Block *block_to_take_over(const Housing *housing, int index) {
    const Plan *plan = housing->plan;
    const PlannedStep *planned = &plan->steps[index];
    const Tensor *input = planned->step.overwrites, *output = step_output(&planned->step);
    if (!input || tensor_bytes(input) != tensor_bytes(output)) return NULL;
    if (!fills_its_root(plan, input) || !fills_its_root(plan, output)) return NULL;
    if (plan->places[input->id].root->on_device != plan->places[output->id].root->on_device) return NULL;
    const Home *home = home_of(housing, input);
    for (int i = 0; i < planned->input_count; i++)
        if (planned->tensors[i] != input && home_of(housing, planned->tensors[i]) == home) return NULL;
    return home->last_step == index ? home->block : NULL;
}

static void house_step(Housing *housing, int index, bool in_place) {
    const PlannedStep *planned = &housing->plan->steps[index];
    for (int i = planned->input_count; i < planned->tensor_count; i++) {
        const Tensor *output = planned->tensors[i], *root = housing->plan->places[output->id].root;
        Home *home = home_of(housing, output);
        if (home->bound || home->block) continue;
        if (in_place && output == step_output(&planned->step))
            home->block = block_to_take_over(housing, index);
        if (home->block)
            home->block->last = home->last_step;
        else
            home->block = add_block(housing, root->on_device, tensor_bytes(root), index, home->last_step);
    }
    const size_t scratch = planned->step.shared_scratch;
    housing->scratch[index] =
        scratch ? add_block(housing, false, scratch + SCRATCH_SLACK, index, index) : NULL;
}

// Thread scratch comes first, and is the same for every step, so that it stays in its thread's cache.
static bool allocate(Plan *plan, size_t blocks_size) {
    size_t most = 0;
    for (int i = 0; i < plan->step_count; i++) most = MAX(most, plan->steps[i].step.thread_scratch);
    if (most > PTRDIFF_MAX / 2 / (size_t)plan->threads) return false;
    plan->thread_stride = (size_t)round_up((int64_t)most + SCRATCH_SLACK, (int64_t)2 * BUFFER_ALIGNMENT);
    plan->memory_size = plan->thread_stride * (size_t)plan->threads + blocks_size;
    if (!budget_charge(&plan->graph->budget, plan->memory_size)) return false;
    plan->memory = buffer_alloc(plan->memory_size);
    return plan->memory;
}

static void set_addresses(const Housing *housing) {
    Plan *plan = housing->plan;
    char *blocks = plan->memory + plan->thread_stride * (size_t)plan->threads;
    for (int i = 0; i < plan->step_count; i++)
        plan->steps[i].shared_scratch =
            housing->scratch[i] ? blocks + housing->scratch[i]->offset : plan->memory;
    for (int i = 0; i < plan->graph->tensor_count; i++) {
        Tensor *tensor = plan->graph->tensors[i];
        const Home *home = home_of(housing, tensor);
        const size_t offset = (size_t)plan->places[i].offset * type_size(tensor->type);
        if (tensor->constant) continue;
        if (tensor_count(tensor) == 0)
            tensor->data = blocks;
        else if (home->bound)
            plan->bindings[plan->binding_count++] = (Binding){tensor, home->in_output, home->buffer, offset};
        else if (home->block && plan->places[i].root->on_device)
            tensor->device_offset = home->block->offset + offset;
        else if (home->block)
            tensor->data = blocks + home->block->offset + offset;
    }
}

static bool house_all(Plan *plan, bool in_place, Arena *temporary) {
    const size_t tensors = (size_t)plan->graph->tensor_count, steps = (size_t)plan->step_count;
    Housing housing = {
        .plan = plan,
        .homes = ARENA_NEW(temporary, Home, tensors),
        .blocks = {ARENA_NEW(temporary, Block, tensors + steps), ARENA_NEW(temporary, Block, steps)},
        .scratch = ARENA_NEW(temporary, Block *, steps)};
    plan->bindings = ARENA_NEW(&plan->arena, Binding, tensors);
    if (!housing.homes || !housing.blocks[0] || !housing.blocks[1] || !housing.scratch || !plan->bindings)
        return false;
    bind_roots(&housing);
    find_last_steps(&housing);
    for (int i = 0; i < plan->step_count; i++) house_step(&housing, i, in_place);
    size_t size = 0;
    if (!lay_out(housing.blocks[0], housing.block_count[0], temporary, &size) ||
        !lay_out(housing.blocks[1], housing.block_count[1], temporary, &plan->device_size) ||
        !allocate(plan, size))
        return false;
    set_addresses(&housing);
    return true;
}

bool plan_memory(Plan *plan, bool optimise, Error *error) {
    Arena temporary = {0};
    const bool done = house_all(plan, optimise, &temporary);
    arena_free(&temporary);
    return done || OUT_OF_MEMORY(error);
}
