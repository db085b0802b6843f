// One plan's share of a device: a command queue, one buffer, and kernels with their arguments set.
#pragma once

#include "backends/backend.h"
#include "backends/opencl/device.h"

enum { LARGEST_GROUP = 256, LARGEST_TEAM = 64 }; // work-items

typedef struct {
    char text[64];
} Name;

typedef struct Launch {
    struct Launch *next; // of the step
    ClKernel *kernel;
    uint64_t key;     // of its program
    size_t items[2];  // the range, before it is rounded up to whole groups
    size_t group[3];  // the last is the size of a team
    size_t most;      // work-items in a group
    Weights *weights; // or NULL
    ClEvent *event;   // until the next wait, if it is being timed
} Launch;

// The state of a step: launches, or a transfer.
typedef struct {
    struct Queue *queue;
    const Step *step;
    Name name; // in profiles
    Launch *launches;
    void *mapped; // a download's source, until the next wait

    // If its kernel checks the values that it reads: what may be wrong, and a flag in the buffer that says
    // so.
    const char *fault;
    size_t flag_offset;
    int32_t flag; // the host's copy, after the next wait
} Job;

// Constants that go into the buffer, after the tensors.
typedef struct Table {
    struct Table *next;
    const void *values;
    size_t offset, bytes;
} Table;

typedef struct Queue {
    Device *device;
    ClQueue *commands;
    ClBuffer *memory;
    size_t size;
    Table *tables; // only while loading
    Job *jobs;
    int job_count;
    int first_pending, end_pending; // the jobs started since the last wait
    bool downloading;               // one of those is a download
    void *lent;                     // to a step of the host's, or NULL
} Queue;

// What a step runs.
bool run_launches(const Step *step, const Run *run);
bool run_upload(const Step *step, const Run *run);
bool run_download(const Step *step, const Run *run);
bool run_nothing(const Step *step, const Run *run);
// As Offload's `wait` and `map`.
bool queue_wait(void *loaded, int64_t *nanoseconds, Error *error);
void *queue_map(void *loaded, size_t offset, size_t bytes, bool writes, Error *error);

ClStatus launch_start(const Queue *queue, const Launch *launch, ClEvent **event);
// The device's time for a command that has finished. Releases the event.
int64_t event_nanoseconds(ClEvent *event);

// Sets the size of the launch's work-groups, and leaves its team as large as they allow. Tuning runs it.
void choose_group(const Queue *queue, Launch *launch);
