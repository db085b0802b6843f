// The thread pool. The caller is thread 0; the others spin briefly after a job, then sleep.
#pragma once

#include "base/error.h"

typedef struct Pool Pool;
typedef void (*Task)(const void *context, int index, int thread);

Pool *pool_create(int threads, Error *error);
void pool_destroy(Pool *pool);

// Calls task for each index in [0, count) and returns when all are done. Thread t starts on the t-th
// contiguous share and takes its indices in rising order, so it meets the rows it wrote in the step before;
// then it steals from the end of the others' shares. A NULL pool, or a count of 1, runs on the caller.
void pool_run(Pool *pool, int count, Task task, const void *context);
