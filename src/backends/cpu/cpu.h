// What the parts of CpuAcc share.
#pragma once

#include "backends/backend.h"
#include "backends/cpu/machine.h"

// How CpuAcc runs the steps that start with one kind of node. The members mean what Backend's do.
typedef struct {
    bool (*supports)(const Machine *machine, const Node *node, Error *reason);
    bool (*joins)(const Planner *planner, const Step *step, const Node *next);
    bool (*takes_pitch)(const Step *step, const Tensor *tensor);
    bool (*build)(Planner *planner, Step *step);
} CpuOp;

extern const CpuOp CPU_ELEMENTWISE, CPU_COPY, CPU_CONCAT, CPU_PAD, CPU_POOL, CPU_REDUCE, CPU_ARG, CPU_RESIZE,
    CPU_NORMALISE, CPU_GROUP_NORM, CPU_CONV, CPU_TRANSPOSE_CONV, CPU_MATMUL, CPU_ATTENTION, CPU_ROTARY,
    CPU_LSTM;

static inline const Machine *planner_machine(const Planner *planner) {
    return planner->device;
}

static inline const ProductKernels *product_kernels(const Planner *planner) {
    return &planner_machine(planner)->kernels.products;
}

static inline const Tuning *planner_tuning(const Planner *planner) {
    return &planner_machine(planner)->tuning;
}

// For the shapes that no kernel here suits, which `supports` could not see. Profiles then name CpuRef.
static inline bool hand_to_reference(Planner *planner, Step *step) {
    step->backend = &CPU_REF;
    return CPU_REF.build(planner, step);
}

enum {
    CHAIN_PIECE = 2048, // elements
    CHUNK_ROWS = 24,    // of results in a buffer: few, so that what follows overlaps with the next product
    MAX_SLIDE_TAPS = 256,
};

// A thread's buffers of a fixed size, which are too large for its stack. They start its scratch in every
// step, and keep nothing from one use to the next.
typedef struct {
    _Alignas(BUFFER_ALIGNMENT) float between_links[2][CHAIN_PIECE], spread_operands[2][CHAIN_PIECE];
    int32_t chunk[CHUNK_ROWS * MAX_NR];
    union {
        char gemm[GEMM_SCRATCH_BYTES];
        SlideTap taps[MAX_SLIDE_TAPS];
    };
    double totals[CHUNK_ROWS * MAX_NR];
} Buffers;

static inline Buffers *thread_buffers(const Run *run, int thread) {
    return thread_scratch(run, thread);
}

// What the step has asked for itself.
static inline char *scratch_after(Buffers *buffers) {
    return (char *)(buffers + 1);
}

static inline char *step_scratch(const Run *run, int thread) {
    return scratch_after(thread_buffers(run, thread));
}

// Zeroed memory that lives as long as the plan. NULL, with the planner's error set, if there is none.
static inline void *planner_alloc(Planner *planner, int64_t count, size_t size) {
    void *memory = arena_alloc(planner->arena, (size_t)count, size);
    if (!memory) error_out_of_memory(planner->error);
    return memory;
}

#define PLANNER_NEW(planner, type, count) ((type *)planner_alloc(planner, count, sizeof(type)))

// Whether weights of this size stay in L2 from one band of rows to the next.
static inline bool stays_in_l2(const Machine *machine, int64_t bytes) {
    return (double)bytes <= (double)machine->l2 * machine->tuning.memory.resident_share_of_l2;
}

// The room for a band of rows while larger weights stream past it.
static inline int64_t band_bytes(const Machine *machine) {
    return (int64_t)((double)machine->l2 * machine->tuning.memory.band_share_of_l2);
}

// How many threads are worth waking for work that takes one core about this many cycles.
static inline int threads_for(const Planner *planner, double cycles) {
    const double worth = cycles / planner_tuning(planner)->threads.wake_cycles;
    return worth < planner->threads ? MAX((int)worth, 1) : planner->threads;
}

static inline int64_t pitch_bytes(const Tensor *tensor) {
    return tensor->pitch * (int64_t)type_size(tensor->type);
}
