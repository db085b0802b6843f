// The memory of slots, and the variables, which are slots that executions share.
#include "base/maths.h"
#include "runtime/execution.h"

#include <stdlib.h>

Budget budget_after(const Program *program, size_t bytes) {
    Budget budget = program->graph->budget;
    budget.used += MIN(bytes, budget.limit - budget.used);
    return budget;
}

// One that has to grow is likely to again, so it takes half as much more if the limit allows.
bool buffer_reserve(Execution *execution, Buffer *buffer, size_t *account, size_t bytes, Error *error) {
    if (buffer->data && buffer->size >= bytes) return true;
    const size_t variables = execution->variables ? execution->variables->bytes : 0;
    Budget budget =
        budget_after(execution->program, execution->held + execution->bytes + variables - buffer->size);
    if (!budget_charge(&budget, bytes)) return budget_explain(&budget, error);
    const size_t size =
        MAX(bytes, MIN(buffer->size + buffer->size / 2, bytes + (budget.limit - budget.used) / 4));
    buffer_free(buffer->data, buffer->size);
    *account -= buffer->size;
    buffer->data = buffer_alloc(size);
    buffer->size = buffer->data ? size : 0;
    *account += buffer->size;
    return buffer->data || OUT_OF_MEMORY(error);
}

void slots_free(Slot *slots, int count) {
    for (Slot *slot = slots; slot < slots + count; slot++) {
        buffer_free(slot->current.data, slot->current.size);
        buffer_free(slot->spare.data, slot->spare.size);
    }
}

Variables *variables_create(int count, Error *error) {
    Variables *variables = calloc(1, sizeof *variables + (size_t)count * sizeof(Slot));
    if (!variables) {
        error_out_of_memory(error);
        return NULL;
    }
    variables->count = count;
    return variables_retain(variables);
}

Variables *variables_retain(Variables *variables) {
    if (variables) variables->users++;
    return variables;
}

void variables_release(Variables *variables) {
    if (!variables || --variables->users) return;
    slots_free(variables->slots, variables->count);
    free(variables);
}

void variables_reset(Variables *variables) {
    for (int i = 0; i < variables->count; i++) variables->slots[i].type = TYPE_NONE;
}
