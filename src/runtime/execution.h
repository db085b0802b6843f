// An execution from the inside.
#pragma once

#include "runtime/plan.h"

// Memory that only grows.
typedef struct {
    char *data;
    size_t size;
} Buffer;

typedef struct {
    Value value; // in `current`, or in a buffer of the caller's
    Type type;   // TYPE_NONE while it has no value
    Buffer current;
    Buffer spare; // for a new value, while the old one is still being read
} Slot;

struct Variables {
    atomic_int users;
    int count;
    size_t bytes; // of their buffers
    Slot slots[];
};

typedef struct ShortPlan ShortPlan;

typedef struct KeptPlan {
    struct KeptPlan *next;
    uint64_t hash; // of its inputs' shapes
    size_t size;
    bool has_run;
    Plan *plan;
    ShortPlan *short_plans; // that stand in for it when there is padding
    Plan *latest;           // of it and them, the last to be chosen
} KeptPlan;

// What an execution has for each region.
typedef struct {
    KeptPlan *kept, *current; // the latter is among the former, or NULL
    int kept_count;
    bool was_drawn;
    bool is_lean;         // its plans are, since one did not fit
    Slot **slots;         // by port
    const Value **inputs; // to choose a plan by
    void **buffers;       // by port, for the next run
} RegionState;

// What planning can tell of a slot's value.
typedef struct {
    enum { FORECAST_UNWRITTEN, FORECAST_FIXED, FORECAST_VARIES } state;
    Value value;
} Forecast;

struct Execution {
    Program *program;
    Variables *variables;
    Arena arena;
    RegionState *regions;
    Slot *slots;         // those after the variables
    Forecast *forecasts; // by slot
    void **destinations; // by output: the caller's buffer, if that is an input's too and must wait
    int threads_asked, threads;
    atomic_bool cancelled;
    bool has_run;

    Buffer workspace;     // for all its plans, which never run at once
    Buffer probe_memory;  // see live_rows.c
    const Plan *last_run; // if the workspace is as that left it
    size_t bytes;         // of the workspace and the slots' buffers
    size_t held;          // by the current plans
    size_t kept_size;     // of all plans
};

static inline Slot *execution_slot(const Execution *execution, int slot) {
    const int variables = execution->program->first_input;
    return slot < variables ? &execution->variables->slots[slot] : &execution->slots[slot - variables];
}

// ---- slots.c

// Makes the buffer at least this large, losing what it holds if that takes another. `account` counts its
// size.
bool buffer_reserve(Execution *execution, Buffer *buffer, size_t *account, size_t bytes, Error *error);
void slots_free(Slot *slots, int count);
// The program's budget, with this much more charged.
Budget budget_after(const Program *program, size_t bytes);

// ---- plan_cache.c

// Heeds a change in the number of threads that the caller asks for.
void set_threads(Execution *execution, int asked);
// The region's plan for `inputs`, which becomes its current one and has room in the workspace.
Plan *choose_plan(Execution *execution, int region, Error *error);
bool reserve_workspace(Execution *execution, const Plan *plan, Error *error);
void drop_plans(Execution *execution);

// ---- live_rows.c

// The region's current plan, or one that computes the same from the `buffers` of this run with less padding.
// NULL if the workspace cannot be had.
Plan *skip_padding(Execution *execution, int region, const Launch *launch);
void drop_short_plans(Execution *execution, const KeptPlan *kept);
