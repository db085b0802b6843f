// Running. Steps only add commands to the queue, and nothing waits until the host needs a result.
#include "backends/opencl/queue.h"

#include "base/maths.h"

#include <string.h>

ClStatus launch_start(const Queue *queue, const Launch *launch, ClEvent **event) {
    size_t range[3] = {0, 0, launch->group[2]};
    for (int d = 0; d < 2; d++)
        range[d] = (size_t)round_up((int64_t)launch->items[d], (int64_t)launch->group[d]);
    return cl.EnqueueNDRangeKernel(queue->commands, launch->kernel, 3, NULL, range, launch->group, 0, NULL,
                                   event);
}

int64_t event_nanoseconds(ClEvent *event) {
    uint64_t start = 0, end = 0;
    cl.GetEventProfilingInfo(event, CL_PROFILING_COMMAND_START, sizeof start, &start, NULL);
    cl.GetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof end, &end, NULL);
    cl.ReleaseEvent(event);
    return (int64_t)(end - start);
}

static ClStatus unmap(const Queue *queue, void *mapped) {
    return cl.EnqueueUnmapMemObject(queue->commands, queue->memory, mapped, 0, NULL, NULL);
}

static ClStatus complete(Job *job, ClStatus status, int64_t *nanoseconds) {
    for (Launch *launch = job->launches; launch && launch->event; launch = launch->next) {
        *nanoseconds += event_nanoseconds(launch->event);
        launch->event = NULL;
    }
    if (!job->mapped) return status;
    const Tensor *output = step_output(job->step);
    if (!status) memcpy(output->data, job->mapped, tensor_bytes(output));
    const ClStatus unmapped = unmap(job->queue, job->mapped);
    job->mapped = NULL;
    return status ? status : unmapped;
}

static bool take_back(Queue *queue, Error *error) {
    void *lent = queue->lent;
    queue->lent = NULL;
    return !lent || cl_check(unmap(queue, lent), "unmap the device's memory", error);
}

bool queue_wait(void *loaded, int64_t *nanoseconds, Error *error) {
    Queue *queue = loaded;
    if (!take_back(queue, error)) return false;
    if (!queue->end_pending) return true;
    ClStatus status = cl.Finish(queue->commands);
    int64_t total = 0;
    const Job *faulty = NULL;
    for (Job *job = queue->jobs + queue->first_pending; job < queue->jobs + queue->end_pending; job++) {
        status = complete(job, status, &total);
        if (job->flag && !faulty) faulty = job;
        job->flag = 0;
    }
    if (nanoseconds && total) *nanoseconds = total;
    queue->end_pending = 0;
    queue->downloading = false;
    if (status || !faulty) return cl_check(status, "run on the device", error);
    error_set(error, "%s", faulty->fault);
    return blame(faulty->step->nodes[0], error);
}

// The mapping queues behind the kernels, so that the host waits once for both.
void *queue_map(void *loaded, size_t offset, size_t bytes, bool writes, Error *error) {
    Queue *queue = loaded;
    if (!driver_is_alive(error) || !take_back(queue, error)) return NULL;
    if (queue->downloading && !queue_wait(queue, NULL, error)) return NULL;
    ClStatus status = 0;
    void *mapped =
        cl.EnqueueMapBuffer(queue->commands, queue->memory, true, CL_MAP_READ | (writes ? CL_MAP_WRITE : 0),
                            offset, bytes, 0, NULL, NULL, &status);
    if (!cl_check(status, "map the device's memory", error)) return NULL;
    const bool finished = queue_wait(queue, NULL, error);
    queue->lent = mapped;
    return finished ? mapped : NULL;
}

// Only a download may follow one without a wait: an upload might read its result, and a kernel may not write
// to a buffer that is mapped.
static bool begin(const Job *job, bool downloads, Error *error) {
    Queue *queue = job->queue;
    const int index = (int)(job - queue->jobs);
    if (!take_back(queue, error)) return false;
    if (queue->downloading && !downloads && !queue_wait(queue, NULL, error)) return false;
    if (!queue->end_pending) {
        if (!driver_is_alive(error)) return false;
        queue->first_pending = index;
    }
    queue->end_pending = index + 1;
    queue->downloading = downloads;
    return true;
}

bool run_launches(const Step *step, const Run *run) {
    static const int32_t LOWERED = 0;
    Job *job = step->state;
    const Queue *queue = job->queue;
    if (!begin(job, false, run->error)) return false;
    const bool timed = queue->device->options->gpu.times_kernels;
    ClStatus status = 0;
    if (job->fault)
        status = cl.EnqueueWriteBuffer(queue->commands, queue->memory, false, job->flag_offset,
                                       sizeof LOWERED, &LOWERED, 0, NULL, NULL);
    for (Launch *launch = job->launches; launch && !status; launch = launch->next)
        status = launch_start(queue, launch, timed ? &launch->event : NULL);
    if (job->fault && !status)
        status = cl.EnqueueReadBuffer(queue->commands, queue->memory, false, job->flag_offset,
                                      sizeof job->flag, &job->flag, 0, NULL, NULL);
    return cl_check(status, "start a kernel", run->error);
}

bool run_nothing(const Step *step, const Run *run) {
    (void)step, (void)run;
    return true;
}

static void *map(const Queue *queue, const Tensor *tensor, bool writes, ClStatus *status) {
    return cl.EnqueueMapBuffer(queue->commands, queue->memory, writes,
                               writes ? CL_MAP_WRITE_INVALIDATE_REGION : CL_MAP_READ, tensor->device_offset,
                               tensor_bytes(tensor), 0, NULL, NULL, status);
}

bool run_upload(const Step *step, const Run *run) {
    const Job *job = step->state;
    const Queue *queue = job->queue;
    const Tensor *from = step->nodes[0]->inputs[0], *to = step_output(step);
    if (!begin(job, false, run->error)) return false;
    ClStatus status = 0;
    if (queue->device->shares_memory) {
        void *mapped = map(queue, to, true, &status);
        if (!status) status = unmap(queue, memcpy(mapped, from->data, tensor_bytes(to)));
    } else {
        status = cl.EnqueueWriteBuffer(queue->commands, queue->memory, false, to->device_offset,
                                       tensor_bytes(to), from->data, 0, NULL, NULL);
    }
    return cl_check(status, "copy to the device", run->error);
}

bool run_download(const Step *step, const Run *run) {
    Job *job = step->state;
    const Queue *queue = job->queue;
    const Tensor *from = step->nodes[0]->inputs[0], *to = step_output(step);
    if (!begin(job, true, run->error)) return false;
    ClStatus status = 0;
    if (queue->device->shares_memory)
        job->mapped = map(queue, from, false, &status);
    else
        status = cl.EnqueueReadBuffer(queue->commands, queue->memory, false, from->device_offset,
                                      tensor_bytes(to), to->data, 0, NULL, NULL);
    return cl_check(status, "copy from the device", run->error);
}
