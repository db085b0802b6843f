// The runtime from the inside: what a plan is, and the stages that make one.
#pragma once

#include "backends/backend.h"
#include "backends/packs.h"
#include "runtime/runtime.h"

struct Engine {
    Options options;
    int backend_count;
    const Backend *backends[MAX_BACKENDS]; // those that opened, in order of preference
    void *devices[MAX_BACKENDS];
    struct Loan *_Atomic loans;
    struct ReportFiles *files;
};

// The position of the first backend that takes the node, or -1.
int engine_choose(const Engine *engine, const Node *node, Error *reason);
// The same among those that work in the host's memory.
int engine_choose_host(const Engine *engine, const Node *node, Error *reason);
// The position of the backend that has a device's memory, or -1.
int engine_offloader(const Engine *engine);

// Runs that follow each other borrow the same pool, so the partitions of a model have no rival workers.
typedef struct Loan {
    struct Loan *next;
    Pool *pool;
    int threads;
    _Atomic bool taken; // clear it to give the pool back
} Loan;

// Allocates only when more runs overlap than ever before. NULL if that fails.
Loan *engine_borrow(Engine *engine, int threads);

struct Program {
    Engine *engine;
    Graph *graph;
    bool *decides_shape; // by tensor id: its values are needed for planning
    PackCache *packs;
};

typedef struct {
    Step step;
    void *device;
    char *shared_scratch;
    // What the step reads from outside itself, and then what it writes for others.
    Tensor **tensors;
    int input_count, tensor_count;
} PlannedStep;

// A tensor lies `offset` elements into its root, which is itself unless it is a view.
typedef struct {
    Tensor *root;
    int64_t offset;
} Place;

// A tensor that lies `offset` bytes into one of the caller's buffers.
typedef struct {
    Tensor *tensor;
    bool in_output;
    int buffer;
    size_t offset;
} Binding;

typedef struct {
    Arena arena;
    Graph *graph;
    int threads;
    PackSet packs;
    PlannedStep *steps; // in running order
    int step_count;
    Place *places; // by tensor id

    char *memory;
    size_t memory_size;
    size_t thread_stride; // of the thread scratch, which starts the memory
    Binding *bindings;
    int binding_count;

    const Offload *offload; // if any step is on a device
    void *loaded;           // from its `load`
    size_t device_size;     // of the tensors there

    struct Observer *observer; // or NULL
} Plan;

struct Execution {
    Program *program;
    Plan *plan; // or NULL
    int threads_asked;
};

Plan *plan_create(const Program *program, const Shape *shapes, void *const *values, int threads,
                  Error *error);
void plan_destroy(Plan *plan);

// The stages, in order.

// Folds the nodes that read only constants. Needs no shapes.
bool fold_constants(const Program *program, Error *error);
// Runs the shape rules of a clone of the program's graph, and folds whatever then reads only constants.
bool infer_shapes(const Program *program, Graph *graph, Error *error);
// Puts tensors on the device where that pays, and adds the transfers. `failed` is NULL, or an earlier try at
// the same plan, whose steps that the device could not build now stay on the host.
bool plan_places(Plan *plan, const Engine *engine, const Plan *failed, Error *error);
// Gives each node a backend and groups the nodes into steps.
bool plan_steps(Plan *plan, const Engine *engine, Planner *planner);
// Sets the places and pitches, and drops the steps that are left with nothing to do.
bool plan_views(Plan *plan, bool optimise, Error *error);
// Makes what transfers it can free, by placing the host's end inside the device's.
bool plan_sharing(Plan *plan, Error *error);
// Allocates the memory, once the steps are built, and sets `data` or a binding for each tensor.
bool plan_memory(Plan *plan, bool optimise, Error *error);

// Before the host touches a step's tensors: waits for the plan's device, and maps those that lie there.
bool hand_to_host(const Plan *plan, const PlannedStep *planned, Error *error);

// By the operator's definition, whatever algorithm the kernel uses.
double multiply_adds(const Node *node);

// Names the node in front of the error, and returns false.
bool blame(const Node *node, Error *error);
