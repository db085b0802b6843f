// An opened OpenCL device, and what its plans share: programs, tuned work-groups and packed weights.
#pragma once

#include "backends/opencl/driver.h"
#include "backends/opencl/store.h"
#include "base/options.h"
#include "graph/tensor.h"

#include <pthread.h>

// A constant in the layout that a kernel reads, for as long as some plan holds it.
typedef struct Weights {
    struct Weights *next;
    const struct Constant *constant;
    uint64_t layout; // a hash of all else that decides the contents
    ClBuffer *buffer;
    int holders;
} Weights;

typedef struct {
    const Options *options;
    ClDevice *id;
    ClContext *context;
    bool shares_memory;     // with the host
    bool multiplies_halves; // it can, and the options ask for that
    int64_t units;
    size_t largest_buffer, largest_group[3];

    pthread_mutex_t mutex; // guards what follows; held while a plan is loaded or unloaded
    Store programs;        // each record is a ClProgram *
    Store binaries, groups;
    Weights *weights;
} Device;

// As Backend's `open` and `close`.
bool device_open(const Options *options, void **opened, Error *error);
void device_close(void *opened);

// The program made of these pieces of source, which the device owns. `key` is their hash.
ClProgram *device_program(Device *device, const char **pieces, int count, uint64_t key, Error *error);
// Kernels index it with an int, so it has less than 2 GiB.
ClBuffer *device_buffer(const Device *device, uint64_t flags, size_t bytes, Error *error);
