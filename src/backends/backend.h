// What a backend provides. Backends know the graph and nothing of TFLite.
//
// Planning goes: each node goes to the first backend that `supports` it; nodes are grouped into steps by
// `joins`; slices and concatenations become views where every step concerned `takes_pitch`; each step is
// built; and then memory is laid out. A tensor both written and read inside one step gets no memory.
#pragma once

#include "base/options.h"
#include "base/pool.h"
#include "graph/constant.h"
#include "graph/graph.h"

enum { MAX_STEP_NODES = 16, SCRATCH_SLACK = 256 };

typedef struct Step Step;
typedef struct Backend Backend;

// What a running step may use. Scratch is aligned, holds anything, and has SCRATCH_SLACK bytes to spare.
typedef struct {
    Pool *pool;
    char *shared_scratch;
    char *thread_scratch;
    size_t thread_stride;
    Error *error;
} Run;

static inline void *thread_scratch(const Run *run, int thread) {
    return run->thread_scratch + (size_t)thread * run->thread_stride;
}

// A chain of nodes that runs as one. Each node after the first is the only reader of the one before.
struct Step {
    const Backend *backend;
    Node *nodes[MAX_STEP_NODES];
    int node_count;

    // Set by `build`. A step whose outputs are all empty is neither built nor run.
    const char *kernel; // its name in profiles
    bool (*run)(const Step *step, const Run *run);
    void *state;
    size_t shared_scratch, thread_scratch; // bytes
    const Tensor *overwrites; // an input, of the output's size and pitch, whose memory the output may take

    bool is_free; // set by the runtime: this is a transfer whose two ends are the same memory
};

// What a whole run adds up to. A step that has the caches to itself is planned unlike one among many.
typedef struct {
    int64_t weight_count; // of the products
    size_t weight_bytes;
    double multiply_adds;
} RunTotals;

typedef struct {
    void *device; // from the backend's `open`
    Arena *arena; // lives as long as the plan
    int threads;
    const Options *options;
    struct WeightSet *weights; // NULL while folding
    bool is_lean;              // memory is short: take the algorithm that needs least
    RunTotals totals;          // known once steps are being built
    Error *error;
} Planner;

// What a backend adds if its tensors lie in a device's memory. Its steps only start their work. The runtime
// gives it the views that it could not make free, among them the transfers to and from the host.
typedef struct {
    // In place of `build`, once memory is laid out: builds all its steps over `bytes` of the device's memory.
    // Returns what the next three take, or NULL. In that case each step that it could not build has no `run`.
    void *(*load)(Planner *planner, Step *const *steps, int count, size_t bytes);
    // Until all that was started is done. If the device timed that work, sets `nanoseconds`, unless NULL.
    bool (*wait)(void *loaded, int64_t *nanoseconds, Error *error);
    // Waits likewise, and lends the host a part of the memory until the next call or step. NULL on failure.
    void *(*map)(void *loaded, size_t offset, size_t bytes, bool writes, Error *error);
    void (*unload)(void *loaded);
    // Whether `map` costs less than a copy.
    bool (*shares_memory)(const void *device);
} Offload;

struct Backend {
    const char *name;
    // Both optional. A device serves several plans at once. Fails on a bad option. If this machine
    // has no such device, succeeds with `*device` NULL and the reason in `error`.
    bool (*open)(const Options *options, void **device, Error *error);
    void (*close)(void *device);
    // Optional. Names the kernels that it packs weights for.
    const char *(*kernel_set)(const void *device);
    // Asked before shapes are known: a yes holds for every shape. A constant input may be relied on.
    bool (*supports)(const void *device, const Node *node, Error *reason);
    // Optional. Whether `next`, also this backend's, should run as part of `step`.
    bool (*joins)(const Planner *planner, const Step *step, const Node *next);
    // Optional. Whether an input or output of the step may have gaps between its rows.
    bool (*takes_pitch)(const Step *step, const Tensor *tensor);
    // Shapes and pitches are final; `data` is not. A constant input has `data` at run time only if it is
    // stored in its own type or the backend has asked for planner_keep.
    bool (*build)(Planner *planner, Step *step);
    const Offload *offload; // or NULL
};

extern const Backend CPU_REF, CPU_ACC, GPU_ACC;

// Writes the name of one of the devices that GpuAcc can open. False past the last.
bool gpu_name(int index, char *name, size_t size);

// Sets the tensor's `data` if it is a constant. Accepts NULL.
bool planner_keep(Planner *planner, Tensor *tensor);

// How a backend lays out some weights.
typedef struct {
    // Differs whenever the bytes could, given the same weights, in any process and any version.
    uint64_t layout;
    size_t bytes;
    int parts;
    bool reads_in_order; // each part reads its own share of the weights
    // `packed` is the start of the whole: zeroed, aligned, and with SCRATCH_SLACK bytes to spare.
    void (*fill)(const void *context, int part, void *packed);
    const void *context;
} Packing;

// The packed weights, which are made only if the weight store lacks them. NULL, with the planner's error set,
// if out of memory.
const void *planner_pack(Planner *planner, const Tensor *weights, const Packing *packing);

static inline bool node_is_transfer(const Node *node) {
    return node->op == OP_VIEW && node->inputs[0]->on_device != node->outputs[0]->on_device;
}

static inline Tensor *step_output(const Step *step) {
    return step->nodes[step->node_count - 1]->outputs[0];
}
