#include "exercise.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

// Loops over data would only slow the fuzzer down.
#define UNWATCHED __attribute__((no_sanitize("coverage", "address", "undefined")))

void require(bool holds, const char *condition, const char *file, int line) {
    if (holds) return;
    fprintf(stderr, "%s:%d: %s\n", file, line, condition);
    abort();
}

UNWATCHED void fill_input(ablegate_type type, void *data, size_t bytes) {
    const size_t size = type == ABLEGATE_INT64                               ? 8
                        : type == ABLEGATE_INT32 || type == ABLEGATE_FLOAT32 ? 4
                                                                             : 1;
    for (size_t i = 0; i < bytes / size; i++) {
        const uint8_t random = (uint8_t)((i + 1) * 2654435761U >> 13);
        switch (type) {
        case ABLEGATE_FLOAT32: ((float *)data)[i] = (float)random / 64 - 2; break;
        case ABLEGATE_INT32: ((int32_t *)data)[i] = 1 + random % 2; break;
        case ABLEGATE_INT64: ((int64_t *)data)[i] = 1 + random % 2; break;
        case ABLEGATE_BOOL: ((bool *)data)[i] = random & 1; break;
        default: ((uint8_t *)data)[i] = random; break;
        }
    }
}

UNWATCHED uint64_t digest_of(uint64_t digest, const void *data, size_t bytes) {
    for (size_t i = 0; i < bytes; i++) digest = digest * 31 + ((const uint8_t *)data)[i];
    return digest;
}

// aligned_alloc is one that the product does not use, and so is never made to fail.
static void *exact_buffer(size_t bytes) {
    void *buffer = aligned_alloc(1, bytes);
    REQUIRE(buffer);
    return buffer;
}

static _Thread_local int allocations;

// The sanitizer calls it for each allocation.
UNWATCHED void __sanitizer_malloc_hook(const volatile void *memory, size_t size) {
    (void)memory, (void)size;
    allocations++;
}

static double multiply_adds(ablegate_session *session) {
    double total = 0;
    for (int i = 0; ablegate_session_step(session, i); i++)
        total += ablegate_session_step(session, i)->multiply_adds;
    return total;
}

static void cancel_session(int signal, siginfo_t *info, void *context) {
    (void)signal, (void)context;
    ablegate_cancel(info->si_value.sival_ptr);
}

// No count of multiply-adds tells how long a loop takes. The timer repeats, as a cancellation that comes
// before the run has started is lost.
static bool run_briefly(ablegate_session *session) {
    const struct timespec patience = {.tv_nsec = 100000000};
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGRTMIN};
    event.sigev_value.sival_ptr = session;
    const struct sigaction action = {.sa_sigaction = cancel_session, .sa_flags = SA_SIGINFO | SA_RESTART};
    timer_t timer = NULL;
    REQUIRE(!sigaction(SIGRTMIN, &action, NULL) && !timer_create(CLOCK_MONOTONIC, &event, &timer) &&
            !timer_settime(timer, 0, &(struct itimerspec){patience, patience}, NULL));
    const bool ran = ablegate_run(session);
    timer_delete(timer);
    return ran;
}

// State may lead a second run to a new branch or shape, and a slot's two buffers take turns. So such a model
// may have both runs repeated a few times before they allocate nothing.
static int rounds_to_settle(const ablegate_model *model) {
    const ablegate_signature *signature = ablegate_model_signature(model, 0);
    for (int i = 0; i < signature->node_count; i++)
        if (!strcmp(signature->nodes[i]->name, "WHILE") || !strcmp(signature->nodes[i]->name, "CALL_ONCE"))
            return 3;
    return 0;
}

static bool run_planned(ablegate_session *session, bool (*run)(ablegate_session *), int spare_rounds,
                        Outcome *outcome) {
    const ablegate_tensor *port;
    for (int i = 0; (port = ablegate_input(session, i)); i++) {
        if (port->bytes > 1 << 26) break; // a constant or a repeat, which no limit has counted
        void *data = exact_buffer(port->bytes);
        fill_input(port->type, data, port->bytes);
        REQUIRE(ablegate_bind_input(session, i, data, port->bytes));
    }
    for (int i = 0; (port = ablegate_output(session, i)); i++)
        if (!port->is_sized_by_run)
            REQUIRE(ablegate_bind_output(session, i, exact_buffer(port->bytes), port->bytes));
    bool ran = run(session);
    allocations = 0;
    ran = ran && run(session);
    for (int round = 0; ran && allocations && round < spare_rounds; round++) {
        ablegate_reset(session);
        allocations = 0;
        for (int i = 0; ran && i < 2; i++) ran = run(session);
    }
    outcome->allocations = allocations;
    for (int i = 0; (port = ablegate_input(session, i)); i++) free((void *)port->data);
    for (int i = 0; (port = ablegate_output(session, i)); i++) {
        if (ran) outcome->digest = digest_of(outcome->digest, port->data, port->bytes);
        if (!port->is_sized_by_run) free((void *)port->data);
    }
    return ran;
}

Outcome exercise(ablegate_model *model, const char *signature, double most_multiply_adds) {
    Outcome outcome = {0};
    ablegate_session *session =
        ablegate_session_create(model, signature, outcome.error.text, sizeof outcome.error.text);
    if (session) {
        const bool planned = ablegate_plan(session);
        if (planned && most_multiply_adds > 0 && multiply_adds(session) > most_multiply_adds)
            error_set(&outcome.error, "it would take too long");
        else if (planned && run_planned(session, most_multiply_adds > 0 ? run_briefly : ablegate_run,
                                        rounds_to_settle(model), &outcome))
            outcome.ran = true;
        else
            error_set(&outcome.error, "%s", ablegate_last_error(session));
    }
    ablegate_session_destroy(session);
    REQUIRE(outcome.ran || *outcome.error.text);
    return outcome;
}
