// What the parts of CpuAcc share.
#pragma once

#include "backends/backend.h"
#include "backends/cpu/machine.h"

// How CpuAcc runs the steps that start with one kind of node. The members mean what Backend's do.
typedef struct {
    bool (*supports)(const Node *node, Error *reason);
    bool (*joins)(const Planner *planner, const Step *step, const Node *next);
    bool (*takes_pitch)(const Step *step, const Tensor *tensor);
    bool (*build)(Planner *planner, Step *step);
} CpuOp;

extern const CpuOp CPU_ELEMENTWISE, CPU_COPY, CPU_CONCAT, CPU_PAD, CPU_POOL, CPU_REDUCE, CPU_ARG, CPU_RESIZE,
    CPU_NORMALISE, CPU_CONV, CPU_TRANSPOSE_CONV, CPU_MATMUL, CPU_ATTENTION, CPU_LSTM;

static inline const Machine *planner_machine(const Planner *planner) {
    return planner->device;
}

// Zeroed memory that lives as long as the plan. NULL, with the planner's error set, if there is none.
static inline void *planner_alloc(Planner *planner, int64_t count, size_t size) {
    void *memory = arena_alloc(planner->arena, (size_t)count, size);
    if (!memory) error_out_of_memory(planner->error);
    return memory;
}

#define PLANNER_NEW(planner, type, count) ((type *)planner_alloc(planner, count, sizeof(type)))

// How many threads are worth waking for work that takes one core about this many cycles.
static inline int threads_for(const Planner *planner, double cycles) {
    const double worth = cycles / 6000;
    return worth < planner->threads ? MAX((int)worth, 1) : planner->threads;
}

static inline int64_t pitch_bytes(const Tensor *tensor) {
    return tensor->pitch * (int64_t)type_size(tensor->type);
}
