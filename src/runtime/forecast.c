// Plans a program without running it, and so learns which outputs have a shape that can be told beforehand.
//
// It goes through all the regions in order, whatever the jumps. A slot that is written with two shapes
// varies, and so does whatever is computed from it. A loop may show that only at its end, and then takes
// another round.
#include "runtime/execution.h"

// Returns whether the slot has just been found to vary.
static bool note_write(Forecast *forecast, const Value *value) {
    if (forecast->state == FORECAST_VARIES) return false;
    if (value &&
        (forecast->state == FORECAST_UNWRITTEN || shape_equal(&forecast->value.shape, &value->shape))) {
        *forecast = (Forecast){FORECAST_FIXED, *value};
        return false;
    }
    const bool was_fixed = forecast->state == FORECAST_FIXED;
    forecast->state = FORECAST_VARIES;
    return was_fixed;
}

typedef enum { READY, UNREACHED, UNKNOWN } Readiness;

static Readiness gather_inputs(Execution *execution, int index) {
    const Region *region = &execution->program->regions[index];
    Readiness readiness = READY;
    for (int i = 0; i < region->graph->input_count; i++) {
        Forecast *forecast = &execution->forecasts[region->inputs[i]];
        // Another signature will have set this variable, likely as it is declared here.
        const Value declared = {.shape = region->graph->inputs[i]->shape};
        if (forecast->state == FORECAST_UNWRITTEN && region->inputs[i] < execution->program->first_input)
            note_write(forecast, declared.shape.rank ? &declared : NULL);
        if (forecast->state == FORECAST_UNWRITTEN && region->is_conditional) return UNREACHED;
        const Value *value = execution->regions[index].inputs[i] = &forecast->value;
        if (forecast->state != FORECAST_FIXED ||
            (region_needs_values(region, i) && !value->data && shape_count(&value->shape)))
            readiness = UNKNOWN;
    }
    return readiness;
}

// Only what is written in one place, and so is no holder, can have values that are known.
static bool is_holder(const Program *program, int slot) {
    return slot < program->first_input ||
           (slot >= program->first_holder && slot < program->first_holder + program->graph->holder_count);
}

static bool forecast_region(Execution *execution, int index, bool *is_stale, Error *error) {
    const Program *program = execution->program;
    const Region *region = &program->regions[index];
    const Readiness readiness = region->graph ? gather_inputs(execution, index) : UNREACHED;
    if (readiness == UNREACHED) return true;
    const Plan *plan = readiness == READY ? choose_plan(execution, index, error) : NULL;
    if (readiness == READY && !plan) {
        if (!region->is_conditional) return false;
        if (error->cause != CAUSE_MEMORY) return true; // a run that comes this way writes nothing
    }
    for (int i = 0; i < region->graph->output_count; i++) {
        const int slot = region->outputs[i];
        const Tensor *output = plan ? plan->graph->outputs[i] : NULL;
        Value value = {0};
        if (output)
            value =
                (Value){output->shape, output->constant && !is_holder(program, slot) ? output->data : NULL};
        *is_stale |= note_write(&execution->forecasts[slot], output ? &value : NULL);
    }
    return true;
}

bool execution_plan(Execution *execution, int threads, Error *error) {
    const Program *program = execution->program;
    set_threads(execution, threads);
    for (int i = 0; i < program->slot_count; i++) {
        const Slot *slot = execution_slot(execution, i);
        const bool is_given = i < program->first_output && slot->type != TYPE_NONE;
        execution->forecasts[i] = (Forecast){is_given ? FORECAST_FIXED : FORECAST_UNWRITTEN, slot->value};
        if (i < program->first_input) execution->forecasts[i].value.data = NULL;
    }
    for (bool is_stale = true; is_stale;) {
        is_stale = false;
        for (int i = 0; i < program->region_count; i++)
            if (!forecast_region(execution, i, &is_stale, error)) return false;
    }
    return true;
}

const Value *execution_forecast(const Execution *execution, int output) {
    const Forecast *forecast = &execution->forecasts[execution->program->first_output + output];
    return forecast->state == FORECAST_FIXED ? &forecast->value : NULL;
}
