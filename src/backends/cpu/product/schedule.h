// How a product is cut into tasks: bands of rows, sized for the cache, times slices of its panels.
#pragma once

#include "backends/cpu/cpu.h"

typedef struct {
    int64_t images, height; // rows to share out
    int64_t most_rows;      // that a band should have, to fit the cache
    int64_t least_rows;     // below which a band is too thin to be efficient
    int unit;               // bands are best a multiple of this many rows
    int panels;
    bool prefer_slices; // cutting the panels costs less than cutting the rows
    bool streams;       // it is bound by memory, which is slow to start on each task's weights
    double cycles;      // of all the work
} Workload;

typedef struct {
    Workload work;
    int threads;
    int bands, slices; // bands in each image
    int64_t band_rows; // of the tallest
    uint64_t run;      // counts the runs, so that scratch left by an earlier one is never trusted
    struct Cursor *cursors;
} Schedule;

typedef struct {
    int64_t image, first_row, rows;
    int first_panel, last_panel;
    bool same_band; // this thread's last task was on the same band, so its scratch still holds it
    bool next_band; // or on the band just above, and the same panels
    int thread;
    char *scratch;
    Buffers *buffers;
} Work;

bool schedule_init(Planner *planner, Schedule *schedule, const Workload *work);
void schedule_run(Schedule *schedule, const Run *run, void (*task)(const void *state, const Work *work),
                  const void *state);

// Takes `bytes` of a step's scratch, with slack for whole vectors, and gives their offset.
static inline int64_t reserve(size_t *scratch, int64_t bytes) {
    const int64_t offset = (int64_t)*scratch;
    *scratch += (size_t)round_up(bytes + SCRATCH_SLACK, BUFFER_ALIGNMENT);
    return offset;
}

// Rounds up to an odd number of cache lines, so that rows this far apart fall in different sets.
static inline int64_t spread(int64_t bytes) {
    return (divide_up(bytes, BUFFER_ALIGNMENT) | 1) * BUFFER_ALIGNMENT;
}
