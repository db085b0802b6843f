// Large constants. Each has a buffer of its own, which every plan that wants the same layout shares.
#include "backends/opencl/kernel.h"

#include <stdlib.h>

bool find_weights(Kernel *kernel, const Tensor *tensor, uint64_t layout) {
    Weights *weights = kernel->job->queue->device->weights;
    while (weights && (weights->constant != tensor->constant || weights->layout != layout))
        weights = weights->next;
    kernel->weights = weights;
    return weights;
}

// Writing at once makes a driver that allocates lazily fail now, while there is a way back.
static ClBuffer *upload(const Queue *queue, const void *values, size_t bytes, Error *error) {
    ClBuffer *buffer = device_buffer(queue->device, CL_MEM_READ_ONLY, bytes, error);
    if (!buffer || !bytes) return buffer;
    if (cl_check(cl.EnqueueWriteBuffer(queue->commands, buffer, true, 0, bytes, values, 0, NULL, NULL),
                 "copy weights to the device", error))
        return buffer;
    cl.ReleaseMemObject(buffer);
    return NULL;
}

void add_weights(Kernel *kernel, const Tensor *tensor, uint64_t layout, const void *values, size_t bytes) {
    const Queue *queue = kernel->job->queue;
    Weights *weights = values ? malloc(sizeof *weights) : NULL;
    ClBuffer *buffer = weights ? upload(queue, values, bytes, kernel->planner->error) : NULL;
    if (buffer) {
        *weights = (Weights){queue->device->weights, tensor->constant, layout, buffer, 0};
        kernel->weights = queue->device->weights = weights;
    } else {
        kernel_fail(kernel, weights ? NULL : "out of memory");
        free(weights);
    }
}

void release_unheld_weights(Device *device) {
    for (Weights **link = &device->weights, *weights; (weights = *link);) {
        if (weights->holders) {
            link = &weights->next;
            continue;
        }
        *link = weights->next;
        cl.ReleaseMemObject(weights->buffer);
        free(weights);
    }
}
