#include "backends/cpu/elements.h"

typedef struct {
    ShareTask task;
    const void *state;
    int count;
} Sharing;

typedef struct {
    const Sharing *sharing;
    const Run *run;
} Job;

static void run_share(const void *context, int index, int thread) {
    const Job *job = context;
    job->sharing->task(job->sharing->state,
                       &(Share){index, job->sharing->count, step_scratch(job->run, thread),
                                thread_buffers(job->run, thread)});
}

static bool run_shares(const Step *step, const Run *run) {
    const Job job = {step->state, run};
    if (job.sharing->count == 1)
        run_share(&job, 0, 0);
    else
        pool_run(run->pool, job.sharing->count, run_share, &job);
    return true;
}

bool step_share(Planner *planner, Step *step, ShareTask task, const void *state, int64_t most,
                double cycles) {
    Sharing *sharing = PLANNER_NEW(planner, Sharing, 1);
    if (!sharing) return false;
    const int threads = threads_for(planner, cycles);
    // Long work comes in several shares for each thread, so that a quick thread can relieve a slow one.
    const Tuning *tuning = planner_tuning(planner);
    const bool is_long = threads > 1 && cycles > tuning->threads.long_share_cycles * threads;
    const int wanted = is_long ? tuning->threads.shares_of_long_work * threads : threads;
    *sharing = (Sharing){task, state, (int)CLAMP(most, 1, wanted)};
    step->run = run_shares;
    step->state = sharing;
    return true;
}
