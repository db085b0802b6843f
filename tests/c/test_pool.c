// The pool runs every index once, whatever its workers are doing.
#include "base/pool.h"

#include <dirent.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_TASKS = 40, MOST_THREADS = 8 };

#define CHECK(condition) check(condition, #condition, __LINE__)

static void check(bool holds, const char *condition, int line) {
    if (holds) return;
    fprintf(stderr, "line %d: %s\n", line, condition);
    _exit(1);
}

typedef struct {
    int *runs; // not atomic: pool_run must order it
    _Atomic bool *busy;
    int threads;
} Job;

static void count_run(const void *context, int index, int thread) {
    const Job *job = context;
    CHECK(thread >= 0 && thread < job->threads && !atomic_exchange(&job->busy[thread], true));
    job->runs[index]++;
    job->busy[thread] = false;
}

static void run_jobs(Pool *pool, int threads, int jobs) {
    for (int j = 0; j < jobs; j++) {
        int runs[MOST_TASKS] = {0};
        _Atomic bool busy[MOST_THREADS] = {false};
        const int count = j % MOST_TASKS;
        pool_run(pool, count, count_run, &(Job){runs, busy, threads});
        for (int i = 0; i < MOST_TASKS; i++) CHECK(runs[i] == (i < count));
    }
}

// Returns only if each index has a thread of its own.
static void meet(const void *context, int index, int thread) {
    (void)index, (void)thread;
    _Atomic int *absent = *(_Atomic int *const *)context;
    for (--*absent; *absent > 0;) usleep(50);
}

static void all_threads_take_part(Pool *pool, int threads) {
    _Atomic int absent = threads;
    pool_run(pool, threads, meet, &(_Atomic int *){&absent});
}

static int count_threads(void) {
    DIR *tasks = opendir("/proc/self/task");
    CHECK(tasks);
    int count = 0;
    while (readdir(tasks)) count++;
    closedir(tasks);
    return count;
}

static void survives_fork(Pool *pool, int threads) {
    const pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        alarm(60);
        run_jobs(pool, threads, 200);
        pool_destroy(pool);
        _exit(0);
    }
    int status = 0;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

int main(void) {
    alarm(120); // a hang fails
    run_jobs(NULL, 1, MOST_TASKS);
    for (int threads = 1; threads <= MOST_THREADS; threads += 1 + threads / 3) {
        const int before = count_threads();
        Pool *pool = pool_create(threads, NULL);
        CHECK(pool);
        run_jobs(pool, threads, 2);
        CHECK(count_threads() <= before); // no job has needed a worker
        all_threads_take_part(pool, threads);
        run_jobs(pool, threads, 20000);
        survives_fork(pool, threads);
        usleep(20000); // the workers fall asleep
        survives_fork(pool, threads);
        all_threads_take_part(pool, threads);
        pool_destroy(pool);
    }
    return 0;
}
