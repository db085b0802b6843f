// Runs a program, region by region.
#include "runtime/execution.h"

#include "base/float_mode.h"
#include "base/invariant.h"
#include "runtime/observe.h"

#include <stdlib.h>
#include <string.h>

static bool set_up_region(Execution *execution, const Region *region, RegionState *state) {
    if (!region->graph) return true;
    const int inputs = region->graph->input_count, ports = inputs + region->graph->output_count;
    state->slots = ARENA_NEW(&execution->arena, Slot *, (size_t)ports);
    state->inputs = ARENA_NEW(&execution->arena, const Value *, (size_t)inputs);
    state->buffers = ARENA_NEW(&execution->arena, void *, (size_t)ports);
    for (int i = 0; state->slots && i < ports; i++)
        state->slots[i] =
            execution_slot(execution, i < inputs ? region->inputs[i] : region->outputs[i - inputs]);
    return state->slots && state->inputs && state->buffers;
}

static bool set_up(Execution *execution) {
    const Program *program = execution->program;
    INVARIANT(program->first_input <= (execution->variables ? execution->variables->count : 0));
    execution->regions = ARENA_NEW(&execution->arena, RegionState, (size_t)program->region_count);
    execution->slots =
        ARENA_NEW(&execution->arena, Slot, (size_t)(program->slot_count - program->first_input));
    execution->forecasts = ARENA_NEW(&execution->arena, Forecast, (size_t)program->slot_count);
    execution->destinations = ARENA_NEW(&execution->arena, void *, (size_t)program->graph->output_count);
    if (!execution->regions || !execution->slots || !execution->forecasts || !execution->destinations)
        return false;
    for (int i = 0; i < program->graph->input_count; i++)
        execution->slots[i] =
            (Slot){.value.shape = program->graph->inputs[i]->shape, .type = program->graph->inputs[i]->type};
    for (int i = 0; i < program->region_count; i++)
        if (!set_up_region(execution, &program->regions[i], &execution->regions[i])) return false;
    return true;
}

Execution *execution_create(Program *program, Variables *variables, Error *error) {
    Execution *execution = calloc(1, sizeof *execution);
    if (execution) {
        execution->program = program;
        execution->variables = variables_retain(variables);
        if (set_up(execution)) return execution;
    }
    execution_destroy(execution);
    error_out_of_memory(error);
    return NULL;
}

void execution_destroy(Execution *execution) {
    if (!execution) return;
    drop_plans(execution);
    if (execution->slots)
        slots_free(execution->slots, execution->program->slot_count - execution->program->first_input);
    buffer_free(execution->workspace.data, execution->workspace.size);
    buffer_free(execution->probe_memory.data, execution->probe_memory.size);
    variables_release(execution->variables);
    arena_free(&execution->arena);
    free(execution);
}

Value *execution_input(Execution *execution, int index) {
    return &execution->slots[index].value;
}

void execution_cancel(Execution *execution) {
    execution->cancelled = true;
}

const StepReport *execution_step(Execution *execution, int index) {
    for (int i = 0; index >= 0 && i < execution->program->region_count; i++) {
        Plan *plan = execution->regions[i].current ? execution->regions[i].current->latest : NULL;
        if (!plan) continue;
        if (!plan->observer) plan->observer = observer_create(plan, execution->program->engine);
        if (!plan->observer) return NULL;
        if (index < plan->step_count) return &plan->observer->steps[index];
        index -= plan->step_count;
    }
    return NULL;
}

// ---- A run

typedef struct {
    Execution *execution;
    Launch launch;
    OutputSink sink;
    void *context;
    bool has_detours; // some outputs are in their slots' own memory, and go to the caller's at the end
} Runner;

static bool refuse_input(const Tensor *input, const Slot *slot, Error *error) {
    if (slot->type == TYPE_NONE) return FAIL(error, "a variable is read before anything has assigned it");
    return FAIL(error, "a variable of %s is read as %s", type_name(slot->type), type_name(input->type));
}

// Whether writing the output at this address would spoil an input of the program that is still to be read.
static bool spoils_input(const Execution *execution, int index, const Plan *plan, int output,
                         const void *address) {
    const Program *program = execution->program;
    const Region *region = &program->regions[index];
    for (int i = 0; i < program->graph->input_count; i++) {
        if (execution->slots[i].value.data != address || program->last_readers[i] < index) continue;
        if (program->last_readers[i] > index) return true;
        for (int port = 0; port < region->graph->input_count; port++)
            if (region->inputs[port] == program->first_input + i && !plan_may_overwrite(plan, output, port))
                return true;
    }
    return false;
}

// Where the region is to write an output, or NULL.
static void *find_buffer(Runner *runner, int index, const Plan *plan, int output) {
    Execution *execution = runner->execution;
    const Program *program = execution->program;
    const Region *region = &program->regions[index];
    const Tensor *planned = plan->graph->outputs[output];
    const int number = region->outputs[output], replaced = region->replaces[output];
    Slot *slot = execution->regions[index].slots[plan->graph->input_count + output];
    Error *error = runner->launch.run.error;
    Buffer *buffer = &slot->current;
    if (slot_is_output(program, number)) {
        void *address = runner->sink(runner->context, number - program->first_output, planned, error);
        if (!address || !spoils_input(execution, index, plan, output, address)) return address;
        runner->has_detours = true;
        execution->destinations[number - program->first_output] = address;
    } else if (replaced >= 0 && plan_may_overwrite(plan, output, replaced) &&
               slot->current.size >= tensor_bytes(planned)) {
        return slot->current.data;
    } else if (replaced >= 0 ||
               number < program->first_input) { // a run that fails leaves a variable as it was
        buffer = &slot->spare;
    }
    size_t *account = number < program->first_input ? &execution->variables->bytes : &execution->bytes;
    return buffer_reserve(execution, buffer, account, tensor_bytes(planned), error) ? buffer->data : NULL;
}

static void keep_output(Slot *slot, const Tensor *planned, void *data) {
    slot->value = (Value){planned->shape, data};
    slot->type = planned->type;
    if (data != slot->spare.data) return;
    const Buffer old = slot->current;
    slot->current = slot->spare;
    slot->spare = old;
}

static bool run_region(Runner *runner, int index) {
    Execution *execution = runner->execution;
    const Graph *graph = execution->program->regions[index].graph;
    const RegionState *state = &execution->regions[index];
    Launch *launch = &runner->launch;
    for (int i = 0; i < graph->input_count; i++) {
        const Slot *slot = state->slots[i];
        if (slot->type != graph->inputs[i]->type)
            return refuse_input(graph->inputs[i], slot, launch->run.error);
        state->inputs[i] = &slot->value;
        state->buffers[i] = slot->value.data;
    }
    Plan *plan = choose_plan(execution, index, launch->run.error);
    if (plan && plan->live.length) plan = skip_padding(execution, index, launch);
    if (!plan) return false;
    void **outputs = state->buffers + graph->input_count;
    for (int i = 0; i < graph->output_count; i++)
        if (!(outputs[i] = find_buffer(runner, index, plan, i))) return false;

    state->current->has_run = true;
    launch->workspace = execution->workspace.data;
    launch->ports = state->buffers;
    launch->is_repeat = execution->last_run == plan;
    execution->last_run = plan_run(plan, launch) ? plan : NULL;
    for (int i = 0; execution->last_run && i < graph->output_count; i++)
        keep_output(state->slots[graph->input_count + i], plan->graph->outputs[i], outputs[i]);
    return execution->last_run;
}

// Moves on to the region that comes after this one.
static bool follow_jump(const Runner *runner, const Region *region, int *index) {
    bool jumps = region->jump == JUMP_ALWAYS;
    if (region->jump > JUMP_ALWAYS) {
        const Slot *slot = execution_slot(runner->execution, region->tested);
        if (!check_cancelled(&runner->launch)) return false;
        if (region->jump != JUMP_IF_SET && shape_count(&slot->value.shape) != 1) {
            error_set(runner->launch.run.error, "its condition has shape %s, and so is not one value",
                      shape_text(&slot->value.shape).text);
            return blame(region->marker, runner->launch.run.error);
        }
        jumps = region->jump == JUMP_IF_SET
                    ? slot->type != TYPE_NONE
                    : (*(const uint8_t *)slot->value.data != 0) == (region->jump == JUMP_IF_TRUE);
    }
    *index = jumps ? region->target : *index + 1;
    return true;
}

static void end_detours(Execution *execution, bool delivers) {
    const Program *program = execution->program;
    for (int i = 0; i < program->graph->output_count; i++) {
        const Slot *slot = execution_slot(execution, program->first_output + i);
        if (execution->destinations[i] && delivers)
            memcpy(execution->destinations[i], slot->value.data,
                   (size_t)shape_count(&slot->value.shape) * type_size(slot->type));
        execution->destinations[i] = NULL;
    }
}

bool execution_run(Execution *execution, int threads, OutputSink sink, void *context, Error *error) {
    const Program *program = execution->program;
    atomic_store_explicit(&execution->cancelled, false, memory_order_relaxed);
    set_threads(execution, threads);
    Team *team = execution->threads > 1 ? engine_take_team(program->engine, execution->threads) : NULL;
    Runner runner = {
        execution,
        {.run = {.pool = team ? team->pool : NULL, .error = error}, .cancelled = &execution->cancelled},
        sink,
        .context = context};
    const FloatMode mode = float_mode_enter(true);
    bool done = true;
    for (int index = 0; done && index < program->region_count;) {
        const Region *region = &program->regions[index];
        done = (!region->graph || run_region(&runner, index)) && follow_jump(&runner, region, &index);
    }
    float_mode_set(mode);
    if (team) atomic_store_explicit(&team->taken, false, memory_order_release);
    if (runner.has_detours) end_detours(execution, done);
    if (!execution->has_run) weight_store_save(program->engine->weights, SAVE_IF_CHANGED);
    execution->has_run = true;
    return done;
}
