// CpuAcc: the backend with packed weights, vector kernels and threads.
#include "backends/cpu/cpu.h"

#include <stdlib.h>

static const CpuOp *const OPS[OP_COUNT] = {
    [OP_ELEMENTWISE] = &CPU_ELEMENTWISE,
    [OP_COPY] = &CPU_COPY,
    [OP_CONCAT] = &CPU_CONCAT,
    [OP_PAD] = &CPU_PAD,
    [OP_CONV] = &CPU_CONV,
    [OP_DEPTHWISE] = &CPU_CONV,
    [OP_FULLY_CONNECTED] = &CPU_CONV,
    [OP_TRANSPOSE_CONV] = &CPU_TRANSPOSE_CONV,
    [OP_MATMUL] = &CPU_MATMUL,
    [OP_ATTENTION] = &CPU_ATTENTION,
    [OP_ROTARY] = &CPU_ROTARY,
    [OP_LSTM] = &CPU_LSTM,
    [OP_POOL] = &CPU_POOL,
    [OP_REDUCE] = &CPU_REDUCE,
    [OP_ARG] = &CPU_ARG,
    [OP_RESIZE] = &CPU_RESIZE,
    [OP_SOFTMAX] = &CPU_NORMALISE,
    [OP_LOG_SOFTMAX] = &CPU_NORMALISE,
    [OP_NORMALISE] = &CPU_NORMALISE,
    [OP_GROUP_NORM] = &CPU_GROUP_NORM,
};

static bool gains_by_bf16(const Machine *machine) {
    const MicrokernelTable *table = &machine->kernels.products.microkernels;
    for (int i = 0; i < table->count; i++)
        if (table->rows[i].error > FAST_MATH_ERROR) return true;
    return false;
}

static bool gains_by_halves(const Machine *machine) {
    const MicrokernelTable *table = &machine->kernels.products.microkernels;
    for (int i = 0; i < table->count; i++)
        if (table->rows[i].a == VALUES_HALF) return true;
    return false;
}

static bool cpu_open(const Options *options, void **device, Error *error) {
    Machine *machine = malloc(sizeof *machine);
    if (!machine) return OUT_OF_MEMORY(error);
    if (!machine_detect(machine, options->isa, error)) {
        free(machine);
        return false;
    }
    log_message(options->log_level, LOG_DEBUG,
                "CpuAcc uses %s, with %d KB of L1 and %d KB of L2 cache for a core%s", machine->isa,
                (int)(machine->l1 >> 10), (int)(machine->l2 >> 10),
                machine->in_order ? " that runs in order" : "");
    if (options->bf16 && !gains_by_bf16(machine))
        log_message(options->log_level, LOG_INFO,
                    "CpuAcc stays in float32: with %s, this processor gains nothing by bf16", machine->isa);
    machine->in_halves = options->fp16 && gains_by_halves(machine);
    if (options->fp16 && !machine->in_halves && !options_list_gpu(options))
        log_message(options->log_level, LOG_WARNING,
                    "option reduce-fp32-to-fp16 has no effect. It is for GpuAcc, and for CpuAcc from ARMv8.2 "
                    "on, not with %s.",
                    machine->isa);
    *device = machine;
    return true;
}

static const char *cpu_kernel_set(const void *device) {
    return ((const Machine *)device)->isa;
}

static bool cpu_supports(const void *device, const Node *node, Error *reason) {
    return OPS[node->op] ? OPS[node->op]->supports(device, node, reason) : FAIL(reason, "no vector kernel");
}

static bool cpu_joins(const Planner *planner, const Step *step, const Node *next) {
    const CpuOp *op = OPS[step->nodes[0]->op];
    return op->joins && op->joins(planner, step, next);
}

static bool cpu_takes_pitch(const Step *step, const Tensor *tensor) {
    const CpuOp *op = OPS[step->nodes[0]->op];
    return op->takes_pitch && op->takes_pitch(step, tensor);
}

static bool cpu_build(Planner *planner, Step *step) {
    const CpuOp *op = OPS[step->nodes[0]->op];
    if (!op->build(planner, step)) return false;
    if (step->backend == &CPU_ACC) step->thread_scratch += sizeof(Buffers);
    return true;
}

const Backend CPU_ACC = {.name = "CpuAcc",
                         .open = cpu_open,
                         .close = free,
                         .kernel_set = cpu_kernel_set,
                         .supports = cpu_supports,
                         .joins = cpu_joins,
                         .takes_pitch = cpu_takes_pitch,
                         .build = cpu_build};
