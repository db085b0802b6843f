#include "backends/cpu/product/schedule.h"

// A thread's last task, on a cache line of its own.
struct Cursor {
    _Alignas(BUFFER_ALIGNMENT) uint64_t run;
    int64_t band;
};

typedef struct {
    Schedule schedule;
    const Run *run;
    void (*task)(const void *state, const Work *work);
    const void *state;
} Job;

// Each thread has several tasks, so that a fast core can take work from a slow one. More of them shorten the
// wait for the last, so there are more slices where each is worth its start. Thinner bands cost what they
// gain.
bool schedule_init(Planner *planner, Schedule *schedule, const Workload *work) {
    const Tuning *tuning = planner_tuning(planner);
    const int fewest = work->streams ? 1 : tuning->threads.fewest_tasks;
    const double task_cycles =
        work->streams ? tuning->threads.streaming_task_cycles : tuning->threads.task_cycles;
    const int64_t threads = threads_for(planner, work->cycles), units = divide_up(work->height, work->unit);
    int64_t bands = divide_up(units, MAX(work->most_rows / work->unit, 1)), slices = 1;
    if (threads > 1) {
        const double worth = work->cycles / ((double)threads * task_cycles);
        const int64_t wanted = threads * (int64_t)CLAMP(worth, fewest, tuning->threads.most_tasks);
        const int64_t possible = MIN(work->height / MAX(work->least_rows, 1), units);
        if (!work->prefer_slices || work->panels < threads)
            bands = MAX(bands, MIN(divide_up(threads * fewest, work->images), possible));
        // With rows of its own, a thread reads what it wrote in the step before, and not another core's
        // cache.
        else if (worth >= fewest && possible * work->images >= threads)
            bands = MAX(bands, divide_up(threads, work->images));
        const int64_t even = round_up(bands, threads);
        if (work->images == 1 && bands > 1 && even <= units) bands = even;
        if (work->images * bands < (work->prefer_slices ? wanted : threads))
            slices = MIN(divide_up(wanted, work->images * bands), work->panels);
    }
    if (work->images * bands * slices > INT32_MAX) return FAIL(planner->error, "too many rows");
    *schedule = (Schedule){.work = *work,
                           .threads = (int)threads,
                           .bands = (int)bands,
                           .slices = (int)slices,
                           .band_rows = MIN(divide_up(units, bands) * work->unit, work->height),
                           .cursors = PLANNER_NEW(planner, struct Cursor, planner->threads)};
    return schedule->cursors != NULL;
}

static int64_t band_start(const Schedule *schedule, int64_t band) {
    const Workload *work = &schedule->work;
    return MIN(divide_up(work->height, work->unit) * band / schedule->bands * work->unit, work->height);
}

static void run_task(const void *context, int index, int thread) {
    const Job *job = context;
    const Schedule *schedule = &job->schedule;
    const int band = index / schedule->slices, slice = index % schedule->slices,
              in_image = band % schedule->bands;
    const int64_t panels = schedule->work.panels, first_row = band_start(schedule, in_image);
    struct Cursor *cursor = &schedule->cursors[thread];
    const bool current = cursor->run == schedule->run;
    const Work work = {.image = band / schedule->bands,
                       .first_row = first_row,
                       .rows = band_start(schedule, in_image + 1) - first_row,
                       .first_panel = (int)(panels * slice / schedule->slices),
                       .last_panel = (int)(panels * (slice + 1) / schedule->slices),
                       .same_band = current && cursor->band == band,
                       .next_band = current && cursor->band == band - 1 && in_image && schedule->slices == 1,
                       .thread = thread,
                       .scratch = step_scratch(job->run, thread),
                       .buffers = thread_buffers(job->run, thread)};
    *cursor = (struct Cursor){schedule->run, band};
    job->task(job->state, &work);
}

void schedule_run(Schedule *schedule, const Run *run, void (*task)(const void *state, const Work *work),
                  const void *state) {
    if (schedule->work.images == 1 && schedule->bands == 1 && schedule->slices == 1) {
        // A tiny layer would spend as long on the divisions of run_task as on its arithmetic.
        task(state, &(Work){.rows = schedule->work.height,
                            .last_panel = schedule->work.panels,
                            .scratch = step_scratch(run, 0),
                            .buffers = thread_buffers(run, 0)});
        return;
    }
    schedule->run++;
    const Job job = {*schedule, run, task, state};
    pool_run(schedule->threads > 1 ? run->pool : NULL,
             (int)schedule->work.images * schedule->bands * schedule->slices, run_task, &job);
}
