// A plan: the steps that run a region at given shapes, and where their tensors lie. It owns no working
// memory.
#pragma once

#include "passes/live_rows.h"
#include "runtime/program.h"

#include <stdatomic.h>

typedef struct {
    Step step;
    void *device;
    size_t shared_scratch; // its offset in the workspace
    bool runs_once;        // it reads only constants, and its result stays in the workspace
    // What the step reads from outside itself, and then what it writes for others.
    Tensor **tensors;
    int input_count, tensor_count;
} PlannedStep;

// A tensor lies `offset` elements into its root, which is itself unless it is a view.
typedef struct {
    Tensor *root;
    int64_t offset;
} Place;

// A tensor that lies `offset` bytes into the workspace, or into the buffer of a port. The ports are the
// graph's inputs and then its outputs.
typedef struct {
    Tensor *tensor;
    size_t offset;
    int port;
} Binding;

// When a port's buffer is in use.
typedef struct {
    int first_step, last_step; // the count of steps stands for the copies after the last
    int overwrites;            // of an output: an input that its first step may write over, or -1
} PortUse;

typedef struct Plan {
    Arena arena;
    Graph *graph;
    int threads;
    LiveRows live;      // if it has a `length`, padding may be skipped
    PlannedStep *steps; // in running order
    int step_count;
    Place *places; // by tensor id

    size_t workspace_size;
    size_t thread_stride; // of the thread scratch, which starts the workspace
    char *workspace;      // that the tensors point into at present
    Binding *in_ports, *in_workspace;
    int in_ports_count, in_workspace_count;
    PortUse *port_uses;
    size_t held; // what it has charged to the budget, besides ports and workspace

    const Offload *offload; // if any step is on a device
    void *loaded;           // from its `load`
    size_t device_size;     // of the tensors there

    struct Observer *observer; // or NULL
} Plan;

typedef struct {
    const Program *program;
    const Region *region;
    const Value *const *inputs; // with data wherever the region needs values
    int threads;
    Budget budget;
    LiveRows live; // zero for the whole plan
    bool is_lean;  // see Planner
} PlanRequest;

Plan *plan_create(const PlanRequest *request, Error *error);
void plan_destroy(Plan *plan);

// The stages after folding and the passes, in order.

// Puts tensors on the device where that pays, and adds the transfers. `failed` is NULL, or an earlier try at
// the same plan, whose steps that the device could not build now stay on the host.
bool plan_places(Plan *plan, const Engine *engine, const Plan *failed, Error *error);
// Gives each node a backend and groups the nodes into steps.
bool plan_steps(Plan *plan, const Engine *engine, Planner *planner);
// Sets the places and pitches, and drops the steps that are left with nothing to do.
bool plan_views(Plan *plan, bool optimise, Error *error);
// Makes what transfers it can free, by placing the host's end inside the device's.
bool plan_sharing(Plan *plan, Error *error);
// Lays out the workspace, once the steps are built, and gives each tensor a binding.
bool plan_memory(Plan *plan, bool optimise, Error *error);

// Whether an output may be given the very buffer of an input.
static inline bool plan_may_overwrite(const Plan *plan, int output, int input) {
    const PortUse *written = &plan->port_uses[plan->graph->input_count + output],
                  *read = &plan->port_uses[input];
    return !plan->offload && (read->last_step < written->first_step || written->overwrites == input);
}

// Running: run.c.

typedef struct {
    Run run;
    char *workspace;
    void *const *ports;
    bool is_repeat; // this plan was the last to use the workspace, and finished
    const atomic_bool *cancelled;
} Launch;

bool plan_run(Plan *plan, Launch *launch);
// Fails if the run has been cancelled.
bool check_cancelled(const Launch *launch);

// Before the host touches a step's tensors: waits for the plan's device, and maps those that lie there.
bool hand_to_host(const Plan *plan, const PlannedStep *planned, Error *error);
