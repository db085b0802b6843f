// GpuAcc: the OpenCL backend. This file decides what it takes, and loads a plan's steps onto the device.
#include "backends/opencl/ops.h"

#include <stdlib.h>

enum { LONGEST_CHAIN = 6 }; // bounds a kernel's source and arguments

static const GpuOp *const OPS[OP_COUNT] = {
    [OP_VIEW] = &GPU_MOVE,
    [OP_COPY] = &GPU_MOVE,
    [OP_CONCAT] = &GPU_MOVE,
    [OP_PAD] = &GPU_MOVE,
    [OP_ELEMENTWISE] = &GPU_MAP,
    [OP_CONV] = &GPU_CONVOLVE,
    [OP_DEPTHWISE] = &GPU_CONVOLVE,
    [OP_TRANSPOSE_CONV] = &GPU_CONVOLVE,
    [OP_FULLY_CONNECTED] = &GPU_CONVOLVE,
    [OP_MATMUL] = &GPU_MULTIPLY,
    [OP_ATTENTION] = &GPU_ATTENTION,
    [OP_GATHER] = &GPU_GATHER,
    [OP_GATHER_ND] = &GPU_GATHER,
    [OP_POOL] = &GPU_POOL,
    [OP_REDUCE] = &GPU_REDUCE,
    [OP_RESIZE] = &GPU_RESIZE,
    [OP_SOFTMAX] = &GPU_ROWS,
    [OP_LOG_SOFTMAX] = &GPU_ROWS,
    [OP_NORMALISE] = &GPU_ROWS,
    [OP_GROUP_NORM] = &GPU_GROUP_NORM,
};

static const GpuOp *op_for(const Node *node) {
    if (node->op == OP_ELEMENTWISE && needs_integers(node)) return &GPU_INTEGERS;
    if (node->op == OP_FULLY_CONNECTED && !node->inputs[1]->constant) return &GPU_MULTIPLY;
    return OPS[node->op];
}

bool is_computable(const Tensor *tensor, Error *reason) {
    if (tensor->type == TYPE_F32) return true;
    if (!type_is_8_bit(tensor->type)) return FAIL(reason, "no GPU kernel for %s", type_name(tensor->type));
    return (tensor_is_quantised(tensor) && tensor->quant.channels <= 1) ||
           FAIL(reason, "no GPU kernel for 8-bit values without a single scale");
}

bool keeps_kind(const Node *node, Error *reason) {
    const Tensor *x = node->inputs[0], *y = node->outputs[0];
    return is_computable(x, reason) && is_computable(y, reason) &&
           (is_real(x) == is_real(y) || FAIL(reason, "no GPU kernel mixes float and quantised values"));
}

bool is_all_float(const Node *node, Error *reason) {
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && node->inputs[i]->type != TYPE_F32)
            return FAIL(reason, "no GPU kernel for %s", type_name(node->inputs[i]->type));
    return true;
}

bool is_number(const Tensor *tensor, Error *reason) {
    switch (tensor->type) {
    case TYPE_F16: // between two nodes of a step it would not be rounded
    case TYPE_I4:
    case TYPE_U16:
    case TYPE_U32:
    case TYPE_U64:
    case TYPE_C64: return FAIL(reason, "no GPU kernel for %s", type_name(tensor->type));
    default: return true;
    }
}

bool is_movable(const Node *node, Error *reason) {
    return node->outputs[0]->type != TYPE_I4 || FAIL(reason, "no GPU kernel for int4");
}

static bool gpu_supports(const void *device, const Node *node, Error *reason) {
    (void)device;
    if (!op_for(node)) return FAIL(reason, "no GPU kernel");
    if (node_reads_variable(node)) return FAIL(reason, "variables stay in the host's memory");
    return op_for(node)->supports(node, reason);
}

static bool gpu_joins(const Planner *planner, const Step *step, const Node *next) {
    (void)planner;
    return op_for(step->nodes[0])->has_epilogue && step->node_count < LONGEST_CHAIN &&
           op_for(next) == &GPU_MAP && shape_equal(&next->outputs[0]->shape, &step_output(step)->shape);
}

static bool gpu_takes_pitch(const Step *step, const Tensor *tensor) {
    const Node *node = step->nodes[0];
    const bool regroups_rows = node->op == OP_FULLY_CONNECTED && tensor == node->inputs[0] &&
                               tensor_columns(tensor) != tensor_columns(node->inputs[1]);
    return op_for(node)->takes_pitch && !regroups_rows && !node_is_transfer(node);
}

static bool build_job(Planner *planner, Arena *temporary, Job *job, Step *step) {
    const Node *node = step->nodes[0];
    step->state = job;
    if (node_is_transfer(node)) {
        step->kernel = step->is_free ? "mapping" : job->queue->device->shares_memory ? "copy" : "transfer";
        step->run = step->is_free ? run_nothing : node->outputs[0]->on_device ? run_upload : run_download;
        return true;
    }
    step->kernel = job->name.text;
    Kernel *kernel = calloc(1, sizeof *kernel);
    if (!kernel) return OUT_OF_MEMORY(planner->error);
    kernel->planner = planner;
    kernel->temporary = temporary;
    kernel->job = job;
    kernel->family = op_for(node)->name;
    if (op_for(node)->build(kernel, node))
        step->run = run_launches;
    else
        blame(node, planner->error);
    free(kernel);
    return step->run;
}

static bool open_commands(Queue *queue, Error *error) {
    const Device *device = queue->device;
    const bool timed = device->options->gpu.times_kernels || device->options->gpu.tuning_level;
    ClStatus status = 0;
    queue->commands =
        cl.CreateCommandQueue(device->context, device->id, timed ? CL_QUEUE_PROFILING_ENABLE : 0, &status);
    return cl_check(status, "create a queue", error);
}

static bool fill_memory(Queue *queue, Error *error) {
    const uint64_t flags = CL_MEM_READ_WRITE | (queue->device->shares_memory ? CL_MEM_ALLOC_HOST_PTR : 0);
    queue->memory = device_buffer(queue->device, flags, queue->size, error);
    if (!queue->memory) return false;
    ClStatus status = 0;
    for (; queue->tables && !status; queue->tables = queue->tables->next)
        status = cl.EnqueueWriteBuffer(queue->commands, queue->memory, false, queue->tables->offset,
                                       queue->tables->bytes, queue->tables->values, 0, NULL, NULL);
    const ClStatus finished = cl.Finish(queue->commands);
    return cl_check(status ? status : finished, "copy constants to the device", error);
}

static bool arm_launches(const Job *job, Error *error) {
    for (Launch *launch = job->launches; launch; launch = launch->next) {
        ClBuffer *memory = job->queue->memory;
        ClBuffer *buffers[] = {memory, memory, launch->weights ? launch->weights->buffer : memory};
        for (uint32_t i = 0; i < 3; i++)
            if (!cl_check(cl.SetKernelArg(launch->kernel, i, sizeof(ClBuffer *), &buffers[i]),
                          "set up a kernel", error))
                return false;
        choose_group(job->queue, launch);
    }
    return true;
}

static void unload(void *loaded) {
    const Queue *queue = loaded;
    if (!driver_is_alive(NULL)) return;
    if (queue->commands) cl.Finish(queue->commands);
    pthread_mutex_lock(&queue->device->mutex);
    for (int i = 0; i < queue->job_count; i++)
        for (const Launch *launch = queue->jobs[i].launches; launch; launch = launch->next) {
            if (launch->kernel) cl.ReleaseKernel(launch->kernel);
            if (launch->weights) launch->weights->holders--;
        }
    release_unheld_weights(queue->device);
    pthread_mutex_unlock(&queue->device->mutex);
    if (queue->memory) cl.ReleaseMemObject(queue->memory);
    if (queue->commands) cl.ReleaseCommandQueue(queue->commands);
}

static bool load_jobs(Planner *planner, Arena *temporary, Queue *queue, Step *const *steps) {
    if (!open_commands(queue, planner->error)) return false;
    // It goes on after a failure, to find every step that must run elsewhere. The first gives the reason.
    Planner silent = *planner;
    silent.error = NULL;
    bool built = true;
    for (int i = 0; i < queue->job_count; i++) {
        queue->jobs[i] = (Job){.queue = queue, .step = steps[i]};
        built &= build_job(built ? planner : &silent, temporary, &queue->jobs[i], steps[i]);
    }
    if (!built || !fill_memory(queue, planner->error)) return false;
    for (int i = 0; i < queue->job_count; i++)
        if (!arm_launches(&queue->jobs[i], planner->error)) return false;
    store_save(&queue->device->binaries);
    store_save(&queue->device->groups);
    return true;
}

static void *load(Planner *planner, Step *const *steps, int count, size_t bytes) {
    if (!driver_is_alive(planner->error)) return NULL;
    Queue *queue = ARENA_NEW(planner->arena, Queue, 1);
    Job *jobs = ARENA_NEW(planner->arena, Job, (size_t)count);
    if (!queue || !jobs) {
        error_out_of_memory(planner->error);
        return NULL;
    }
    *queue = (Queue){.device = planner->device, .size = bytes, .jobs = jobs, .job_count = count};
    Arena temporary = {0};
    pthread_mutex_lock(&queue->device->mutex);
    const bool loaded = load_jobs(planner, &temporary, queue, steps);
    pthread_mutex_unlock(&queue->device->mutex);
    arena_free(&temporary);
    if (!loaded) unload(queue);
    return loaded ? queue : NULL;
}

static bool shares_memory(const void *device) {
    return ((const Device *)device)->shares_memory;
}

const Backend GPU_ACC = {.name = "GpuAcc",
                         .open = device_open,
                         .close = device_close,
                         .supports = gpu_supports,
                         .joins = gpu_joins,
                         .takes_pitch = gpu_takes_pitch,
                         .offload = &(const Offload){load, queue_wait, queue_map, unload, shares_memory}};
