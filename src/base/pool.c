// There is no barrier and no lock. A job is a set of shares, each one word that threads claim indices from,
// and it is over when every index has been run, by whichever thread. So a worker that is asleep, preempted
// before it claims anything, or left behind by fork only means that the caller does its share.
#include "base/pool.h"

#include "base/float_mode.h"
#include "base/maths.h"
#include "base/memory.h"
#include "base/system.h"

#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

enum {
    SPIN_NANOSECONDS = 200 * 1000,
    SPINS_PER_YIELD = 512,
    TWO_LINES = 128, // prefetchers pull cache lines in pairs
};

typedef enum { AWAKE, SOME_ASLEEP, STOPPING } State;

// All that a worker needs to start is in the cache line that it spins on.
typedef struct {
    _Alignas(BUFFER_ALIGNMENT) _Atomic uint64_t range; // the unclaimed indices: first in the low half
    Task task;                                         // may be read only after claiming an index
    const void *context;
    Pool *pool;
    pthread_t worker;
    char apart[TWO_LINES - BUFFER_ALIGNMENT];
} Share;

struct Pool {
    int threads;
    int workers;       // that were started
    pid_t process;     // where they were started, or 0
    _Atomic int state; // workers sleep on it
    char apart[TWO_LINES];
    _Atomic unsigned finished; // indices that workers have run, over all jobs
    char apart_too[TWO_LINES];
    unsigned awaited; // what `finished` will reach
    Share shares[];
};

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static bool is_empty(uint64_t range) {
    return (uint32_t)range == range >> 32;
}

// The share's first index for its owner and its last for a thief, or -1.
static int claim(Share *share, bool owner) {
    uint64_t range = atomic_load_explicit(&share->range, memory_order_relaxed);
    while (!is_empty(range)) {
        const uint64_t rest = owner ? range + 1 : range - (UINT64_C(1) << 32);
        if (atomic_compare_exchange_weak(&share->range, &range, rest))
            return (int)(owner ? (uint32_t)range : rest >> 32);
    }
    return -1;
}

// Returns how many indices the thread ran.
static unsigned work(Pool *pool, int thread) {
    unsigned done = 0;
    for (int i = thread; i < thread + pool->threads; i++) {
        Share *share = &pool->shares[i < pool->threads ? i : i - pool->threads];
        for (int index = 0; (index = claim(share, i == thread)) >= 0; done++)
            share->task(share->context, index, thread);
    }
    return done;
}

static bool spin_for_work(const Pool *pool, const Share *share) {
    int64_t deadline = 0;
    while (atomic_load_explicit(&pool->state, memory_order_relaxed) != STOPPING) {
        for (int i = 0; i < SPINS_PER_YIELD; i++) {
            if (!is_empty(atomic_load_explicit(&share->range, memory_order_relaxed))) return true;
            relax();
        }
        const int64_t now = nanoseconds();
        if (!deadline) deadline = now + SPIN_NANOSECONDS;
        if (now > deadline) break;
        sched_yield(); // the caller may be waiting for this very core
    }
    return false;
}

// A wake-up that slips between two workers' calls is lost until the next job, which costs only time.
static void sleep_until_woken(Pool *pool, const Share *share) {
    int awake = AWAKE;
    atomic_compare_exchange_strong(&pool->state, &awake, SOME_ASLEEP);
    if (is_empty(atomic_load(&share->range))) sleep_while(&pool->state, SOME_ASLEEP);
}

static void wake_workers(Pool *pool, State state) {
    atomic_store(&pool->state, state);
    wake_all(&pool->state);
}

static void *worker_main(void *argument) {
    Share *share = argument;
    Pool *pool = share->pool;
    float_mode_enter(true);
    while (atomic_load(&pool->state) != STOPPING) {
        if (spin_for_work(pool, share))
            atomic_fetch_add(&pool->finished, work(pool, (int)(share - pool->shares)));
        else
            sleep_until_woken(pool, share);
    }
    return NULL;
}

// Workers inherit a full signal mask, so that the host's handlers run on the host's threads.
static void start_workers(Pool *pool) {
    sigset_t all, saved;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    pool->process = getpid();
    while (pool->workers < pool->threads - 1) {
        Share *share = &pool->shares[pool->workers + 1];
        share->pool = pool;
        if (pthread_create(&share->worker, NULL, worker_main, share)) break;
        pool->workers++;
    }
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
}

static size_t pool_bytes(int threads) {
    return sizeof(Pool) + (size_t)threads * sizeof(Share);
}

Pool *pool_create(int threads, Error *error) {
    Pool *pool = buffer_alloc(pool_bytes(threads));
    if (pool)
        pool->threads = threads;
    else
        error_out_of_memory(error);
    return pool;
}

void pool_destroy(Pool *pool) {
    if (!pool) return;
    if (pool->process == getpid()) { // the child of a fork has no workers
        wake_workers(pool, STOPPING);
        for (int i = 1; i <= pool->workers; i++) pthread_join(pool->shares[i].worker, NULL);
    }
    buffer_free(pool, pool_bytes(pool->threads));
}

static void deal_shares(Pool *pool, int count, Task task, const void *context) {
    uint64_t end = (uint64_t)count;
    for (int i = pool->threads - 1; i >= 0; i--) {
        Share *share = &pool->shares[i];
        const uint64_t first = (uint64_t)divide_up((int64_t)count * i, pool->threads);
        share->task = task;
        share->context = context;
        atomic_store_explicit(&share->range, end << 32 | first, memory_order_release);
        end = first;
    }
}

void pool_run(Pool *pool, int count, Task task, const void *context) {
    if (!pool || count <= 1) {
        for (int i = 0; i < count; i++) task(context, i, 0);
        return;
    }
    deal_shares(pool, count, task, context);
    if (!pool->process) start_workers(pool);
    if (atomic_load(&pool->state) == SOME_ASLEEP) wake_workers(pool, AWAKE);

    pool->awaited += (unsigned)count - work(pool, 0);
    for (unsigned spins = 1; atomic_load(&pool->finished) != pool->awaited; spins++) {
        relax();
        if (spins % SPINS_PER_YIELD == 0) sched_yield(); // the worker may be waiting for this very core
    }
}
