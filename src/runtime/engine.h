// The engine from the inside.
#pragma once

#include "backends/backend.h"
#include "runtime/runtime.h"

struct Engine {
    Options options;
    int backend_count;
    const Backend *backends[MAX_BACKENDS]; // those that opened, in order of preference
    void *devices[MAX_BACKENDS];
    struct WeightStore *weights;
    struct Team *_Atomic teams;
    struct ReportFiles *files;
};

// The position of the first backend that takes the node, or -1.
int engine_choose(const Engine *engine, const Node *node, Error *reason);
// The same among those that work in the host's memory.
int engine_choose_host(const Engine *engine, const Node *node, Error *reason);
// The position of the backend that has a device's memory, or -1.
int engine_offloader(const Engine *engine);

// A pool of threads. Runs that follow each other take the same one, so the partitions of a model have no
// rival workers.
typedef struct Team {
    struct Team *next;
    Pool *pool;
    int threads;
    _Atomic bool taken; // clear it to give the team back
} Team;

// Allocates only when more runs overlap than ever before. NULL if that fails.
Team *engine_take_team(Engine *engine, int threads);
